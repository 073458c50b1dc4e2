"""A rule that is sent to a running jail arrives whole, or not at all."""

import json

import pytest

from netjail import Policy
from netjail.client.rules import as_message, as_rule
from netjail.policy.rules import Rule
from netjail.policy.spelling import written

SAMPLES = Policy(
    allow=[
        "tcp://10.1.0.0/16:5432-5440,6000",
        "udp://localhost:123",
        {"host": "*.corp.example", "private": True, "inspect": True, "max_upload": "1MB"},
        {"host": "https://api.example.com", "methods": ["GET"], "paths": ["/v1/**", "/v2"]},
        {"host": "git.example.com", "service": "git", "repos": ["acme/site"], "push": ["a/*", "b"]},
    ]
).allow


@pytest.mark.parametrize("field", Rule._field_defaults)
def test_some_sample_sets_each_field(field):
    """If this fails for a new field, add a rule that uses it to SAMPLES."""
    assert any(getattr(rule, field) != Rule._field_defaults[field] for rule in SAMPLES)


@pytest.mark.parametrize("rule", SAMPLES, ids=str)
def test_a_rule_arrives_as_it_was_sent(rule):
    arrived = as_rule(json.loads(json.dumps(as_message(rule))), rule.origin)
    assert repr(arrived) == repr(rule)  # == would take a plain tuple for a named one


@pytest.mark.parametrize("rule", SAMPLES, ids=str)
def test_and_is_saved_as_it_was_sent(rule):
    [saved] = Policy(allow=[written(rule)]).allow
    assert saved._replace(origin=rule.origin) == rule


@pytest.mark.parametrize("field", as_message(SAMPLES[0]))
def test_a_rule_that_lacks_a_field_is_refused(field):
    message = as_message(SAMPLES[0])
    del message[field]
    with pytest.raises(ValueError, match=f"differ from yours in {field};"):
        as_rule(message, "")


def test_so_is_one_with_a_field_that_the_jail_does_not_know():
    with pytest.raises(ValueError, match="differ from yours in hours;"):
        as_rule(as_message(SAMPLES[0]) | {"hours": "9-17"}, "")
