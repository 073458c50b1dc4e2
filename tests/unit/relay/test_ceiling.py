"""Nothing passes under a ceiling that the ceiling alone would refuse, whatever the policy says."""

import asyncio
from contextlib import suppress
from ipaddress import ip_address
from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from netjail import Policy, PolicyError
from netjail.policy.cases import decide_greeting, decide_nameless
from netjail.policy.changes import changed
from netjail.policy.decision import budgets_on, decide, needs_inspection
from netjail.policy.dry_run import judge
from netjail.policy.flow import Flow
from netjail.policy.index import RuleIndex
from netjail.policy.rules import parse_rule
from netjail.policy.target import Answer, Target
from tests.unit.policy import generated
from tests.unit.relay.rig import OTHER_PUBLIC, PRIVATE, Rig, rulebook_for

MODES = ["enforce", "ask", "audit"]
YES_TO_EVERYTHING = Answer(RuleIndex(map(parse_rule, ["*:*", "0.0.0.0/0:*"])))
EXTRA_RULES = [
    "udp://*.example.com:443",
    "udp://93.184.215.20:22",
    "93.184.215.20",
    {"host": "*.example.com", "max_upload": 1000},
]


@st.composite
def policies_and_ceilings(draw):
    """The policy asks for no setting that would stop the run. The two often share rules."""
    policy, ceiling = draw(generated.policies), draw(generated.policies)
    for each in policy, ceiling:
        each["allow"] += draw(st.lists(st.sampled_from(EXTRA_RULES), max_size=2))
        each["fake_ip_ranges"] = draw(st.sampled_from([[], [], ["10.0.0.0/8"]]))
    policy["allow"] += draw(st.lists(st.sampled_from(ceiling["allow"]), max_size=2))
    ceiling["mode"] = draw(st.sampled_from(MODES))
    policy["mode"] = draw(st.sampled_from(MODES[: MODES.index(ceiling["mode"]) + 1]))
    policy["secrets"] = draw(st.sampled_from([{}, ceiling["secrets"]]))
    return policy, ceiling


def every_target():
    addresses = [None, *map(ip_address, generated.ADDRESSES)]
    for name, address in product([None, *generated.NAMES], addresses):
        yield Target("dns", name, address)
        for protocol, port in product(["tls", "http", "tcp", "udp"], generated.PORTS):
            yield Target(protocol, name, address, port)
    for name in generated.NAMES:
        yield from generated.every_target(name)


@settings(max_examples=100)
@given(policies_and_ceilings(), generated.policies)
def test_every_decision_is_within_the_ceiling_after_any_change_or_answer(pair, later):
    policy, ceiling = pair
    both, alone = rulebook_for(ceiling, **policy), rulebook_for(**ceiling)
    for rule in Policy(allow=later["allow"]).allow:
        with suppress(PolicyError):
            both = changed(both, "allow", [rule], inspected=["*"])
    for target in every_target():
        if decide(both, target._replace(answer=YES_TO_EVERYTHING)).passes:
            assert decide(alone, target).passes, target
            assert needs_inspection(both, target) >= needs_inspection(alone, target), target
            assert set(budgets_on(both, target)) >= set(budgets_on(alone, target)), target


@given(policies_and_ceilings())
def test_a_connection_by_address_cannot_get_round_the_ceilings_rules_for_a_name(pair):
    policy, ceiling = pair
    both, alone = rulebook_for(ceiling, **policy), rulebook_for(**ceiling)
    for name, port in product(generated.NAMES, generated.PORTS):
        flow = Flow(port, ip_address(OTHER_PUBLIC), looked_up=(name,))
        if decide_nameless(both, flow, has_spoken=True).passes:
            assert decide_nameless(alone, flow, has_spoken=True).passes, flow
        by_address, greeted = flow.target.address_only, flow.speaking("tls").target
        under_both, under_it = (decide_greeting(x, by_address, greeted) for x in (both, alone))
        if decide(both, by_address).passes and under_it and not under_it.passes:
            assert under_both is not None, greeted
            assert not under_both.passes, greeted


def arrives(rulebook, target, address):
    rig = Rig(rulebook, {target.host: [address]})
    asyncio.run(rig.visit(target))
    return bool(rig.server and rig.server.heard), rig.zone.asked


@settings(max_examples=600)
@given(
    policies_and_ceilings(),
    generated.urls,
    st.sampled_from(generated.METHODS),
    st.sampled_from([OTHER_PUBLIC, OTHER_PUBLIC, PRIVATE]),
)
def test_no_byte_and_no_name_leaves_the_relay_that_either_policy_would_hold_back(
    pair, url, method, address
):
    policy, ceiling = ({**x, "mode": x["mode"].replace("ask", "enforce")} for x in pair)
    both = rulebook_for(ceiling, **policy)
    target, _ = judge(both, url, method)
    has_arrived, looked_up = arrives(both, target, address)
    for alone in rulebook_for(**ceiling), rulebook_for(**policy):
        arrives_alone, looked_up_alone = arrives(alone, target, address)
        assert has_arrived <= arrives_alone
        assert set(looked_up) <= set(looked_up_alone)


@given(generated.policies, generated.urls, st.sampled_from(generated.METHODS))
def test_a_policy_that_is_its_own_ceiling_loses_nothing(policy, url, method):
    alone = judge(rulebook_for(**policy), url, method)[1]
    assert judge(rulebook_for(policy, **policy), url, method)[1].verdict == alone.verdict
