from ipaddress import ip_address

import pytest

from netjail import Policy, PolicyError
from netjail.audit.explain import advice
from netjail.audit.recorder import decision_event
from netjail.config.model import plan_of
from netjail.policy.asking import is_deferred, rule_to_ask_about
from netjail.policy.cases import as_quic_refusal, decide_greeting, may_use_search_list
from netjail.policy.changes import changed
from netjail.policy.comparison import treatment
from netjail.policy.decision import Rulebook, decide, is_ignored
from netjail.policy.dry_run import judge
from netjail.policy.environment import EnvironmentRules
from netjail.policy.plan import FileRules, Plan, SecretUse
from netjail.policy.rules import parse_rule
from netjail.policy.target import Target

KEY = {"KEY": {"hosts": ["*.example.com"]}}


def capped(ceiling, **policy):
    return plan_of(Policy(**policy), Policy(**ceiling))


def key(**settings):
    return {"secrets": {"KEY": {"hosts": ["a.example.com"], **settings}}}


@pytest.mark.parametrize(
    ("policy", "ceiling", "named"),
    [
        ({"mode": "audit"}, {}, "audit mode"),
        ({"mode": "audit"}, {"mode": "ask"}, "audit mode"),
        ({"mode": "ask"}, {}, "ask mode"),
        ({"nested_sandboxes": True}, {}, "nested_sandboxes"),
        ({"proxy": "none"}, {}, "proxy: none"),
        ({"proxy": "none"}, {"proxy": "http://a.example:1"}, "proxy: none"),
        ({"proxy": "http://me:hunter2@b.example:1"}, {"proxy": "http://a.example:1"}, "b.example"),
        ({"unix_sockets": ["/run/a"]}, {"unix_sockets": ["/run/b"]}, "/run/a"),
        ({"publish": [3000]}, {"publish": [3001]}, "3000"),
        ({"publish": ["auto"]}, {"publish": [3000]}, "auto"),
        ({"publish": ["80:3000"]}, {"publish": ["auto"]}, "80:3000"),
        (key(), {}, "KEY to a.example.com"),
        ({"secrets": KEY}, key(), r"KEY to \*.example.com"),
        (key(from_file="~/.ssh/id"), {"secrets": KEY}, ".ssh/id"),
        (key(also_in=["/tmp/x"]), {"secrets": KEY}, "/tmp/x"),
        (key(placeholder="made-up-placeholder"), {"secrets": KEY}, "placeholder"),
        ({"files": {"hide": ["./${KEY}"]}}, {"secrets": KEY}, "variable KEY"),
        ({"files": {"write": ["$KEY/"]}}, {}, "variable KEY"),
        ({"files": {"read_only": ["$KEY"]}}, {}, "variable KEY"),
    ],
)
def test_a_setting_that_the_ceiling_lacks_is_named(policy, ceiling, named):
    with pytest.raises(PolicyError, match=f"the ceiling does not allow .*{named}") as refusal:
        capped(ceiling, **policy)
    assert "hunter2" not in str(refusal.value)
    capped(policy, **policy)


def test_a_policy_may_ask_for_less():
    ceiling = {"mode": "audit", "publish": ["auto"], "nested_sandboxes": True, "secrets": KEY}
    plan = capped(ceiling, mode="ask", publish=[3000], files={"hide": ["$HOME/$$x"]}, **key())
    assert (plan.mode, plan.nested_sandboxes, len(plan.publish)) == ("ask", False, 1)


def test_leaving_a_setting_out_does_not_lift_the_ceilings():
    plan = capped({"proxy": "http://a.example:1"} | key(require=True))
    assert str(plan.proxy) == "http://a.example:1"
    assert plan.secrets["KEY"].is_required
    assert plan.inspected_hosts == {"a.example.com"}


def test_of_two_limits_the_lower_holds():
    low = {"limits": {"upload": 1, "names": 2, "connections": 3, "ask_seconds": 4}}
    for plan in capped(low), capped({}, **low):
        limits = plan.rulebook.max_upload, plan.max_names, plan.max_connections
        assert (*limits, plan.rulebook.ask_seconds) == (1, 2, 3, 4)


def test_the_policy_may_be_stricter_about_requests_and_secrets():
    plan = capped({"secrets": KEY}, allow=["https://b.test/x"], **key(require=True))
    assert plan.secrets["KEY"].is_required
    assert "b.test" in plan.inspected_hosts


def test_a_secret_that_a_file_holds_must_be_set_so_that_it_can_be_hidden_there():
    assert capped(key()).secrets["KEY"].is_optional
    assert not capped(key(also_in=[".env"])).secrets["KEY"].is_optional


def test_a_name_that_only_the_policy_lists_does_not_spoil_an_address_rule_of_both():
    address = "93.184.215.10"
    rulebook = capped({"allow": [address]}, allow=[address, "a.example.com"]).rulebook
    greeted = Target("tls", "a.example.com", ip_address(address), 443)
    assert decide_greeting(rulebook, greeted.address_only, greeted) is None


