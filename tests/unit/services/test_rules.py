"""A rule with a service: how it is written, and how it combines with others."""

import fnmatch
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from netjail.audit.explain import needed_rule
from netjail.audit.recorder import decision_event
from netjail.client.rules import as_message, as_rule
from netjail.config.model import Policy, plan_of
from netjail.errors import PolicyError
from netjail.policy import review
from netjail.policy.cases import RequestFacts, decide_after_change, decide_request
from netjail.policy.decision import decide
from netjail.policy.dry_run import judge
from netjail.policy.services import ServiceRules
from netjail.policy.spelling import rule_as_hint
from netjail.policy.suggestion import suggest
from netjail.policy.target import Served, Target
from netjail.services import SERVICES, service_named
from netjail.services.keys import Age, Names
from netjail.services.mcp import Mcp
from netjail.services.service import Remembered

HOST = "a.example.com"
POST = Target("tls", HOST, None, 443, "POST", "/mcp")


@pytest.fixture(autouse=True)
def more_keys(monkeypatch):
    keys = {"repos": Names("", "a/b", ignores_case=True), **Mcp.keys, "min_age": Age("")}
    monkeypatch.setattr(Mcp, "keys", keys)
    monkeypatch.setitem(SERVICES, "other", "mcp.Mcp")


def rule(**keys):
    return {"host": HOST, "service": "mcp", **keys}


def book(*allow, ceiling=None, **settings):
    return plan_of(Policy(allow=allow, **settings), ceiling).rulebook


def decided(rulebook, target=POST, **need):
    served = Served("mcp", "call", (need,))
    return decide_request(rulebook, RequestFacts(target, True, served=served))[1]


@pytest.mark.parametrize("name", SERVICES)
def test_no_key_of_a_service_is_one_that_every_rule_has(name):
    common = {"host", "ports", "private", "methods", "paths", "inspect", "max_upload", "service"}
    assert not common & set(service_named(name).keys)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"allow": [rule(service="mpc")]}, 'unknown service "mpc"'),
        ({"allow": [rule(service=None)]}, "service takes one name"),
        ({"allow": [rule(tool="a")]}, 'no key "tool"; did you mean "tools"'),
        ({"allow": [rule(tools=None)]}, "tools: it takes a list"),
        ({"allow": [rule(tools=["a b"])]}, 'tools: "a b" is not valid'),
        ({"allow": [rule(min_age="3")]}, "as in 3d"),
        ({"allow": [{"host": HOST, "tools": ["a"]}]}, 'unknown key "tools"'),
        ({"allow": [rule(host="93.184.215.10")]}, "needs a host name"),
        ({"allow": [rule(host=f"udp://{HOST}:443")]}, "write https://"),
        ({"deny": [rule()]}, "put this rule in allow"),
    ],
)
def test_a_mistake_names_its_fix(settings, message):
    with pytest.raises(PolicyError, match=message):
        Policy(**settings)


def test_a_rule_survives_being_spelt_and_being_sent():
    (first,) = Policy(allow=[rule(tools=["get_*", "NULL"], repos="A/b", min_age="3d")]).allow
    assert Policy(allow=[rule_as_hint(first)]).allow == (first,)
    assert as_rule(json.loads(json.dumps(as_message(first))), first.origin) == first


@given(st.text("ab*", min_size=1, max_size=6), st.text("ab", min_size=1, max_size=8))
def test_a_star_stands_for_any_characters(pattern, name):
    assert Names("", "").lists((pattern,), name) == fnmatch.fnmatchcase(name, pattern)


def test_rules_add_up_but_one_must_meet_all_of_a_need():
    rulebook = book(rule(repos="a/1", tools="x"), rule(repos="a/2", tools="y"), HOST)
    assert decided(rulebook, repos="A/1", tools="x").passes
    assert decided(rulebook, repos="a/2", tools="y").passes
    assert decided(rulebook, repos="a/1", tools="y").reason == "service"


def test_the_longest_age_holds():
    ceiling = Policy(allow=[rule(min_age="1w")])
    own = rule(), rule(min_age="3d"), rule(min_age="1h")
    assert ServiceRules(book(*own), POST).age("min_age") == 3 * 86_400
    assert ServiceRules(book(*own, ceiling=ceiling), POST).age("min_age") == 7 * 86_400


