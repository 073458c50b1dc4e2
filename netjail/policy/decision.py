"""The one decision function. Its answer feeds the dialler, the log and the message alike."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from netjail.policy.addresses import METADATA_NAMES, AddressClass, Network
from netjail.policy.index import RuleIndex
from netjail.policy.patterns import ANY_NAME
from netjail.policy.precedence import (
    address_rule,
    budgeted_rules,
    covering_rule,
    covers_port,
    name_rule,
    rules_in_force,
    service_rules,
)
from netjail.policy.proxy import NO_PROXIES, Proxies
from netjail.policy.rules import UDP, WEB_PORTS, Rule
from netjail.policy.target import Decision, Reason, Target, Verdict, block

_NO_UDP_BY_PROXY = "the upstream proxy cannot carry it; list the host in NO_PROXY"
_REVERSE_ZONES = (".in-addr.arpa", ".ip6.arpa")
_AN_ADDRESS_REVERSED = re.compile(r"(?:[0-9]{1,3}\.){4}in-addr\.arpa|(?:[0-9a-f]\.){32}ip6\.arpa")


class Rulebook(NamedTuple):
    allow: RuleIndex
    deny: RuleIndex
    ignore: RuleIndex
    secret_hosts: RuleIndex
    is_audit: bool
    proxies: Proxies = NO_PROXIES
    fake_ip_ranges: tuple[Network, ...] = ()
    max_upload: int | None = None  # of the whole jail
    is_asking: bool = False
    ask_seconds: int = 0
    carries_udp: bool = False  # the relay for it was set up at launch
    trusts_proxy: bool = False  # to vet the addresses of any name
    inspects_all: bool = False
    mirrors: frozenset[str] = frozenset()  # the presets that opened one; only for advice
    ceiling: "Rulebook | None" = None

    @property
    def with_ceiling(self) -> "tuple[Rulebook, ...]":
        return (self, self.ceiling) if self.ceiling else (self,)


def decide(rulebook: Rulebook, target: Target) -> Decision:
    """Judges only what the target holds. So ask again about each address of a name that passes."""
    decision = _by_the_policy(rulebook, target)
    if rulebook.ceiling is None:
        return decision
    return _capped(decision, by_ceiling=_by_the_policy(rulebook.ceiling, target))


def _capped(own: Decision, by_ceiling: Decision) -> Decision:
    # A denial holds even where a missing rule would not matter, as under an address rule.
    is_denied_by_it_alone = by_ceiling.reason is Reason.DENIED and own.reason is not Reason.DENIED
    if is_denied_by_it_alone or (own.passes and not by_ceiling.passes):
        return block(Reason.CEILING, by_ceiling.rule, detail=by_ceiling.reason)
    if own.is_by_rule and not by_ceiling.is_by_rule:  # the ceiling is in audit mode
        own = Decision(Verdict.WOULD_BLOCK, Reason.CEILING, own.rule, by_ceiling.reason)
    return own._replace(is_open_ended_by_ceiling=by_ceiling.is_open_ended)


def _by_the_policy(rulebook: Rulebook, target: Target) -> Decision:
    address_class = target.address_class
    if address_class is AddressClass.PRIVATE and _is_fake_address_of_name(rulebook, target):
        address_class = AddressClass.PUBLIC
    if refusal := _refusal_whatever_is_allowed(rulebook, target, address_class):
        return refusal
    decision = _by_allow_rules(rulebook, target, address_class)
    if decision.passes and rulebook.proxies.is_one_of_them(target):
        return block(Reason.PROXY_PORT)  # it would carry the jail to any host
    if decision.passes and target.protocol == UDP:
        return _refusal_of_allowed_udp(rulebook, target) or decision
    return decision


def _is_fake_address_of_name(rulebook: Rulebook, target: Target) -> bool:
    """A VPN's resolver gave it for a public name. With no name, the address stays private."""
    if target.host is None or target.address is None:
        return False
    return any(target.address in network for network in rulebook.fake_ip_ranges)


def _refusal_whatever_is_allowed(
    rulebook: Rulebook, target: Target, address_class: AddressClass
) -> Decision | None:
    if target.host in METADATA_NAMES or address_class is AddressClass.METADATA:
        return block(Reason.METADATA)
    if target.protocol == "dns" and (target.host or "").endswith(_REVERSE_ZONES):
        return block(Reason.UNSUPPORTED)
    if denial := covering_rule(rulebook.deny, target):
        return block(Reason.DENIED, denial)
    if address_class is AddressClass.RESERVED:
        return block(Reason.RESERVED)
    if target.protocol in ("icmp", None) or (target.protocol == UDP and target.port is None):
        is_public = address_class is AddressClass.PUBLIC
        return block(Reason.UNSUPPORTED if is_public else Reason(address_class))
    return None


def _refusal_of_allowed_udp(rulebook: Rulebook, target: Target) -> Decision | None:
    if needs_inspection(rulebook, target):
        return block(Reason.UNINSPECTABLE)
    if rulebook.proxies.route(target) and target.address_class is not AddressClass.THIS_HOST:
        return block(Reason.UNSUPPORTED, detail=_NO_UDP_BY_PROXY)
    return None


def _by_allow_rules(rulebook: Rulebook, target: Target, address_class: AddressClass) -> Decision:
    for_address = address_rule(rulebook.allow, target)
    rule = for_address if target.host is None else name_rule(rulebook.allow, target)
    if address_class is not AddressClass.PUBLIC:
        name_may_be_private = rule and rule.private and address_class is AddressClass.PRIVATE
        if not (for_address or name_may_be_private):
            return block(Reason(address_class))
    detail = ""
    if rule is None and rulebook.is_asking:
        rule, detail = _rule_allowed_once(target), target.answer.detail
    if rule is None:
        return _without_a_rule(rulebook, target)
    if target.protocol == "tcp" and needs_inspection(rulebook, target):
        return block(Reason.UNINSPECTABLE)
    return Decision(Verdict.ALLOW, Reason.ALLOWED, rule, detail)


