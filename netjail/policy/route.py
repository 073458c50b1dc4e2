"""How the relay finds out where a new connection is going. A route by itself allows nothing."""

from enum import Enum, auto
from typing import NamedTuple

from netjail.policy.cases import QUIC_PORT
from netjail.policy.decision import Rulebook, decide, needs_inspection
from netjail.policy.flow import Flow
from netjail.policy.precedence import address_rule
from netjail.policy.rules import WEB_PORTS
from netjail.policy.target import Decision, Target

MAX_NAMES_TRIED = 256
_NAMING = ("tls", "http")  # the protocols in which a client names its host


class Way(Enum):
    AS_PROXY = auto()  # it came to the upstream proxy's address, so netjail answers as a proxy
    OPAQUE = auto()  # the server may speak first, so ask for admission at once
    AWAIT_NAME = auto()  # read the SNI or the Host first
    AWAIT_NAME_BRIEFLY = auto()  # the same, where no rule is likely to allow it


class Route(NamedTuple):
    way: Way
    name: str | None = None  # what an opaque flow is judged by. None means its address.


def route(rulebook: Rulebook, flow: Flow) -> Route:
    if rulebook.proxies.is_one_of_them(flow.target):
        return Route(Way.AS_PROXY)
    return route_past_proxy(rulebook, flow)


def route_past_proxy(rulebook: Rulebook, flow: Flow) -> Route:
    """Also for the destination that a tool names in a CONNECT."""
    if is_opened_by_address(rulebook, flow):
        return Route(Way.OPAQUE)
    for name in flow.looked_up[:MAX_NAMES_TRIED]:
        if decide(rulebook, Target("tcp", name, None, flow.port, answer=flow.answer)).is_by_rule:
            return Route(Way.OPAQUE, name)
    if flow.port in WEB_PORTS:  # many names share these, so the client must say which it means
        return _await_name(rulebook, flow)
    if rulebook.is_audit and _likely_decision(rulebook, flow, "tcp").passes:
        has_rule_with_scheme = any(_likely_decision(rulebook, flow, x).is_by_rule for x in _NAMING)
        if not has_rule_with_scheme:
            return Route(Way.OPAQUE, flow.likely_name)
    return _await_name(rulebook, flow)


def foreseen(rulebook: Rulebook, flow: Flow) -> Flow | None:
    """What a connection is expected to be, while its client is still in `connect`.

    None means that nothing is to be dialled yet, and that the client is to be heard first.
    """
    way, name = route(rulebook, flow)
    if way is Way.OPAQUE:
        return flow.identified_as(name)
    if way is not Way.AWAIT_NAME:
        return None
    protocols = sorted(_NAMING, key=lambda each: each != WEB_PORTS.get(flow.port, "tls"))
    protocol = next(x for x in protocols if _likely_decision(rulebook, flow, x).passes)
    expected = flow.speaking(protocol).identified_as(flow.likely_name)
    # What a proxy is asked for depends on the client's first bytes.
    return None if rulebook.proxies.route(expected.target) else expected


def _await_name(rulebook: Rulebook, flow: Flow) -> Route:
    is_likely_allowed = any(_likely_decision(rulebook, flow, x).passes for x in _NAMING)
    return Route(Way.AWAIT_NAME if is_likely_allowed else Way.AWAIT_NAME_BRIEFLY)


def is_opened_by_address(rulebook: Rulebook, flow: Flow) -> bool:
    by_address = flow.target.address_only
    if address_rule(rulebook.allow, by_address) is None and flow.answer.allows is None:
        return False
    is_allowed = decide(rulebook, by_address).is_by_rule
    return is_allowed and not needs_inspection(rulebook, flow.speaking("tls").target)


def _likely_decision(rulebook: Rulebook, flow: Flow, protocol: str) -> Decision:
    """What would be decided if the client spoke this protocol, to the name that it looked up."""
    target = flow.speaking(protocol).target
    return decide(rulebook, target.name_only if target.host else target)


def identified(rulebook: Rulebook, flow: Flow, server_name: str | None = None) -> Flow:
    """For UDP, which names no host but in QUIC's SNI. On that port, no lookup takes its place."""
    if is_opened_by_address(rulebook, flow):
        return flow.identified_as(None)
    if flow.port == QUIC_PORT:
        return flow.identified_as(server_name)
    allowed_names = (
        name
        for name in flow.looked_up
        if decide(rulebook, Target("udp", name, None, flow.port)).is_by_rule
    )
    return flow.identified_as(next(allowed_names, flow.likely_name))
