"""Rules for ports, addresses, localhost and private names each open exactly what they say."""

import pytest

from tests.unit.policy.test_decision import reason

PRIVATE = {"host": "*.corp.test", "private": True}


@pytest.mark.parametrize(
    ("rule", "question", "expected"),
    [
        ("db.test:5432", "tcp db.test - 5432", "allowed"),
        ("db.test:5432", "tls db.test - 443", "not-allowed"),
        ("db.test:5432", "udp db.test - 5432", "unsupported"),
        ("db.test:5432", "tcp db.test 10.0.0.5 5432", "private"),
        ("db.test:8000-8010", "tcp db.test - 8010", "allowed"),
        ("db.test:8000-8010", "tcp db.test - 8011", "not-allowed"),
        ("db.test:1-65535", "tcp db.test - 443", "not-allowed"),
        ("https://db.test:8443", "tcp db.test - 8443", "not-allowed"),
        ("10.1.0.0/16", "tcp - 10.1.2.3 443", "allowed"),
        ("10.1.0.0/16", "tcp - 10.1.2.3 22", "private"),
        ("10.1.0.0/16", "tls db.test 10.1.2.3 443", "not-allowed"),
        ("0.0.0.0/0", "tcp - 169.254.169.254 80", "metadata"),
        ("0.0.0.0/0", "tcp - 127.0.0.1 80", "this-host"),
        ("0.0.0.0/0", "tcp - 224.0.0.1 80", "reserved"),
        ("100.64.0.0/10", "tcp - 100.100.100.200 80", "metadata"),
        ("[::/0]", "tcp - 64:ff9b::a9fe:a9fe 80", "metadata"),
        ("[fc00::/7]", "tcp - fd00:ec2::254 80", "metadata"),
        ("localhost:11434", "tcp - ::1 11434", "allowed"),
        ("localhost:11434", "tcp - 127.0.0.1 11435", "this-host"),
        ("localhost:11434", "tcp - 127.0.0.2 11434", "this-host"),
        (PRIVATE, "tls a.corp.test 10.0.0.5 443", "allowed"),
        (PRIVATE, "tls - 10.0.0.5 443", "private"),
        (PRIVATE, "tls a.corp.test 169.254.169.254 443", "metadata"),
        (PRIVATE, "tls a.corp.test 127.0.0.1 443", "this-host"),
    ],
)
def test_a_rule_opens(rule, question, expected):
    assert reason(question, allow=[rule]) == expected


def test_an_allowed_name_may_resolve_into_an_open_range_on_that_ranges_ports():
    allow = ["db.test:5432-5433", "10.0.0.0/8:5432"]
    assert reason("tcp db.test 10.0.0.5 5432", allow=allow) == "allowed"
    assert reason("tcp db.test 10.0.0.5 5433", allow=allow) == "private"


def test_a_broad_private_rule_does_not_widen_a_narrower_one():
    assert reason("tls a.corp.test 10.0.0.5 443", allow=[PRIVATE, "a.corp.test"]) == "private"