def _rule_allowed_once(target: Target) -> Rule | None:
    if (once := target.answer.allows) is None:
        return None
    return address_rule(once, target) if target.host is None else name_rule(once, target)


def _without_a_rule(rulebook: Rulebook, target: Target) -> Decision:
    reason = Reason.NO_NAME if target.host is None else Reason.NOT_ALLOWED
    if target.protocol == UDP:
        reason = Reason.UNSUPPORTED
    if _is_waived_by_audit_mode(rulebook, target):
        return Decision(Verdict.WOULD_BLOCK, reason)
    return block(reason, detail="" if target.answer.allows else target.answer.detail)


def _is_waived_by_audit_mode(rulebook: Rulebook, target: Target) -> bool:
    if not rulebook.is_audit or (target.protocol == UDP and not rulebook.carries_udp):
        return False
    if target.host is None:
        return target.address is not None
    if target.method is not None and guards_a_secret(rulebook, target.host):
        return False
    return "." in target.host  # a name with no dot is no public name


def proxy_may_resolve(rulebook: Rulebook, target: Target) -> bool:
    """Whether the upstream proxy may be given this name, and look it up for itself.

    Whoever chooses the domain chooses its addresses, and can give the proxy others than we saw.
    """
    rules = (
        _by_the_policy(each, target.name_only).rule
        for each in rulebook.with_ceiling
        if not each.trusts_proxy
    )
    return all(rule and rule.host != ANY_NAME for rule in rules)


def guards_a_secret(rulebook: Rulebook, name: str) -> bool:
    """Whether this host gets a secret and has rules about methods or paths."""
    gets_a_secret = any(rulebook.secret_hosts.matching(name, None))
    rules = rulebook.allow.matching(name, None)
    return gets_a_secret and any(rule.is_about_requests for rule in rules)


def needs_inspection(rulebook: Rulebook, target: Target) -> bool:
    """Whether each request on a connection to this name must be read."""
    if target.host is None or target.port is None:
        return False
    is_web = target.port in WEB_PORTS or target.protocol in WEB_PORTS.values()
    if is_web and any(each.inspects_all for each in rulebook.with_ceiling):
        return True
    if target.protocol == UDP:
        return _is_inspected_anywhere(rulebook, target.host)
    if rulebook.ceiling and needs_inspection(rulebook.ceiling, target):
        return True
    if any(rule.is_inspected for rule in rules_in_force(rulebook.allow, target)):
        return True
    if service_rules(rulebook.allow, target):
        return True
    denials = (rule for rule in rulebook.deny.matching(target.host, None) if rule.is_inspected)
    # Without a port of its own, such a rule leaves alone an opaque port of the same host.
    is_opaque_port = target.protocol == "tcp" and target.port not in WEB_PORTS
    return any(
        covers_port(rule, target) and (rule.ports or not is_opaque_port)
        for rule in chain(denials, rulebook.secret_hosts.matching(target.host, None))
    )


def _is_inspected_anywhere(rulebook: Rulebook, name: str) -> bool:
    """QUIC may be spoken on any UDP port, and would take the same requests past unread."""
    if any(any(each.secret_hosts.matching(name, None)) for each in rulebook.with_ceiling):
        return True
    return any(rule.is_inspected for rule in rules_about(rulebook, name)) and any(
        needs_inspection(rulebook, Target(protocol, name, None, port))
        for port in telling_ports(rulebook, name)
        for protocol in WEB_PORTS.values()
    )


def telling_ports(rulebook: Rulebook, name: str) -> list[int]:
    """Each port at which the name may fare differently from the port before."""
    ports = {1, *WEB_PORTS, *(port + 1 for port in WEB_PORTS)}
    for rule in rules_about(rulebook, name):
        for listed in rule.ports:
            ports.update((listed.start, listed.stop))
    return sorted(ports)


def rules_about(rulebook: Rulebook, name: str) -> Iterator[Rule]:
    for each in rulebook.with_ceiling:
        for rules in each.allow, each.deny, each.secret_hosts:
            yield from rules.matching(name, None)


def services_on(rulebook: Rulebook, target: Target) -> list[Rule]:
    """The rules whose service judges this target, the ceiling's included."""
    return [rule for each in rulebook.with_ceiling for rule in service_rules(each.allow, target)]


def services_in(rulebook: Rulebook) -> set[str]:
    return {x.service for each in rulebook.with_ceiling for x in each.allow.rules if x.service}


def budgets_on(rulebook: Rulebook, target: Target) -> list[Rule]:
    """The rules whose `max_upload` a connection to this target counts against."""
    return [rule for each in rulebook.with_ceiling for rule in budgeted_rules(each.allow, target)]


def is_ignored(rulebook: Rulebook, target: Target) -> bool:
    """Whether a refusal of this target is only logged, and neither announced nor failed on."""
    if target.protocol == "dns" and _AN_ADDRESS_REVERSED.fullmatch(target.host or ""):
        return True  # programs ask for an address's name of their own accord, and do without it
    if rulebook.ceiling and is_ignored(rulebook.ceiling, target):
        return True
    if target.port is None:  # a lookup is the first step towards any port
        return any(rulebook.ignore.matching(target.host, target.address))
    return covering_rule(rulebook.ignore, target) is not None
