"""Works out what an `allow` or `deny` makes of a running jail's rules."""

from collections.abc import Collection

from netjail.errors import PolicyError
from netjail.policy.comparison import is_shut_out
from netjail.policy.decision import Rulebook, services_in
from netjail.policy.index import RuleIndex
from netjail.policy.patterns import expanded
from netjail.policy.review import denial_of
from netjail.policy.rules import Rule, check_allowable

RUN_TIME = "added at run time"


def changed(
    rulebook: Rulebook, action: str, rules: list[Rule], inspected: Collection[str]
) -> Rulebook:
    """`inspected` holds the hosts that the jail's CA was made for."""
    certified = RuleIndex(map(Rule, inspected))
    for rule in rules:
        is_certified = all(any(certified.matching(each, None)) for each in expanded(rule.host))
        if rule.is_inspected and not is_certified:
            raise PolicyError(
                f"{rule}: inspection is set up at launch; put it in the policy and restart"
            )
        if rule.service and rule.service not in services_in(rulebook):
            raise PolicyError(
                f"{rule}: a service is set up at launch; put it in the policy and restart"
            )
    if action == "deny":
        return rulebook._replace(deny=_with(rulebook.deny, rules))
    # Allowing takes back the very same deny, unless that one is the policy file's.
    taken_back = {rule._replace(origin=RUN_TIME) for rule in rules}
    deny = RuleIndex(rule for rule in rulebook.deny.rules if rule not in taken_back)
    for rule in map(check_allowable, rules):
        if is_shut_out(rule, rulebook.ceiling):
            raise PolicyError(
                f"{rule}: the ceiling does not allow it; narrow it, or ask whoever sets the ceiling"
            )
        if rule.is_udp and not rulebook.carries_udp:
            raise PolicyError(
                f"{rule}: UDP is set up at launch; put a udp:// rule in the policy and restart"
            )
        if denial := denial_of(rule, deny):
            raise PolicyError(
                f"{rule}: deny {denial} ({denial.origin}) beats it; remove that first"
            )
    return rulebook._replace(allow=_with(rulebook.allow, rules), deny=deny)


def _with(index: RuleIndex, rules: list[Rule]) -> RuleIndex:
    return RuleIndex(dict.fromkeys((*index.rules, *rules)))
