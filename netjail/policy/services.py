"""Compares what a service says that a request needs with what the rules list.

Only a policy with a service imports this.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from netjail.policy.decision import Rulebook
from netjail.policy.precedence import admits_request, service_rules
from netjail.policy.rules import SCHEME_PORTS, SCHEME_PROTOCOLS, Rule, Terms
from netjail.policy.spelling import as_yaml
from netjail.policy.target import Decision, Reason, Served, Target, Verdict, block
from netjail.services import SERVICES, offline, service_named
from netjail.services.keys import Names, parse_terms, seconds_in
from netjail.services.reading import Unreadable
from netjail.services.service import Action, Closed, Need

MAX_ACTION_LENGTH = 200
MAX_NEEDS = 1000
_MAX_NAMES_SHOWN = 10
# A name with a star would allow more than was asked, and a terminal or a CI runner acts on others.
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_.@+/-]{1,100}")


class ServiceRules:
    """Those that hold for one request. It is what a service knows as `Rules`."""

    def __init__(self, rulebook: Rulebook, target: Target) -> None:
        self._target = target = target.name_only
        found = [(book, service_rules(book.allow, target)) for book in rulebook.with_ceiling]
        self._own = rulebook
        self._found = [(book, rules) for book, rules in found if rules]
        self.names = sorted({str(rule.service) for _, rules in found for rule in rules})

    def allows(self, need: Need) -> bool:
        return all(self._is_waived(book) or self._met_by(x, need) for book, x in self._found)

    def age(self, key: str) -> int:
        ages = (dict(rule.terms).get(key) for _, rules in self._found for rule in rules)
        return max((seconds_in(age) for age in ages if isinstance(age, str)), default=0)

    def listed(self, key: str) -> Sequence[str]:
        for _, rules in reversed(self._found):
            if names := _gathered(x for rule in rules for x in rule.terms if x[0] == key):
                return names[key]
        return ()

    def at(self, url: str) -> "ServiceRules":
        parts = urlsplit(url)
        port = int(parts.netloc.partition(":")[2] or SCHEME_PORTS[parts.scheme])
        target = Target(
            SCHEME_PROTOCOLS[parts.scheme], parts.hostname, None, port, "GET", parts.path
        )
        return ServiceRules(self._own, target)

    def conflict(self) -> Decision | None:
        if len(self.names) < 2:
            return None
        detail = f"both {' and '.join(self.names)} claim it; give each rule its own paths"
        return block(Reason.SERVICE, detail=detail)

    def decide(self, served: Served, by_rules: Decision) -> Decision:
        """`by_rules` is what the request's host, method and path came to."""
        decision = by_rules._replace(served=served)
        for book, rules in reversed(self._found):  # the ceiling first, which no new rule lifts
            if not (unmet := [need for need in served.needs if not self._met_by(rules, need)]):
                continue
            is_own = book is self._own
            decision = Decision(
                Verdict.WOULD_BLOCK if self._is_waived(book) else Verdict.BLOCK,
                Reason.SERVICE if is_own else Reason.CEILING,
                detail=_what_is_listed(rules, unmet),
                served=served._replace(missing=_terms_for(served.service, unmet) if is_own else ()),
            )
            if not decision.passes:
                break
        return decision

    def _met_by(self, rules: list[Rule], need: Need) -> bool:
        return any(_lists(rule, need) and admits_request(rule, self._target) for rule in rules)

    def _is_waived(self, book: Rulebook) -> bool:
        name = str(self._target.host)
        has_secret = any(any(x.secret_hosts.matching(name, None)) for x in self._own.with_ceiling)
        return book.is_audit and not has_secret


def served_by(service: str, action: Action) -> Served:
    needs = {tuple(need.items()): need for need in action.needs[: MAX_NEEDS + 1]}
    if len(action.needs) > MAX_NEEDS:
        raise Unreadable(f"it does more than {MAX_NEEDS:,} things; send fewer at once")
    return Served(service, action.text[:MAX_ACTION_LENGTH], tuple(needs.values()))


