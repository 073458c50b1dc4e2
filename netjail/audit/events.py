"""An event: one line of the log."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

FORMAT_VERSION = 1
_DESTINATION = ("protocol", "host", "address", "port")
_ALWAYS_WRITTEN = {
    "decision": ("verdict", *_DESTINATION, "reason", "rule"),
    "dial": (*_DESTINATION, "rule"),
    "deferred": ("host",),
    "question": (*_DESTINATION, "rule"),
    "answer": ("rule",),
    "response": _DESTINATION,
    "close": ("verdict", *_DESTINATION, "reason"),
}
_TYPES: dict[str, type] = {
    **dict.fromkeys(("time", "jail", "event", "verdict", "reason", "rule", *_DESTINATION), str),
    **dict.fromkeys(("method", "path"), str),
    **dict.fromkeys(("port", "count"), int),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    """The fields that most events share are attributes; the others are in `details`."""

    time: str = ""
    jail: str = ""
    event: str
    verdict: str | None = None
    protocol: str | None = None
    host: str | None = None
    address: str | None = None
    port: int | None = None
    reason: str | None = None
    rule: str | None = None
    method: str | None = None
    path: str | None = None
    count: int = 1
    details: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @property
    def program(self) -> str | None:
        """The path of the executable that this event is about, if that is known."""
        return _if_text(self.details.get("program"))

    @property
    def process(self) -> str | None:
        """The name of its process."""
        return _if_text(self.details.get("process"))

    @property
    def service(self) -> str | None:
        """The service that judged this request."""
        return _if_text(self.details.get("service"))

    @property
    def action(self) -> str | None:
        """What that service says the request does. The jail chose parts of it."""
        return _if_text(self.details.get("action"))

    @property
    def parents(self) -> list[str]:
        """The names of that process's parents, the nearest first."""
        names = self.details.get("parents")
        return list(map(str, names)) if isinstance(names, list) else []

    @property
    def labels(self) -> dict[str, str]:
        """Those that its jail was started with."""
        labels = self.details.get("labels")
        return {k: str(v) for k, v in labels.items()} if isinstance(labels, dict) else {}


def _if_text(value: object) -> str | None:
    return value if isinstance(value, str) else None


def to_line(event: Event) -> bytes:
    """ASCII only, so that no text from the jail can act on a terminal that shows the log."""
    line = {"v": FORMAT_VERSION, "time": event.time, "jail": event.jail, "event": event.event}
    line.update((name, getattr(event, name)) for name in _ALWAYS_WRITTEN.get(event.event, ()))
    if event.method is not None:
        line.update(method=event.method, path=event.path)
    if event.count != 1:
        line["count"] = event.count
    line.update(event.details)
    return json.dumps(line, separators=(",", ":")).encode() + b"\n"


def from_line(line: bytes) -> Event | None:
    """None if the line is torn or is not an event."""
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        return None
    if not isinstance(fields, dict) or not isinstance(fields.get("event"), str):
        return None
    fields.pop("v", None)
    known = {name: value for name in _TYPES if (value := fields.pop(name, None)) is not None}
    if any(type(value) is not _TYPES[name] for name, value in known.items()):
        return None
    return Event(**known, details=fields)


def as_lost(refusal: Event) -> Event:
    """The refusal with only its count left, for when there is no room for more."""
    details: dict[str, Any] = {} if is_violation(refusal) else {"ignored": True}
    if refusal.labels:
        details["labels"] = refusal.labels
    return Event(
        time=refusal.time,
        jail=refusal.jail,
        event="decision",
        verdict="block",
        reason="lost",
        count=refusal.count,
        details=details,
    )


def is_refusal(event: Event) -> bool:
    return event.event == "decision" and event.verdict == "block"


def is_violation(event: Event) -> bool:
    """Whether this is a refusal that the user should hear of, and that fails a CI step."""
    return event.verdict == "block" and event.reason != "quic" and _is_heeded(event)


def is_would_be_violation(event: Event) -> bool:
    return event.verdict == "would-block" and _is_heeded(event)


def is_routine_lookup(event: Event) -> bool:
    """Whether this asked for an address's name, as programs do unbidden. It is only logged."""
    is_reverse = (event.protocol, event.reason) == ("dns", "unsupported")
    return is_reverse and bool(event.details.get("ignored"))


def _is_heeded(event: Event) -> bool:
    return event.event == "decision" and not event.details.get("ignored")
