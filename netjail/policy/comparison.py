"""Compares how two names, or two rulebooks, are treated on every port."""

from collections.abc import Iterable
from typing import NamedTuple

from netjail.policy.addresses import AddressClass, classify
from netjail.policy.decision import (
    Rulebook,
    budgets_on,
    decide,
    guards_a_secret,
    needs_inspection,
    telling_ports,
)
from netjail.policy.patterns import expanded
from netjail.policy.precedence import name_rules
from netjail.policy.rules import UDP, WEB_PORTS, Rule
from netjail.policy.target import Target

MAX_RULES_COMPARED = 200  # about one name; more would hold up other connections
_OPENED_BY_A_RANGE = (AddressClass.PUBLIC, AddressClass.PRIVATE)


class PortRange(NamedTuple):
    first_port: int
    passes: bool
    is_inspected: bool
    is_opaque_web_port: bool
    passes_udp: bool
    budgeted_by: list[Rule]


def treatment(rulebook: Rulebook, name: str) -> list[PortRange]:
    """How TLS and UDP to a name fare, as the ranges of ports on which they fare alike."""
    ranges: list[PortRange] = []
    for port in telling_ports(rulebook, name):
        target = Target("tls", name, None, port)
        passes = decide(rulebook, target).passes
        is_opaque = (
            port in WEB_PORTS and decide(rulebook, target._replace(protocol="tcp")).is_by_rule
        )
        is_inspected = passes and needs_inspection(rulebook, target)
        by_udp = target._replace(protocol=UDP)
        passes_udp = rulebook.carries_udp and decide(rulebook, by_udp).passes
        budgeted_by = budgets_on(rulebook, target) + budgets_on(rulebook, by_udp)
        ports = PortRange(port, passes, is_inspected, is_opaque, passes_udp, budgeted_by)
        if not ranges or ranges[-1] != ports._replace(first_port=ranges[-1].first_port):
            ranges.append(ports)
    return ranges


def keeps_all(before: Rulebook, after: Rulebook, name: str, ports: Iterable[int]) -> bool:
    """Whether all that passed to these ports still passes, with its inspection and its budgets.

    A new allow rule can take something away, as it outranks a wildcard. In doubt this is False.
    """
    if after.is_audit and guards_a_secret(after, name) and not guards_a_secret(before, name):
        return False
    return all(
        _keeps(before, after, Target(protocol, name, None, port))
        for port in ports
        for protocol in ("tcp", "tls", "http", UDP)
    )


def _keeps(before: Rulebook, after: Rulebook, target: Target) -> bool:
    old, new = decide(before, target), decide(after, target)
    if not old.passes:
        return True
    if not new.passes:
        return False
    if needs_inspection(before, target) and not needs_inspection(after, target):
        return False
    if not set(budgets_on(before, target)) <= set(budgets_on(after, target)):
        return False
    rules_after = name_rules(after.allow, target)
    return all(
        rule in rules_after or any(admits_as_much(other, rule) for other in rules_after)
        for rule in name_rules(before.allow, target)
    )


def is_shut_out(rule: Rule, ceiling: Rulebook | None) -> bool:
    """Whether the ceiling closes some host of an allow rule, on all of that rule's ports.

    This is only for messages, so a pattern is tried as one name, and a range at its two ends.
    """
    if ceiling is None:
        return False
    return not all(_is_open_somehow(rule, ceiling, host) for host in _sample_hosts(rule))


def _sample_hosts(rule: Rule) -> list[Target]:
    if not rule.networks:
        return [Target(None, name) for name in expanded(rule.host)]
    ends = rule.networks[0][0], rule.networks[0][-1]
    openable = (x for x in ends if rule.is_loopback or classify(x) in _OPENED_BY_A_RANGE)
    return [Target(None, None, address) for address in openable]


def _is_open_somehow(rule: Rule, ceiling: Rulebook, host: Target) -> bool:
    ports = set(WEB_PORTS)
    for index in ceiling.allow, ceiling.deny:
        for each in rule, *index.matching(host.host, host.address):
            ports.update(edge for listed in each.ports for edge in (listed.start, listed.stop))
    return any(
        decide(ceiling, host._replace(protocol=protocol, port=port)).passes
        for port in (filter(rule.lists_port, ports) if rule.ports else WEB_PORTS)
        for protocol in ([rule.protocol] if rule.protocol else ["tcp", "tls", "http"])
    )


def admits_as_much(wide: Rule, narrow: Rule) -> bool:
    """On a port that both open: whether `wide` admits every request and address of `narrow`."""
    if (wide.service, wide.terms) != (narrow.service, narrow.terms):
        return False
    has_methods = _lists_all(wide.methods, narrow.methods)
    return has_methods and _lists_all(wide.paths, narrow.paths) and wide.private >= narrow.private


def _lists_all(wide: tuple[str, ...], narrow: tuple[str, ...]) -> bool:
    """An empty list stands for everything."""
    return not wide or (bool(narrow) and set(narrow) <= set(wide))
