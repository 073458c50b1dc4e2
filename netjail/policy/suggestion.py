"""Finds the rule to suggest for a refusal. Each candidate is tried against the policy first."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from urllib.parse import quote

from netjail.policy.addresses import endpoint, unwrapped
from netjail.policy.comparison import MAX_RULES_COMPARED, keeps_all
from netjail.policy.decision import Rulebook, decide, rules_about
from netjail.policy.index import RuleIndex
from netjail.policy.paths import parse_pattern
from netjail.policy.precedence import rules_in_force
from netjail.policy.rules import (
    ANY_PROTOCOL,
    LOCALHOST,
    LOOPBACKS,
    SCHEME_PROTOCOLS,
    UDP,
    WEB_PORTS,
    Rule,
    check_allowable,
    parse_rule,
)
from netjail.policy.target import INWARD_REASONS, Reason, Target

MAX_PATH_LENGTH_SUGGESTED = 200
MAX_PATHS_SUGGESTED = 10
_SCHEMES = {protocol: scheme for scheme, protocol in SCHEME_PROTOCOLS.items()}


def suggest(rulebook: Rulebook, target: Target, reason: str | None) -> Rule | None:
    """The narrowest rule that admits the target and takes nothing away, if there is one."""
    if target.protocol not in ("dns", "tls", "http", "tcp", UDP):
        return None
    if target.protocol == UDP and reason in (Reason.UNSUPPORTED, Reason.QUIC):  # it has no rule
        reason = Reason.NOT_ALLOWED if target.host else Reason.NO_NAME
    try:
        if target.host and reason in (Reason.NOT_ALLOWED, Reason.PRIVATE):
            return _for_name(rulebook, target, private=reason == Reason.PRIVATE)
        if reason in INWARD_REASONS:
            return _for_address(rulebook, target)
        if reason == Reason.NO_NAME and target.host and target.port in WEB_PORTS:
            return _for_name(rulebook, target.name_only, private=False)
        if reason == Reason.NO_NAME:
            return _for_address(rulebook, target.address_only)
    except ValueError:  # no policy could hold such a rule, as for a.localhost
        pass
    return None


def _for_address(rulebook: Rulebook, target: Target) -> Rule | None:
    """An address rule outranks no other, so it can take nothing away."""
    if target.address is None:
        return None
    address = unwrapped(target.address)
    host = LOCALHOST if any(address in loopback for loopback in LOOPBACKS) else str(address)
    scheme = "udp://" if target.protocol == UDP else ""
    rule = check_allowable(parse_rule(scheme + endpoint(host, target.port)))
    after = _with(rulebook, rule, rulebook.allow.matching(target.host, target.address))
    return rule if decide(after, target).is_by_rule else None


def _for_name(rulebook: Rulebook, target: Target, private: bool) -> Rule | None:
    name = str(target.host)
    if len(list(islice(rules_about(rulebook, name), MAX_RULES_COMPARED + 1))) > MAX_RULES_COMPARED:
        return None
    affected_ports = {*WEB_PORTS, target.port or 80}
    for rule in _candidates(rulebook, target, private):
        is_unwritable = rule.scheme == ANY_PROTOCOL and rule.is_inspected
        if is_unwritable or len(rule.paths) > MAX_PATHS_SUGGESTED:
            continue
        after = _with(
            rulebook, check_allowable(rule), rulebook.allow.matching(name, target.address)
        )
        if decide(after, target).is_by_rule and keeps_all(rulebook, after, name, affected_ports):
            return rule
    return None


def _candidates(rulebook: Rulebook, target: Target, private: bool) -> Iterator[Rule]:
    """The narrowest first. The later ones repeat, for this host, the rules that they outrank."""
    name = str(target.host)
    plain = [parse_rule(text)._replace(private=private) for text in _destinations(name, target)]
    narrow = [_for_request(rule, target) for rule in plain]
    yield from narrow
    if target.protocol == UDP:
        return
    ports = WEB_PORTS if target.port in (None, *WEB_PORTS) else [target.port]
    targets = [Target("tls", name, None, port) for port in ports]
    outranked = [rule for each in targets for rule in rules_in_force(rulebook.allow, each)]
    if outranked:
        yield from (_merged(rule, outranked) for rule in narrow)
        yield from (_merged(rule._replace(scheme=None), outranked) for rule in narrow)
    else:  # as for a host that audit mode lets through, and that gets a secret
        yield from plain


def _destinations(name: str, target: Target) -> list[str]:
    if target.port is None:
        return [name]
    scheme = _SCHEMES.get(str(target.protocol))
    if target.port in WEB_PORTS and target.protocol == "tcp":
        return [f"tcp://{name}:{target.port}"]
    if target.protocol == WEB_PORTS.get(target.port):
        return [name, endpoint(name, target.port)]
    return [f"{scheme}://{name}:{target.port}" if scheme else endpoint(name, target.port)]


def _for_request(rule: Rule, target: Target) -> Rule:
    if target.method is None or target.path is None:
        return rule
    if len(target.path) > MAX_PATH_LENGTH_SUGGESTED or not re.fullmatch(
        "[A-Z][A-Z_-]*", target.method
    ):
        raise ValueError("the request cannot be written as a rule")
    if "::" in target.path or ":/" in target.path:
        raise ValueError("a terminal would show it as a link, or a CI runner take it as a command")
    path = parse_pattern(quote(target.path, safe="/%@=+,:;"))
    return rule._replace(methods=(target.method,), paths=(path,))


def _merged(rule: Rule, outranked: Sequence[Rule]) -> Rule:
    parts = [*outranked, rule] if rule.is_about_requests else outranked
    parts = [each for each in parts if each.is_about_requests] or parts
    merged = rule._replace(
        methods=_union([each.methods for each in parts]),
        paths=_union([each.paths for each in parts]),
        private=any(each.private for each in (rule, *outranked)),
    )
    was_inspected = any(each.is_inspected for each in outranked)
    return merged._replace(inspect=was_inspected and not merged.is_about_requests)


def _union(lists: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    """An empty list stands for everything."""
    return tuple(dict.fromkeys(chain(*lists))) if all(lists) else ()


def _with(rulebook: Rulebook, rule: Rule, related: Iterable[Rule]) -> Rulebook:
    """Only the related allow rules are kept, since indexing them all again would be slow."""
    return rulebook._replace(allow=RuleIndex([*related, rule]))
