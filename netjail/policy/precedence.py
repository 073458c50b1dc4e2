"""Which rule decides on a target. docs/policy.md has a worked table.

A deny rule *covers* a target, and is read widely. An allow rule *admits* one, and is read narrowly.
So any doubt ends in a refusal: a plain deny rule covers UDP too, but only `udp://` admits it.
The *web ports* are 80 and 443, which a rule with no port allows.
"""

from netjail.policy import paths
from netjail.policy.addresses import AddressClass, classify
from netjail.policy.index import RuleIndex
from netjail.policy.rules import ANY_PROTOCOL, SCHEME_PORTS, UDP, WEB_PORTS, Rule
from netjail.policy.target import Target


def covering_rule(rules: RuleIndex, target: Target) -> Rule | None:
    """The first rule that covers the target, read as `deny` is: no port means every port."""
    for rule in rules.matching(target.host, target.address):
        if covers_port(rule, target) and _covers_request(rule, target):
            return rule
    return None


def covers_port(rule: Rule, target: Target) -> bool:
    if not rule.ports:
        return True
    if target.port is None:
        return False
    if rule.scheme and rule.is_about_requests:
        # A server has the same paths under both schemes, so changing scheme is no way round.
        is_default = target.port in WEB_PORTS and rule.lists_port(SCHEME_PORTS[rule.scheme])
        return is_default or rule.lists_port(target.port)
    if rule.is_udp or target.protocol == UDP:  # QUIC is HTTPS too
        has_protocol = target.protocol == UDP and rule.scheme != "http"
    else:
        has_protocol = rule.protocol is None or target.protocol in ("tcp", rule.protocol)
    return has_protocol and rule.lists_port(target.port)


def address_rule(allow: RuleIndex, target: Target) -> Rule | None:
    """The allow rule, if any, that opens the target's address."""
    if target.address is None:
        return None
    for rule in allow.for_address(target.address):
        if target.host is not None and classify(target.address) is AddressClass.THIS_HOST:
            return None  # no name leads to this machine's loopback
        is_range = rule.networks[0].num_addresses > 1
        if is_range and target.address_class is AddressClass.THIS_HOST:
            continue  # only the exact address opens this machine
        if _admits_port(rule, target) and _admits_protocol(rule, target):
            return rule
    return None


def name_rule(allow: RuleIndex, target: Target) -> Rule | None:
    """The allow rule that admits the target's name. Of several, one that says `private` wins."""
    return max(name_rules(allow, target), key=lambda rule: rule.private, default=None)


def name_rules(allow: RuleIndex, target: Target) -> list[Rule]:
    if target.port is None:  # a lookup, which any rule about the name may need
        return list(allow.matching(target.host, None))
    in_force = rules_in_force(allow, target)
    # A plain rule that is just as specific, as from a preset, must not lift methods or paths.
    about_requests = [rule for rule in in_force if rule.is_about_requests]
    return [
        rule
        for rule in about_requests or in_force
        if _admits_protocol(rule, target) and admits_request(rule, target)
    ]


def rules_in_force(allow: RuleIndex, target: Target) -> list[Rule]:
    """The rules of the most specific pattern that has one for this port. Wider ones do not count.

    A pattern with methods or paths also shuts the wider ones out of both web ports.
    """
    for rules in allow.for_name(str(target.host)):
        on_port = [rule for rule in rules if _admits_port(rule, target)]
        is_about_requests = any(rule.is_about_requests for rule in rules)
        if on_port or (is_about_requests and target.port in WEB_PORTS):
            return on_port
    return []


def service_rules(allow: RuleIndex, target: Target) -> list[Rule]:
    """The rules whose service judges this request, whichever rule admits it.

    They are read as widely as deny rules: on both web ports, and for any reading of the path.
    """
    for rules in allow.for_name(str(target.host)):
        in_force = [rule for rule in rules if _admits_port(rule, target)]
        if target.port in WEB_PORTS:
            in_force += (x for x in rules if x.is_about_requests and _is_on_a_web_port(x))
        if in_force:
            return [x for x in dict.fromkeys(in_force) if x.service and _may_have_path(x, target)]
    return []


def _is_on_a_web_port(rule: Rule) -> bool:
    return not rule.ports or any(map(rule.lists_port, WEB_PORTS))


def _may_have_path(rule: Rule, target: Target) -> bool:
    return not rule.paths or target.path is None or paths.may_match(rule.paths, target.path)


def budgeted_rules(allow: RuleIndex, target: Target) -> list[Rule]:
    """The rules whose `max_upload` holds here. A plain rule beside one lifts nothing."""
    rules = rules_in_force(allow, target) if target.host else []
    if narrowest := address_rule(allow, target):
        size = narrowest.networks[0].num_addresses
        rules += (
            rule
            for rule in allow.matching(None, target.address)
            if rule.networks[0].num_addresses == size and _admits_port(rule, target)
        )
    return [rule for rule in rules if rule.max_upload]


def _admits_port(rule: Rule, target: Target) -> bool:
    if target.port is None:
        return True
    if rule.is_udp != (target.protocol == UDP):  # each has ports of its own
        return False
    return rule.lists_port(target.port) if rule.ports else target.port in WEB_PORTS


def _admits_protocol(rule: Rule, target: Target) -> bool:
    if target.port is None or rule.scheme == ANY_PROTOCOL:
        return True
    if rule.protocol is not None:
        return target.protocol == rule.protocol
    if rule.networks or target.port not in WEB_PORTS:
        return True
    if rule.ports:  # web ports are shared by many names, so the client must say which it means
        return target.protocol in ("tls", "http")
    return target.protocol == WEB_PORTS[target.port]  # HTTP on 80, and TLS on 443


def _covers_request(rule: Rule, target: Target) -> bool:
    if target.method is None or target.path is None:
        return not rule.is_about_requests
    has_method = not rule.methods or target.method.upper() in rule.methods
    return has_method and (not rule.paths or paths.may_match(rule.paths, target.path))


def admits_request(rule: Rule, target: Target) -> bool:
    if target.method is None or target.path is None:
        return True
    has_method = not rule.methods or target.method in rule.methods
    return has_method and (not rule.paths or paths.surely_matches(rule.paths, target.path))
