"""Stamps events, folds repeats of a refusal, keeps the totals and tells every listener."""

import asyncio
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from ipaddress import ip_address
from typing import Any

from netjail.audit.events import Event, is_violation, is_would_be_violation
from netjail.audit.log import Log
from netjail.policy.rules import Rule
from netjail.policy.target import Decision, Process, Reason, Source, Target

FOLD_SECONDS = 1.0
_MAX_FOLDED = 512


class Recorder:
    def __init__(self, labels: Mapping[str, str] | None = None) -> None:
        self.jail_id = os.urandom(4).hex()
        self._labels = labels
        self.listeners: list[Callable[[Event], None]] = []
        self.logs: list[Log] = []
        self.allowed = 0
        self.blocked = 0
        self.would_block = 0
        self.sent = self.received = 0  # by the connections that have closed
        self._repeats: dict[tuple[Event, str | None, str | None, Process | None], int] = {}

    @property
    def has_failed(self) -> bool:
        return any(log.has_failed for log in self.logs)

    @property
    def has_room(self) -> bool:
        return all(log.has_room for log in self.logs)

    def add_log(self, log: Log) -> None:
        self.logs.append(log)
        self.listeners.insert(0, log.write)  # first, so that no other listener's fault skips it

    async def until_room(self) -> None:
        """Call before letting anything new out, so that a slow reader loses no line."""
        for log in self.logs:
            await log.until_room()

    def note(self, kind: str, **details: Any) -> None:
        self._emit(Event(event=kind, details=details))

    def decision(self, target: Target, decision: Decision, count: int = 1, **details: Any) -> None:
        event = decision_event(target, decision, count, **details)
        if is_violation(event):
            self.blocked += count
        if is_would_be_violation(event):
            self.would_block += count
        if decision.passes and target.protocol != "dns" and target.method is None:
            self.allowed += 1
        if decision.passes or not self._is_folded(event, target.source.process):
            self._emit(event)

    def dial(self, target: Target, decision: Decision) -> None:
        self._emit(_event("dial", target, rule=str(decision.rule) if decision.rule else None))

    def deferred(self, lookup: Target) -> None:
        self._emit(_event("deferred", lookup))

    def question(self, number: int, target: Target, rule: Rule, seconds: int) -> Event:
        """Its host is never None, so that a callback need not handle that."""
        details = {"question": number, "seconds": seconds}
        event = _event("question", target._replace(host=rule.host), details, rule=str(rule))
        self._emit(event)
        return self.stamped(event)

    def answer(self, number: int, rule: Rule, word: str) -> None:
        details = {"question": number, "answer": word}
        self._emit(Event(event="answer", rule=str(rule), details=details))

    def close(self, target: Target, decision: Decision, **details: Any) -> None:
        verdict, reason = decision.verdict.value, decision.reason.value
        self.sent += details["sent"]
        self.received += details["received"]
        self._emit(_event("close", target, verdict=verdict, reason=reason, details=details))

    def response(self, target: Target, status: int) -> None:
        self._emit(_event("response", target, details={"status": status}))

    def flush(self) -> None:
        repeats, self._repeats = self._repeats, {}
        for (event, *_), count in repeats.items():
            if count:
                self._emit(replace(event, count=count, details={**event.details, "flow": None}))

    def stamped(self, event: Event) -> Event:
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        details = {**event.details, "labels": self._labels} if self._labels else event.details
        return replace(event, time=now, jail=self.jail_id, details=details)

    def _is_folded(self, event: Event, process: Process | None) -> bool:
        # Events compare equal whatever their details.
        key = event, event.details.get("detail"), event.action, process
        if key in self._repeats:
            self._repeats[key] += event.count
            return True
        if len(self._repeats) >= _MAX_FOLDED:
            self.flush()
        if not self._repeats:
            asyncio.get_running_loop().call_later(FOLD_SECONDS, self.flush)
        self._repeats[key] = 0
        return False

    def _emit(self, event: Event) -> None:
        if self.listeners:
            stamped = self.stamped(event)
            for listener in tuple(self.listeners):
                listener(stamped)


def decision_event(target: Target, decision: Decision, count: int = 1, **details: Any) -> Event:
    details["detail"] = decision.detail
    if served := decision.served:
        missing = {key: list(names) for key, names in served.missing}
        details.update(service=served.service, action=served.action, missing=missing)
    return _event(
        "decision",
        target,
        verdict=decision.verdict.value,
        reason=decision.reason.value,
        rule=str(decision.rule) if decision.rule else None,
        count=count,
        details={name: value for name, value in details.items() if value},
    )


def target_of(event: Event) -> Target:
    address = ip_address(event.address) if event.address else None
    is_own_address = event.reason == Reason.THIS_HOST
    return Target(
        event.protocol, event.host, address, event.port, event.method, event.path, is_own_address
    )


def _event(kind: str, target: Target, details: Mapping[str, Any] = {}, **fields: Any) -> Event:
    address = None if target.address is None else str(target.address)
    return Event(
        event=kind,
        protocol=target.protocol,
        host=target.host,
        address=address,
        port=target.port,
        method=target.method,
        path=target.path,
        details={**details, **_fields_of(target.source)},
        **fields,
    )


def _fields_of(source: Source) -> dict[str, Any]:
    process = source.process
    return {
        "flow": source.flow,
        "pid": process and process.pid,
        "process": process and process.name,
        "program": process and process.program,
        "parents": process and list(process.parents),
    }
