"""The one decision function. Its answer feeds the dialler, the log and the message alike."""

from enum import StrEnum
from typing import NamedTuple

from netjail.policy.addresses import METADATA_NAMES, Address, AddressClass, classify
from netjail.policy.index import RuleIndex
from netjail.policy.rules import SCHEME_PROTOCOLS, WEB_PORTS, Rule


class Verdict(StrEnum):
    ALLOW = "allow"
    BLOCK = "block"
    WOULD_BLOCK = "would-block"


class Reason(StrEnum):
    """Stable codes: logs and their readers depend on them."""

    ALLOWED = "allowed"
    NOT_ALLOWED = "not-allowed"
    DENIED = "denied"
    METADATA = "metadata"
    PRIVATE = "private"
    THIS_HOST = "this-host"
    RESERVED = "reserved"
    NO_NAME = "no-name"
    MALFORMED = "malformed"
    HOST_CHANGED = "host-changed"
    UNSUPPORTED = "unsupported"
    QUIC = "quic"
    TIMEOUT = "timeout"
    LIMIT = "limit"
    LOST = "lost"
    PROXY_DOWN = "proxy-down"
    PROXY_REFUSED = "proxy-refused"
    PROXY_PORT = "proxy-port"


class Target(NamedTuple):
    """What the jail asks for. A name is decided alone first, then with each of its addresses."""

    protocol: str | None  # dns, tls, http, tcp, udp or icmp
    host: str | None = None
    address: Address | None = None
    port: int | None = None
    is_own_address: bool = False  # one of the host's interfaces has `address`


class Decision(NamedTuple):
    verdict: Verdict
    reason: Reason
    rule: Rule | None = None

    @property
    def is_by_rule(self) -> bool:
        return self.verdict is Verdict.ALLOW

    @property
    def passes(self) -> bool:
        return self.verdict is not Verdict.BLOCK


class Rulebook(NamedTuple):
    allow: RuleIndex
    deny: RuleIndex
    ignore: RuleIndex
    is_audit: bool


def block(reason: Reason, rule: Rule | None = None) -> Decision:
    return Decision(Verdict.BLOCK, reason, rule)


def decide(rulebook: Rulebook, target: Target) -> Decision:
    address_class = _address_class(target)
    if target.host in METADATA_NAMES or address_class is AddressClass.METADATA:
        return block(Reason.METADATA)
    if denial := covering_rule(rulebook.deny, target):
        return block(Reason.DENIED, denial)
    is_public = address_class is AddressClass.PUBLIC
    if address_class is AddressClass.RESERVED or target.protocol in ("udp", "icmp", None):
        return block(Reason.UNSUPPORTED if is_public else Reason(address_class))
    address_rule = _address_rule(rulebook.allow, target, address_class)
    rule = address_rule if target.host is None else _name_rule(rulebook.allow, target.host, target)
    if not is_public:
        may_be_private = rule and rule.private and address_class is AddressClass.PRIVATE
        if not (address_rule or may_be_private):
            return block(Reason(address_class))
    if rule:
        return Decision(Verdict.ALLOW, Reason.ALLOWED, rule)
    reason = Reason.NO_NAME if target.host is None else Reason.NOT_ALLOWED
    is_public_host = target.address is not None if target.host is None else "." in target.host
    is_audited = rulebook.is_audit and is_public_host
    return Decision(Verdict.WOULD_BLOCK if is_audited else Verdict.BLOCK, reason)


def is_ignored(rulebook: Rulebook, target: Target) -> bool:
    if target.port is None:  # a lookup is the first step towards any port
        return any(rulebook.ignore.matching(target.host, target.address))
    return covering_rule(rulebook.ignore, target) is not None


def covering_rule(rules: RuleIndex, target: Target) -> Rule | None:
    """The first rule that covers the target, read as `deny` is: no port means every port."""
    for rule in rules.matching(target.host, target.address):
        if not rule.ports:
            return rule
        if target.port is None or not rule.lists_port(target.port):
            continue
        if rule.scheme is None or target.protocol in ("tcp", SCHEME_PROTOCOLS[rule.scheme]):
            return rule
    return None


def _address_class(target: Target) -> AddressClass:
    if target.address is None:
        return AddressClass.PUBLIC
    address_class = classify(target.address)
    if target.is_own_address and address_class in (AddressClass.PUBLIC, AddressClass.PRIVATE):
        return AddressClass.THIS_HOST
    return address_class


def _address_rule(allow: RuleIndex, target: Target, address_class: AddressClass) -> Rule | None:
    if target.address is None:
        return None
    rules = allow.for_address(target.address)
    if address_class is AddressClass.THIS_HOST:
        # Only the exact address opens this machine, and no name leads to its loopback.
        if target.host is not None and classify(target.address) is AddressClass.THIS_HOST:
            return None
        rules = (rule for rule in rules if rule.networks[0].num_addresses == 1)
    on_port = (rule for rule in rules if _opens_port(rule, target.port))
    return next((rule for rule in on_port if _admits_protocol(rule, target)), None)


def _name_rule(allow: RuleIndex, name: str, target: Target) -> Rule | None:
    if target.port is None:  # a lookup, which any rule about the name may need
        candidates = list(allow.matching(name, None))
    else:  # only the most specific pattern that speaks of the port has a say
        levels = (
            [r for r in rules if _opens_port(r, target.port)] for rules in allow.for_name(name)
        )
        candidates = [r for r in next(filter(None, levels), []) if _admits_protocol(r, target)]
    return max(candidates, key=lambda rule: rule.private, default=None)


def _opens_port(rule: Rule, port: int | None) -> bool:
    return port is None or (rule.lists_port(port) if rule.ports else port in WEB_PORTS)


def _admits_protocol(rule: Rule, target: Target) -> bool:
    if target.port is None:
        return True
    if rule.scheme is not None:
        return target.protocol == SCHEME_PROTOCOLS[rule.scheme]
    if rule.networks or target.port not in WEB_PORTS:
        return True
    # Web ports are shared by many names, so the client must say which it means.
    return target.protocol != "tcp" if rule.ports else target.protocol == WEB_PORTS[target.port]
