"""The one decision function. Its answer feeds the dialler, the log and the message alike."""

from enum import StrEnum
from typing import NamedTuple

from netjail.policy import paths
from netjail.policy.addresses import METADATA_NAMES, Address, AddressClass, classify
from netjail.policy.index import RuleIndex
from netjail.policy.rules import SCHEME_PORTS, SCHEME_PROTOCOLS, WEB_PORTS, Rule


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
    BAD_CERTIFICATE = "bad-certificate"
    OTHER_CREDENTIALS = "other-credentials"
    UNINSPECTABLE = "uninspectable"
    PROXY_DOWN = "proxy-down"
    PROXY_REFUSED = "proxy-refused"
    PROXY_PORT = "proxy-port"


class Target(NamedTuple):
    """What the jail asks for. A name is decided alone first, then with each of its addresses."""

    protocol: str | None  # dns, tls, http, tcp, udp or icmp
    host: str | None = None
    address: Address | None = None
    port: int | None = None
    method: str | None = None  # these two are known only where requests are inspected
    path: str | None = None
    is_own_address: bool = False  # one of the host's interfaces has `address`


class Decision(NamedTuple):
    verdict: Verdict
    reason: Reason
    rule: Rule | None = None

    @property
    def is_by_rule(self) -> bool:
        return self.verdict is Verdict.ALLOW

    @property
    def is_open_ended(self) -> bool:
        """Whether the jail chose the name, since no rule spells it out."""
        return self.rule is None or self.rule.is_wildcard

    @property
    def passes(self) -> bool:
        return self.verdict is not Verdict.BLOCK


class Rulebook(NamedTuple):
    allow: RuleIndex
    deny: RuleIndex
    ignore: RuleIndex
    secret_hosts: RuleIndex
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
    if rule and target.protocol == "tcp" and needs_inspection(rulebook, target):
        return block(Reason.UNINSPECTABLE)
    if rule:
        return Decision(Verdict.ALLOW, Reason.ALLOWED, rule)
    reason = Reason.NO_NAME if target.host is None else Reason.NOT_ALLOWED
    is_public_host = target.address is not None if target.host is None else "." in target.host
    is_audited = rulebook.is_audit and is_public_host and not _guards_a_secret(rulebook, target)
    return Decision(Verdict.WOULD_BLOCK if is_audited else Verdict.BLOCK, reason)


def is_ignored(rulebook: Rulebook, target: Target) -> bool:
    if target.port is None:  # a lookup is the first step towards any port
        return any(rulebook.ignore.matching(target.host, target.address))
    return covering_rule(rulebook.ignore, target) is not None


def needs_inspection(rulebook: Rulebook, target: Target) -> bool:
    """Whether each request on a connection to this name must be read."""
    if target.host is None or target.port is None:
        return False
    denials = (rule for rule in rulebook.deny.matching(target.host, None) if rule.is_inspected)
    # Without a port of its own, such a rule leaves alone an opaque port of the same host.
    return any(rule.is_inspected for rule in _rules_in_force(rulebook.allow, target)) or any(
        _covers_port(rule, target) and (rule.ports or target.protocol != "tcp")
        for rule in (*denials, *rulebook.secret_hosts.matching(target.host, None))
    )


def treatment(rulebook: Rulebook, name: str) -> list[tuple[int, bool, bool]]:
    """How TLS to a name fares: each port from which it passes, or is inspected, differently."""
    edges = {1, 80, 81, 443, 444}
    for rules in rulebook.allow, rulebook.deny, rulebook.secret_hosts:
        for rule in rules.matching(name, None):
            edges.update(edge for ports in rule.ports for edge in (ports.start, ports.stop))
    changes: list[tuple[int, bool, bool]] = []
    for port in sorted(edges):
        target = Target("tls", name, None, port)
        passes = decide(rulebook, target).passes
        fate = passes, passes and needs_inspection(rulebook, target)
        if not changes or changes[-1][1:] != fate:
            changes.append((port, *fate))
    return changes


def covering_rule(rules: RuleIndex, target: Target) -> Rule | None:
    """The first rule that covers the target, read as `deny` is: no port means every port."""
    for rule in rules.matching(target.host, target.address):
        if _covers_port(rule, target) and _covers_request(rule, target):
            return rule
    return None


def _guards_a_secret(rulebook: Rulebook, target: Target) -> bool:
    """Whether this is a request to a host that gets a secret and has methods or paths."""
    if target.method is None or not any(rulebook.secret_hosts.matching(target.host, None)):
        return False
    return any(rule.is_about_requests for rule in rulebook.allow.matching(target.host, None))


def _covers_port(rule: Rule, target: Target) -> bool:
    if not rule.ports:
        return True
    if rule.scheme and rule.is_about_requests and target.port is not None:
        # A server has the same paths under both schemes, so changing scheme is no way round.
        is_default = target.port in WEB_PORTS and rule.lists_port(SCHEME_PORTS[rule.scheme])
        return is_default or rule.lists_port(target.port)
    if target.port is None or not rule.lists_port(target.port):
        return False
    return rule.scheme is None or target.protocol in ("tcp", SCHEME_PROTOCOLS[rule.scheme])


def _covers_request(rule: Rule, target: Target) -> bool:
    if target.method is None or target.path is None:
        return not rule.is_about_requests
    has_method = not rule.methods or target.method.upper() in rule.methods
    return has_method and (not rule.paths or paths.may_match(rule.paths, target.path))


def _admits_request(rule: Rule, target: Target) -> bool:
    if target.method is None or target.path is None:
        return True
    has_method = not rule.methods or target.method in rule.methods
    return has_method and (not rule.paths or paths.surely_matches(rule.paths, target.path))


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
    else:
        in_force = _rules_in_force(allow, target)
        # Nor does an equally specific rule, from a preset for instance, lift methods or paths.
        in_force = [rule for rule in in_force if rule.is_about_requests] or in_force
        candidates = [
            r for r in in_force if _admits_protocol(r, target) and _admits_request(r, target)
        ]
    return max(candidates, key=lambda rule: rule.private, default=None)


def _rules_in_force(allow: RuleIndex, target: Target) -> list[Rule]:
    """Only the most specific pattern that speaks of the port has a say."""
    for rules in allow.for_name(str(target.host)):
        on_port = [rule for rule in rules if _opens_port(rule, target.port)]
        if on_port or (target.port in WEB_PORTS and any(r.is_about_requests for r in rules)):
            return on_port
    return []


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
