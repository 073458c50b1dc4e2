"""What `allow` and `deny` make of a running jail's rules, and of its open connections."""

from ipaddress import ip_address

import pytest

from netjail.config.model import Policy
from netjail.errors import PolicyError
from netjail.policy.cases import decide_after_change
from netjail.policy.changes import RUN_TIME, changed
from netjail.policy.decision import decide
from netjail.policy.target import Target
from tests.unit.relay.rig import PUBLIC, rulebook_for

NAME = "a.example.com"
OPEN = Target("tls", NAME, ip_address(PUBLIC), 443)
UPLOADS = f"https://{NAME}/upload/**"


def after(rulebook, *changes, inspected=()):
    """Each change is `allow RULE` or `deny RULE`."""
    for action, text in map(str.split, changes):
        rules = [
            rule._replace(origin=RUN_TIME) for rule in getattr(Policy(**{action: [text]}), action)
        ]
        rulebook = changed(rulebook, action, rules, inspected)
    return rulebook


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ([], "not-allowed"),
        ([f"allow {NAME}"], "allowed"),
        ([f"allow {NAME}", f"deny {NAME}"], "denied"),
        ([f"allow {NAME}", f"deny {NAME}:22"], "allowed"),
        ([f"deny {NAME}", f"allow {NAME}"], "allowed"),
    ],
)
def test_the_verdict_after_changes(changes, reason):
    assert decide(after(rulebook_for(), *changes), OPEN).reason == reason


@pytest.mark.parametrize(
    ("deny", "changes", "complaint"),
    [
        ([NAME], [f"allow {NAME}"], "beats it"),
        ([], ["deny *.example.com", f"allow {NAME}"], "beats it"),
        ([], [f"deny {UPLOADS}"], "inspection is set up at launch"),
    ],
)
def test_a_change_that_could_not_hold_is_an_error(deny, changes, complaint):
    with pytest.raises(PolicyError, match=complaint):
        after(rulebook_for(deny=deny), *changes)


@pytest.mark.parametrize(
    ("allow", "change", "why_it_is_cut"),
    [
        (NAME, f"deny {NAME}", "denied"),
        (NAME, f"deny {PUBLIC}", "denied"),
        (NAME, f"deny {NAME}:22", None),
        (NAME, "allow b.example.com", None),
        (NAME, f"deny {UPLOADS}", "uninspectable"),
        ({"host": NAME, "inspect": True}, f"deny {UPLOADS}", None),
    ],
)
def test_which_changes_cut_an_open_connection(allow, change, why_it_is_cut):
    before = rulebook_for(allow=[allow])
    decision = decide_after_change(before, after(before, change, inspected=[NAME]), OPEN)
    assert (decision and decision.reason) == why_it_is_cut
