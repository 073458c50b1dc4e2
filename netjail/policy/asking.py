"""What ask mode puts to the user. Until they say yes, `decide` refuses it as in enforce mode."""

from netjail.policy.addresses import endpoint, unwrapped
from netjail.policy.decision import Rulebook, decide
from netjail.policy.flow import Flow
from netjail.policy.precedence import covering_rule, rules_in_force
from netjail.policy.route import Way, route
from netjail.policy.rules import WEB_PORTS, Rule, check_allowable, parse_rule
from netjail.policy.target import Reason, Target


def question_about(rulebook: Rulebook, flow: Flow) -> Rule | None:
    """The rule that a question about this flow would offer, if there is to be one."""
    if not rulebook.is_asking:
        return None
    if flow.looked_up and flow.target.host is None:
        return None  # it withholds a name that we know, whose rules an address would get round
    return rule_to_ask_about(rulebook, flow.target)


def rule_to_ask_about(rulebook: Rulebook, target: Target) -> Rule | None:
    """The rule for just this host and port, if that is an unlisted public destination."""
    if not _is_unlisted(rulebook, target) or _would_lift_a_restriction(rulebook, target):
        return None
    if not (host := target.host or (target.address and unwrapped(target.address))):
        return None
    try:
        return check_allowable(parse_rule(endpoint(host, target.port)))
    except ValueError:  # no policy could hold such a rule, as for port 0
        return None


def is_asked_before_hearing(rulebook: Rulebook, flow: Flow) -> bool:
    """Whether to ask about what the flow is likely to be, before its client has said anything."""
    if not rulebook.is_asking or route(rulebook, flow).way is not Way.AWAIT_NAME_BRIEFLY:
        return False
    return flow.likely_name is not None or flow.port not in WEB_PORTS  # or it will name a host


def is_deferred(rulebook: Rulebook, name: str) -> bool:
    """Whether a lookup is neither made nor refused, since a connection will be asked about."""
    return _is_unlisted(rulebook, Target("dns", name))


def _is_unlisted(rulebook: Rulebook, target: Target) -> bool:
    if not rulebook.is_asking or (target.host and "." not in target.host):
        return False  # a name with no dot is no public name
    has_no_rule = decide(rulebook, target).reason in (Reason.NOT_ALLOWED, Reason.NO_NAME)
    # An `ignore` rule with a port covers no lookup here, so that the other ports are asked about.
    is_ignored = any(covering_rule(each.ignore, target) for each in rulebook.with_ceiling)
    return has_no_rule and not is_ignored and _would_a_yes_pass_the_ceiling(rulebook, target)


def _would_a_yes_pass_the_ceiling(rulebook: Rulebook, target: Target) -> bool:
    if rulebook.ceiling is None:
        return True
    # A client that has not been heard yet may still name its host.
    protocols = ["tcp", *WEB_PORTS.values()] if target.protocol == "tcp" else [target.protocol]
    return any(decide(rulebook.ceiling, target._replace(protocol=x)).passes for x in protocols)


def _would_lift_a_restriction(rulebook: Rulebook, target: Target) -> bool:
    """One key must not widen a rule with a scheme, methods, paths or a budget."""
    if target.host is None:
        return any(
            rule.scheme and not rule.is_udp and rule.lists_port(target.port or 0)
            for rule in rulebook.allow.matching(None, target.address)
        )
    if rules_in_force(rulebook.allow, target):
        return True
    rules = rulebook.allow.matching(target.host, None)
    return target.port in WEB_PORTS and any(rule.is_inspected or rule.max_upload for rule in rules)
