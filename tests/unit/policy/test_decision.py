from ipaddress import ip_address

import pytest

from netjail.config.model import Policy, rulebook_of
from netjail.policy.decision import decide
from netjail.policy.target import Target


def reason(question, **policy):
    """A question is `protocol host address port`, with - for what is unknown."""
    protocol, host, address, port = (None if word == "-" else word for word in question.split())
    target = Target(protocol, host, address and ip_address(address), port and int(port))
    return decide(rulebook_of(Policy(**policy)), target).reason


@pytest.mark.parametrize(
    ("rule", "question", "expected"),
    [
        ("example.com", "tls example.com - 443", "allowed"),
        ("example.com", "http example.com - 80", "allowed"),
        ("example.com", "dns example.com - -", "allowed"),
        ("example.com", "http example.com - 443", "not-allowed"),
        ("example.com", "tls example.com - 8443", "not-allowed"),
        ("example.com", "tls www.example.com - 443", "not-allowed"),
        ("example.com", "tls - 93.184.215.10 443", "no-name"),
        ("example.com", "udp example.com 93.184.215.10 443", "unsupported"),
        ("*.example.com", "tls a.b.example.com - 443", "allowed"),
        ("*.example.com", "tls example.com - 443", "not-allowed"),
        ("*.example.com", "tls notexample.com - 443", "not-allowed"),
        ("*.example.com", "tls a.example.com.evil.test - 443", "not-allowed"),
        ("https://example.com", "http example.com - 80", "not-allowed"),
        ("https://example.com:8443", "tls example.com - 8443", "allowed"),
        ("https://example.com:8443", "http example.com - 8443", "not-allowed"),
        ("https://example.com:8443", "tls example.com - 443", "not-allowed"),
        ("*", "tls any.test 93.184.215.10 443", "allowed"),
        ("*", "dns intranet - -", "not-allowed"),
        ("*", "dns metadata.google.internal - -", "metadata"),
        ("*", "tls any.test 169.254.169.254 443", "metadata"),
        ("*", "tls any.test 10.0.0.5 443", "private"),
        ("*", "tls any.test 127.0.0.1 443", "this-host"),
        ("*", "tls any.test 224.0.0.1 443", "reserved"),
    ],
)
def test_allow(rule, question, expected):
    assert reason(question, allow=[rule]) == expected


@pytest.mark.parametrize(
    ("rule", "question", "expected"),
    [
        ("a.example.com", "dns a.example.com - -", "denied"),
        ("*.example.com", "tls a.example.com - 443", "denied"),
        ("a.example.com:80", "http a.example.com - 80", "denied"),
        ("a.example.com:80", "tls a.example.com - 443", "allowed"),
        ("a.example.com:80", "dns a.example.com - -", "allowed"),
        ("93.184.0.0/16", "tls a.example.com 93.184.215.10 443", "denied"),
        ("93.184.0.0/16", "tls a.example.com 64:ff9b::5db8:d70a 443", "denied"),
        ("93.184.0.0/16", "tls a.example.com 93.185.0.1 443", "allowed"),
    ],
)
def test_deny_beats_allow(rule, question, expected):
    assert reason(question, allow=["a.example.com"], deny=[rule]) == expected


def test_the_most_specific_rule_is_the_one_reported():
    rulebook = rulebook_of(Policy(allow=["*", "*.example.com", "*.b.example.com"]))
    assert (
        str(decide(rulebook, Target("tls", "a.b.example.com", port=443)).rule) == "*.b.example.com"
    )


def test_the_hosts_own_public_address_is_this_host():
    target = Target("tls", "a.test", ip_address("93.184.216.2"), 443, is_own_address=True)
    assert decide(rulebook_of(Policy(allow=["*"])), target).reason == "this-host"
