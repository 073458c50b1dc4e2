"""Works out, from a run's events, the smallest rules that admit what it did."""

from collections import Counter

from netjail.audit.events import Event
from netjail.audit.explain import name_rule, needed_rule
from netjail.audit.recorder import target_of
from netjail.policy.addresses import AddressClass, classify, endpoint, unwrapped
from netjail.policy.decision import Reason, Rulebook, Target, decide, is_ignored
from netjail.policy.editing import as_yaml
from netjail.policy.rules import WEB_PORTS, check_allowable, parse_rule
from netjail.text import counted

MAX_RULES = 20_000
MAX_SUGGESTIONS = 100
_INWARD = (Reason.PRIVATE, Reason.THIS_HOST)


class Learner:
    def __init__(self, known: Rulebook) -> None:
        """`known` holds the rules that the file has already."""
        self.is_full = False
        self._known = known
        self._connections: Counter[str] = Counter()
        self._lookups: Counter[str] = Counter()
        self._connected_names: set[str] = set()
        self._suggestions: set[str] = set()

    def __call__(self, event: Event) -> None:
        if event.event == "unserved":
            self._suggest(f"localhost:{event.details['jail_port']}")
        if event.event != "decision" or event.method:
            return
        target = target_of(event)
        if event.verdict == "block":
            if event.protocol == "dns":  # its lookup was let out, but no plain rule would help
                self._lookups.pop(str(event.host), None)
            if event.reason in _INWARD and not is_ignored(self._known, target):
                self._suggest(needed_rule(event))
        elif not (decide(self._known, target).is_by_rule or is_ignored(self._known, target)):
            self._learn(event, target)

    @property
    def entries(self) -> dict[str, str]:
        entries = {rule: counted(n, "connection") for rule, n in self._connections.items()}
        for name in self._lookups.keys() - self._connected_names:
            entries[as_yaml(name)] = f"{counted(self._lookups[name], 'lookup')}, no connection"
        return entries

    @property
    def notes(self) -> list[str]:
        return [
            f"  - {rule}  # tried, and kept closed; move it to allow if you trust it"
            for rule in sorted(self._suggestions)
        ]

    def _learn(self, event: Event, target: Target) -> None:
        if len(self._connections) + len(self._lookups) >= MAX_RULES:
            self.is_full = True
            return
        try:
            if event.host:
                check_allowable(parse_rule(name_rule(event.host, event)))
        except ValueError:  # such as a.localhost, which would make the whole file invalid
            return
        if event.protocol == "dns":
            self._lookups[str(event.host)] += event.count
            return
        self._connected_names.add(str(event.host))
        address = target.address and unwrapped(target.address)
        if event.host is None:
            host = "localhost" if address and address.is_loopback else str(address)
            rule = as_yaml(endpoint(host, event.port))
        elif event.port in WEB_PORTS and self._is_narrowed(event.host):
            # The bare name would outrank that rule on the other web port too.
            rule = as_yaml(endpoint(event.host, event.port))
        elif address and classify(address) is AddressClass.PRIVATE:  # opened by another rule
            rule = as_yaml({"host": name_rule(event.host, event), "private": True})
        else:
            rule = as_yaml(name_rule(event.host, event))
        self._connections[rule] += event.count

    def _is_narrowed(self, name: str) -> bool:
        return any(rule.is_inspected for rule in self._known.allow.matching(name, None))

    def _suggest(self, rule: str | None) -> None:
        if rule and len(self._suggestions) < MAX_SUGGESTIONS:
            self._suggestions.add(rule if rule.startswith("{") else as_yaml(rule))
