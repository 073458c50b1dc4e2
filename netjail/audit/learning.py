"""Works out, from a run's events, the smallest rules that admit what it did."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache

from netjail.audit.events import Event
from netjail.audit.explain import needed_rule, rule_for_unserved, subject
from netjail.audit.recorder import target_of
from netjail.policy.addresses import endpoint
from netjail.policy.decision import Rulebook, decide, is_ignored
from netjail.policy.dry_run import dry_run
from netjail.policy.precedence import rules_in_force, service_rules
from netjail.policy.rules import Rule, parse_rule
from netjail.policy.spelling import rule_as_yaml
from netjail.policy.suggestion import suggest
from netjail.policy.target import INWARD_REASONS, Target
from netjail.text import counted, inert_path, size_text

MAX_RULES = 20_000
MAX_NOTES = 100
_CACHED_RULES = 1024
_MAX_PROCESSES_NAMED = 3
# These are only proposed. To read a request netjail must show its own certificate, and a client
# that refuses that has lost its connection before netjail can know.
_USUAL_SERVICES = {
    "api.anthropic.com": "anthropic",
    "api.github.com": "github",
    "api.openai.com": "openai",
    "chatgpt.com": "openai",
    "cloudcode-pa.googleapis.com": "gemini",
    "generativelanguage.googleapis.com": "gemini",
    "github.com": "git",
}


@dataclass(slots=True)
class _Use:
    """What a run did with one rule or name."""

    count: int = 0
    sent: int = 0
    processes: list[str] = field(default_factory=list)

    def add(self, event: Event) -> None:
        self.count += event.count
        is_new = event.process not in self.processes
        if event.process and is_new and len(self.processes) <= _MAX_PROCESSES_NAMED:
            self.processes.append(event.process)

    def comment(self, noun: str) -> str:
        parts = [counted(self.count, noun)]
        if self.processes:
            names = " and ".join(map(inert_path, self.processes[:_MAX_PROCESSES_NAMED]))
            has_more = len(self.processes) > _MAX_PROCESSES_NAMED
            parts.append(f"by {names} and others" if has_more else f"by {names}")
        if self.sent:
            parts.append(f"{size_text(self.sent)} sent")
        return ", ".join(parts)


class Learner:
    def __init__(self, known: Rulebook, running: Rulebook | None = None) -> None:
        """`known` holds the rules that the file has already, and `running` all of the jail's."""
        self._running = running or known
        self._requests: dict[Rule, _Use] = defaultdict(_Use)
        self.is_full = False
        self.hosts_with_proposals: set[str] = set()
        self._known = known
        self._connections: dict[Rule, _Use] = defaultdict(_Use)
        self._lookups: dict[str, _Use] = defaultdict(_Use)
        self._connected_names: set[str] = set()
        self._notes: set[str] = set()
        self._rule_for = lru_cache(_CACHED_RULES)(self._find_rule)

    def __call__(self, event: Event) -> None:
        if event.event == "unserved" and event.details["jail_port"]:  # no rule can name port 0
            self._note_closed(parse_rule(rule_for_unserved(event)))
        if event.event == "close":
            self._add_sent(target_of(event), event.details["sent"])
        if event.event != "decision":
            return
        target = target_of(event)
        if event.method:
            if self._rules_with_a_service(target._replace(method=None, path=None)):
                self._learn_request(event)
            return
        if event.verdict == "block" and event.protocol == "dns":
            self._lookups.pop(str(event.host), None)  # it was let out, but no plain rule would help
        if is_ignored(self._known, target):
            return
        if event.verdict != "block":
            self._learn(target, event)
        elif event.reason in INWARD_REASONS and len(self._notes) < MAX_NOTES:
            self._note_closed(needed_rule(event, self._known))

    @property
    def entries(self) -> dict[str, str]:
        """Each rule as YAML, with its comment."""
        entries = {
            rule_as_yaml(rule): use.comment("connection") for rule, use in self._connections.items()
        }
        with_keys = {rule: use for rule, use in self._requests.items() if rule.terms}
        others = {rule: use for rule, use in self._requests.items() if not rule.terms}
        for joined, use in (others | _joined_by_last_key(with_keys)).items():
            entries[rule_as_yaml(joined)] = use.comment("request")
        for name in self._lookups.keys() - self._connected_names:
            if rule := self._rule_for(Target("dns", name)):
                entries[rule_as_yaml(rule)] = (
                    f"{self._lookups[name].comment('lookup')}, no connection"
                )
        return entries

    @property
    def notes(self) -> list[str]:
        advice = "narrower; move it to allow, and learn again for its keys"
        proposed = (Rule(x, service=_USUAL_SERVICES[x]) for x in self.hosts_with_proposals)
        return sorted({*self._notes, *(f"  - {rule_as_yaml(x)}  # {advice}" for x in proposed)})

    def _learn(self, target: Target, event: Event) -> None:
        rules = self._rules_with_a_service(target)  # a plain rule would be wider
        if not rules and dry_run(self._known, target).is_by_rule:
            return
        if len(self._connections) + len(self._lookups) >= MAX_RULES:
            self.is_full = True
        elif target.protocol == "dns":
            self._lookups[str(target.host)].add(event)
        elif rules:
            self._connected_names.add(str(target.host))
            known = set(map(rule_as_yaml, self._known.allow.matching(target.host, None)))
            for each in (x for x in rules if rule_as_yaml(x) not in known):
                self._connections[each].add(event)
        elif rule := self._rule_for(target):
            self._connected_names.add(str(target.host))
            self._connections[rule].add(event)
            if rule.host in _USUAL_SERVICES and (target.protocol, target.port) == ("tls", 443):
                self.hosts_with_proposals.add(rule.host)
        else:
            where = endpoint(target.host or str(target.address), target.port)
            self._note(f"{where} was reached, but no single rule fits it; add one by hand")

    def _rules_with_a_service(self, target: Target) -> list[Rule]:
        """With those for the host's other paths, which a service's rule alone would shut."""
        allow = self._running.allow
        if not (target.host and target.port and (services := service_rules(allow, target))):
            return []
        beside = (rule for rule in rules_in_force(allow, target) if rule.is_about_requests)
        return list(dict.fromkeys([*services, *beside]))

    def _learn_request(self, event: Event) -> None:
        if event.verdict == "allow":
            return
        if not (rule := needed_rule(event, self._running)):
            if event.verdict != "block":
                self._note(f"{subject(event)} passed, but no rule fits it; add one by hand")
        elif len(self._requests) >= MAX_RULES:
            self.is_full = True
        elif event.verdict == "block":
            self._note_closed(rule)
        else:
            self._requests[rule].add(event)

    def _add_sent(self, target: Target, sent: int) -> None:
        if (rule := self._rule_for(target)) and rule in self._connections:
            self._connections[rule].sent += sent

    def _find_rule(self, target: Target) -> Rule | None:
        return suggest(self._known, target, decide(self._known, target).reason)

    def _note_closed(self, rule: Rule | None) -> None:
        if rule:
            advice = "tried, and kept closed; move it to allow if you trust it"
            self._note(f"  - {rule_as_yaml(rule)}  # {advice}")

    def _note(self, text: str) -> None:
        if len(self._notes) < MAX_NOTES:
            self._notes.add(text)


def _joined_by_last_key(uses: dict[Rule, _Use]) -> dict[Rule, _Use]:
    """Rules that differ in one list only can be one rule, and allow no more than before."""
    names: dict[Rule, set[str]] = defaultdict(set)
    totals: dict[Rule, _Use] = defaultdict(_Use)
    for rule, use in uses.items():
        *others, (key, listed) = rule.terms
        common = rule._replace(terms=(*others, (key, ())))
        names[common].update(listed)
        totals[common].count += use.count
        totals[common].processes = list(dict.fromkeys(totals[common].processes + use.processes))
    return {
        rule._replace(terms=(*rule.terms[:-1], (rule.terms[-1][0], tuple(sorted(names[rule]))))): x
        for rule, x in totals.items()
    }
