from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from netjail.config.model import Policy
from netjail.errors import PolicyError
from netjail.policy import changes, review
from netjail.policy.cases import as_quic_refusal
from netjail.policy.comparison import treatment
from netjail.policy.decision import decide
from netjail.policy.dry_run import judge
from netjail.policy.rules import parse_rule
from netjail.policy.suggestion import suggest
from netjail.policy.target import Target
from tests.unit.policy import generated
from tests.unit.relay.rig import METADATA, PRIVATE, PUBLIC, rulebook_for

NAME = "a.example.com"
QUIC, NTP = f"udp://{NAME}:443", f"udp://{NAME}:123"
READ_ONLY = {"host": "*.example.com", "methods": ["GET"]}
READ_ONLY_RANGE = {"host": "*.example.com:8000-8001", "methods": ["GET"]}


@pytest.mark.parametrize(
    ("policy", "url", "reason"),
    [
        ({"allow": [NTP]}, NTP, "allowed"),
        ({"allow": [" UDP://A.Example.com.:123 "]}, NTP, "allowed"),
        ({"allow": [NTP]}, QUIC, "unsupported"),
        ({"allow": [NTP]}, f"{NAME}:123", "not-allowed"),
        ({"allow": [QUIC]}, f"https://{NAME}", "not-allowed"),
        ({"allow": [QUIC, "*.example.com"]}, f"https://{NAME}", "allowed"),
        ({"allow": ["udp://*.example.com:443", NAME]}, QUIC, "allowed"),
        ({"allow": [f"{NAME}:*", f"tcp://{NAME}:443"]}, QUIC, "unsupported"),
        ({"allow": ["udp://10.0.0.0/8:514"]}, f"udp://{PRIVATE}:514", "allowed"),
        ({"allow": ["udp://10.0.0.0/8:514"]}, f"{PRIVATE}:514", "private"),
        ({"allow": ["10.0.0.0/8:514"]}, f"udp://{PRIVATE}:514", "private"),
        ({"allow": ["udp://0.0.0.0/0:80"]}, f"udp://{METADATA}:80", "metadata"),
        ({"allow": ["udp://localhost:8125"]}, "udp://localhost:8125", "allowed"),
        ({"allow": ["udp://localhost:8125"]}, "localhost:8125", "this-host"),
        ({"allow": [QUIC], "deny": [NAME]}, QUIC, "denied"),
        ({"allow": [QUIC], "deny": [f"https://{NAME}"]}, QUIC, "denied"),
        ({"allow": [f"{NAME}:123"], "deny": [NTP]}, f"{NAME}:123", "allowed"),
        ({"allow": [QUIC, READ_ONLY]}, QUIC, "uninspectable"),
        ({"allow": [NTP, READ_ONLY]}, NTP, "uninspectable"),
        ({"allow": [QUIC, READ_ONLY, NAME]}, QUIC, "allowed"),
        ({"allow": [QUIC, f"{NAME}:8000", READ_ONLY_RANGE]}, QUIC, "uninspectable"),
        ({"allow": [QUIC], "deny": [f"https://{NAME}/x"]}, QUIC, "uninspectable"),
        ({"allow": [QUIC], "secrets": {"KEY": {"hosts": [f"{NAME}:8443"]}}}, QUIC, "uninspectable"),
        ({"allow": [NTP], "proxy": "http://10.9.9.9:3128"}, NTP, "unsupported"),
        ({"allow": ["udp://localhost:9"], "proxy": "10.9.9.9:80"}, "udp://localhost:9", "allowed"),
    ],
)
def test_verdicts(policy, url, reason):
    decision = judge(rulebook_for(**policy), url)[1]
    assert (decision.reason, decision.passes) == (reason, reason == "allowed")


@given(generated.policies, st.sampled_from(generated.NAMES), st.sampled_from(generated.PORTS))
def test_a_policy_with_no_udp_rule_opens_no_udp_even_in_audit_mode(policy, name, port):
    assert not decide(rulebook_for(**policy), Target("udp", name, None, port)).passes


@given(generated.policies, generated.urls, st.sampled_from(generated.PATTERNS))
def test_a_udp_rule_changes_nothing_for_tcp(policy, url, pattern):
    more = policy | {"allow": [*policy["allow"], f"udp://{pattern}:*", "udp://10.0.0.0/8:*"]}
    before, after = (judge(rulebook_for(**each), url)[1] for each in (policy, more))
    assert before.passes == after.passes


def test_audit_mode_waives_udp_once_the_policy_has_some():
    rulebook = rulebook_for(mode="audit", allow=[NTP, READ_ONLY])
    verdicts = [judge(rulebook, f"udp://{x}:9")[1].verdict for x in ("b.test", NAME, PRIVATE)]
    assert verdicts == ["would-block", "block", "block"]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (f"udp://{NAME}", "needs a port"),
        (f"udp://{NAME}:53", "own resolver"),
        (f"udp://{NAME}:443/path", "no methods or paths"),
        (f"{NAME}:123/udp", "start with udp://"),
        (f"udp://{METADATA}:123", "never reachable"),
    ],
)
def test_mistakes(rule, message):
    with pytest.raises(PolicyError, match=message):
        Policy(allow=[rule])


def test_check_warns_of_a_port_that_opens_an_address_and_of_a_rule_that_cannot_work():
    def warnings(*rules):
        return [text for _, text in review.warnings(rulebook_for(allow=rules))]

    assert warnings(QUIC, NAME, "udp://10.1.0.0/16:80", "10.1.0.0/16:80") == []
    assert "opens an address, not a name" in warnings(NTP)[0]
    assert "has no effect" in warnings(QUIC, READ_ONLY)[0]


def test_check_sees_that_denying_https_denies_quic():
    [(_, warning)] = review.warnings(rulebook_for(allow=[QUIC], deny=[f"https://{NAME}"]))
    assert "shadowed by deny" in warning


@pytest.mark.parametrize(("denied", "reason"), [(QUIC, "quic"), (PUBLIC, "denied")])
def test_denied_quic_is_harmless_only_if_tls_would_pass(denied, reason):
    rulebook = rulebook_for(allow=[NAME, "udp://*.example.com:443"], deny=[denied])
    target = Target("udp", NAME, ip_address(PUBLIC), 443)
    refusal = as_quic_refusal(rulebook, target, decide(rulebook, target))
    assert (refusal.reason, str(refusal.rule)) == (reason, denied)


def test_a_rule_is_suggested_only_if_it_would_work():
    by_name, by_address = (
        Target("udp", NAME, None, 443),
        Target("udp", None, ip_address(PRIVATE), 9),
    )
    assert str(suggest(rulebook_for(allow=[NAME]), by_name, "quic")) == QUIC
    assert str(suggest(rulebook_for(), by_address, "private")) == f"udp://{PRIVATE}:9"
    assert suggest(rulebook_for(allow=[READ_ONLY]), by_name, "quic") is None


def test_a_name_with_quic_may_not_share_an_address_with_one_without():
    rulebook = rulebook_for(allow=[QUIC, "*.example.com:22"])
    assert treatment(rulebook, NAME) != treatment(rulebook, "b.example.com")


def test_udp_cannot_be_added_to_a_jail_that_started_without():
    with pytest.raises(PolicyError, match="set up at launch"):
        changes.changed(rulebook_for(), "allow", [parse_rule(NTP)], ())