@pytest.mark.parametrize("path", ["/mcp", "/MCP", "/mcp/", "//mcp", "/%6dcp", "/mcp;x"])
def test_a_service_judges_every_spelling_of_its_path(path):
    rulebook = book(rule(paths="/mcp"), {"host": HOST, "paths": "/**"})
    assert not decided(rulebook, POST._replace(path=path), tools="x").passes
    assert ServiceRules(rulebook, POST._replace(path="/token")).names == []


def test_a_rules_keys_hold_only_on_its_own_paths():
    rulebook = book(rule(paths="/mcp", tools="x"), rule())
    assert decided(rulebook, tools="x").passes
    assert not decided(rulebook, POST._replace(path="/MCP"), tools="x").passes


def test_quic_and_an_opaque_port_are_no_way_round():
    others = f"udp://{HOST}:443", f"tcp://{HOST}:443", f"tcp://{HOST}:80"
    for protocol, port in ("udp", 443), ("tcp", 443), ("tcp", 80):
        target = Target(protocol, HOST, None, port)
        assert decide(book(*others), target).passes
        assert not decide(book(rule(host=f"https://{HOST}"), *others), target).passes


def test_under_a_ceiling_a_key_only_narrows():
    rulebook = book(rule(tools=["a", "b"]), ceiling=Policy(allow=[rule(tools=["b", "c"])]))
    reasons = [decided(rulebook, tools=name).reason for name in "abcd"]
    assert reasons == ["ceiling", "allowed", "service", "ceiling"]


def test_audit_mode_waives_a_key_but_not_for_a_secrets_host_or_a_ceiling():
    assert decided(book(rule(), mode="audit"), tools="x").verdict == "would-block"
    guarded = book(rule(), mode="audit", secrets={"KEY": {"hosts": [HOST]}})
    assert not decided(guarded, tools="x").passes
    capped = book(rule(), mode="audit")._replace(ceiling=book(rule()))
    assert not decided(capped, tools="x").passes


def test_two_services_cannot_share_a_request():
    for rulebook in (
        book(rule(), rule(service="other")),
        book(rule(), ceiling=Policy(allow=[rule(service="other")])),
    ):
        assert judge(rulebook, f"https://{HOST}/")[1].reason == "service"
        assert any("its own paths" in text for _, text in review.warnings(rulebook))
    apart = book(rule(paths="/a/**"), rule(service="other", paths="/b/**"))
    assert judge(apart, f"https://{HOST}/a/x")[1].passes
    assert list(review.warnings(apart)) == []


def test_the_suggestion_lists_only_what_is_missing_and_never_a_pattern():
    rulebook = book(rule(paths="/mcp", tools="a"))

    def suggested(name):
        return needed_rule(decision_event(POST, decided(rulebook, tools=name)), rulebook)

    assert rule_as_hint(suggested("b")).endswith('paths: ["/mcp"], service: mcp, tools: ["b"]}')
    assert [suggested(name) for name in ("*", "a b", "x" * 200)] == [None] * 3


def test_no_suggestion_outranks_a_service():
    rulebook = book(rule(host="*.example.com", paths="/mcp"))
    assert suggest(rulebook, POST._replace(path="/other"), "not-allowed") is None


def test_a_new_service_cuts_open_connections_and_a_new_key_does_not():
    connection = Target("tls", HOST, None, 443)
    inspected = book({"host": HOST, "inspect": True})
    assert decide_after_change(inspected, book(rule()), connection).reason == "service"
    assert decide_after_change(book(rule()), book(rule(), rule(tools="a")), connection) is None


def test_check_says_what_it_cannot_know():
    verdicts = {x: judge(book(rule()), f"https://{HOST}/mcp", x)[1] for x in ("GET", "POST", "PUT")}
    assert verdicts["GET"].served.action == "listen"
    assert verdicts["POST"].detail == "mcp then judges it by its body"
    assert verdicts["PUT"].reason == "service"


def test_what_is_remembered_is_bounded():
    remembered = Remembered(2)
    for key in "abac":
        remembered.put(key, True)
    assert [remembered.get(key) for key in "abc"] == [True, None, True]
