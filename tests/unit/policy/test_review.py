import pytest

from netjail.config.model import Policy, rulebook_of
from netjail.policy.review import warnings


def found(allow, deny=()):
    return [
        (str(rule), text) for rule, text in warnings(rulebook_of(Policy(allow=allow, deny=deny)))
    ]


@pytest.mark.parametrize(
    ("allow", "deny", "rule", "words"),
    [
        (["a.example.com"], ["*.example.com"], "a.example.com", "shadowed by deny"),
        (["10.1.2.3:22"], ["10.0.0.0/8"], "10.1.2.3:22", "shadowed by deny"),
        (["a.example.com", "*.example.com"], [], "a.example.com", "adds nothing"),
        (["a.example.com", "A.example.com."], [], "a.example.com", "adds nothing"),
        (["*.workers.dev"], [], "*.workers.dev", "shared hosting"),
        (["*.s3.eu-west-1.amazonaws.com"], [], "*.s3.eu-west-1.amazonaws.com", "shared hosting"),
        (["git.example.com:22"], [], "git.example.com:22", "opaque port"),
        (["0.0.0.0/0"], [], "0.0.0.0/0", "private ranges"),
        (["*"], [], "*", "every public host"),
    ],
)
def test_warns(allow, deny, rule, words):
    [(about, text)] = found(allow, deny)
    assert about == rule
    assert words in text


def test_a_tidy_policy_gets_no_warning():
    allow = ["example.com", "*.example.com", "https://a.example.com:8443", "*.acme.github.io"]
    allow += [{"host": "b.example.com", "private": True}, "10.1.0.0/16:5432", "localhost:80"]
    assert found(allow, deny=["example.com:80", "up.example.com"]) == []


@pytest.mark.parametrize("more", [{"private": True}, {"methods": ["GET"]}, {"inspect": True}])
def test_a_rule_that_outranks_a_different_wildcard_is_not_said_to_add_nothing(more):
    assert found([{"host": "*.corp.example", **more}, "a.corp.example"]) == []