def closed(service: str, why: str, action: str = "", reason: Reason = Reason.SERVICE) -> Decision:
    served = Served(service, action[:MAX_ACTION_LENGTH])
    return block(reason, detail=why)._replace(served=served)


def decide_unseen(rulebook: Rulebook, target: Target, query: str, by_rules: Decision) -> Decision:
    """For `check`, which knows a request's method and URL and no more."""
    rules = ServiceRules(rulebook, target)
    if conflict := rules.conflict():
        return conflict
    (name,) = rules.names
    url, host = f"{target.path}?{query}", str(target.host)
    headers = {"content-type": "application/json"}
    request = offline.request(str(target.method), url, headers, body=None, host=host)
    try:
        action = offline.run(service_named(name)().judge(request, rules))
        return rules.decide(served_by(name, action), by_rules)
    except Closed as refusal:
        return closed(name, str(refusal), refusal.action)
    except (offline.Unknown, Unreadable) as unknown:
        what = unknown if isinstance(unknown, offline.Unknown) else "its headers and its body"
        return by_rules._replace(detail=f"{name} then judges it by {what}")


def with_service(rule: Rule, name: object, given: Mapping[str, object]) -> Rule:
    """Raises ValueError with the cause and the fix."""
    if not isinstance(name, str):
        raise ValueError(f"service takes one name; choose from {', '.join(SERVICES)}")
    name = name.strip().lower()
    return rule._replace(service=name, terms=parse_terms(name, service_named(name).keys, given))


def rule_for(rulebook: Rulebook, target: Target, missing: Mapping[str, object]) -> Rule | None:
    """A twin of the rule that judged the request, with only what that lacks."""
    for rule in service_rules(rulebook.allow, target.name_only):
        if admits_request(rule, target):
            return with_service(rule._replace(max_upload=None, origin=""), rule.service, missing)
    return None


def add_to_schema(schema: dict[str, Any]) -> None:
    """For that of a rule's long form."""
    properties = schema["properties"]
    properties["service"] = {"enum": sorted(SERVICES), "description": "The API that the host has."}
    for name in sorted(SERVICES):
        for word, key in service_named(name).keys.items():
            properties.setdefault(word, {**key.schema(), "description": key.description})
            schema.setdefault("dependentRequired", {})[word] = ["service"]


def _lists(rule: Rule, need: Need) -> bool:
    keys, terms = service_named(str(rule.service)).keys, dict(rule.terms)
    return all(
        isinstance(key := keys.get(word), Names) and key.lists(tuple(terms.get(word, ())), name)
        for word, name in need.items()
    )


def _terms_for(service: str, needs: Sequence[Need]) -> Terms:
    """Empty if no rule could spell them out."""
    given = _gathered((word, [name]) for need in needs for word, name in need.items())
    names = [name for each in given.values() for name in each]
    if len(names) > _MAX_NAMES_SHOWN or not all(map(_PLAIN_NAME.fullmatch, names)):
        return ()
    try:
        return parse_terms(service, service_named(service).keys, given)
    except ValueError:
        return ()


def _what_is_listed(rules: list[Rule], unmet: Sequence[Need]) -> str:
    listed = _gathered(term for rule in rules for term in rule.terms)
    parts = []
    for word in dict.fromkeys(word for need in unmet for word in need):
        names = listed.get(word, [])
        more = " and more" * (len(names) > _MAX_NAMES_SHOWN)
        parts.append(f"{word}: {as_yaml(names[:_MAX_NAMES_SHOWN])}{more}")
    return f"it has {', '.join(parts)}"


def _gathered(terms: Iterable[tuple[str, Iterable[str]]]) -> dict[str, list[str]]:
    gathered: dict[str, dict[str, None]] = {}
    for word, names in terms:
        gathered.setdefault(word, {}).update(dict.fromkeys(names))
    return {word: list(names) for word, names in gathered.items()}