@pytest.mark.parametrize(
    ("url", "reason", "hint"),
    [
        ("https://a.example.com", "allowed", None),
        ("https://other.test", "ceiling", "refuses it (not-allowed); ask whoever sets the ceiling"),
        ("ssh://a.example.com", "ceiling", "ask whoever"),
        ("https://old.example.com", "ceiling", "by the rule old.example.com"),
        ("https://b.example.com", "not-allowed", "to allow it, add: b.example.com"),
        ("https://neither.test", "not-allowed", "and the ceiling refuses it too"),
    ],
)
def test_a_refusal_says_which_policy_to_change(url, reason, hint):
    ceiling = {"allow": ["*.example.com"], "deny": ["old.example.com"]}
    rulebook = capped(ceiling, allow=["a.example.com", "a.example.com:22", "other.test"]).rulebook
    target, decision = judge(rulebook, url)
    assert decision.reason == reason
    assert hint is None or hint in advice(decision_event(target, decision), rulebook)


def test_a_ceiling_in_audit_mode_tells_what_it_would_block():
    rulebook = capped({"mode": "audit"}, allow=["a.example.com:22"]).rulebook
    decision = judge(rulebook, "ssh://a.example.com")[1]
    assert (decision.verdict, decision.reason) == ("would-block", "ceiling")


@pytest.mark.parametrize(
    ("rule", "is_taken"),
    [
        ("a.example.com", True),
        ("logs-*.example.com:8443", True),
        ("10.1.2.0/24:*", True),
        ("localhost:5432", True),
        ("http://a.example.com", False),
        (".example.com", False),
        ("*", False),
        ("old.example.com", False),
        ("10.0.0.0/8:5432", False),
        ("localhost:22", False),
    ],
)
def test_a_rule_that_is_added_later_must_be_within_the_ceiling(rule, is_taken):
    allow = ["https://*.example.com:443,8443", "10.1.0.0/16:5432", "localhost:5432"]
    before = capped({"allow": allow, "deny": ["old.example.com"]}).rulebook
    if is_taken:
        assert changed(before, "allow", [parse_rule(rule)], ()).allow.rules
    else:
        with pytest.raises(PolicyError, match="the ceiling does not allow it"):
            changed(before, "allow", [parse_rule(rule)], ())


def test_only_what_the_ceiling_allows_is_asked_about():
    rulebook = capped({"mode": "ask", "allow": ["*.example.com"]}, mode="ask").rulebook
    assert is_deferred(rulebook, "a.example.com")
    assert not is_deferred(rulebook, "other.test")
    assert rule_to_ask_about(rulebook, Target("tcp", "a.example.com", None, 443))
    assert not rule_to_ask_about(rulebook, Target("tcp", "a.example.com", None, 22))


def test_spelling_a_name_out_gains_nothing_that_the_ceilings_wildcard_withholds():
    rulebook = capped({"allow": ["*.example.com"]}, allow=["a.example.com"]).rulebook
    assert decide(rulebook, Target("dns", "a.example.com")).is_open_ended
    assert not may_use_search_list(rulebook, "a.example.com", list)


def test_names_that_only_the_ceiling_tells_apart_do_not_share_an_address():
    ceiling = {"allow": ["*.example.com:*"], "deny": ["b.example.com:8443"]}
    rulebook = capped(ceiling, allow=["*.example.com:*"]).rulebook
    assert treatment(rulebook, "a.example.com") != treatment(rulebook, "b.example.com")


def test_quic_that_only_the_ceiling_refuses_falls_back_to_tls_quietly():
    allow = ["a.example.com", "udp://a.example.com:443"]
    rulebook = capped({"allow": allow[:1]}, allow=allow).rulebook
    target = Target("udp", "a.example.com", None, 443)
    assert as_quic_refusal(rulebook, target, decide(rulebook, target)).reason == "quic"


def test_the_ceilings_ignore_list_counts_too():
    rulebook = capped({"mode": "ask", "allow": ["*"], "ignore": ["a.test"]}, mode="ask").rulebook
    assert is_ignored(rulebook, Target("dns", "a.test"))
    assert not is_deferred(rulebook, "a.test")


@pytest.mark.parametrize("kind", [Plan, Rulebook, FileRules, SecretUse, EnvironmentRules])
def test_a_setting_that_no_ceiling_knows_stops_the_run(kind, monkeypatch):
    ceiling = {"secrets": {"KEY": {"hosts": ["a.test"]}}}
    capped(ceiling)
    monkeypatch.setattr(kind, "_fields", (*kind._fields, "brand_new"))
    with pytest.raises(PolicyError, match="cannot bound brand_new"):
        capped(ceiling)
