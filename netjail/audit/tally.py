"""Adds up events by destination, and by program or by label if asked.

SQLite spills to a temporary file, so memory stays bounded.
"""

import json
import sqlite3
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from netjail.audit.events import Event
from netjail.text import inert, inert_path

_BATCH = 5000
_MAX_OPEN = 100_000  # a killed jail leaves connections that never close
_KEY = "labels, host, port, protocol, verdict, reason, ignored, process, program"
_ADD = f"""
    INSERT INTO tally VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT ({_KEY}) DO UPDATE SET
    count = count + excluded.count, sent = sent + excluded.sent,
    received = received + excluded.received
"""
# A lookup that was let through says nothing new once a connection to the same host is listed.
_ROWS = """
    SELECT * FROM tally AS this WHERE protocol != 'dns' OR verdict = 'block' OR NOT EXISTS (
        SELECT 1 FROM tally WHERE labels = this.labels AND host = this.host AND port != 0
        AND verdict = this.verdict AND process = this.process AND program = this.program)
    ORDER BY labels = '', labels, process = '', process, program,
        verdict = 'allow', verdict, count DESC, host, port
"""


class Grouping(NamedTuple):
    """What keeps rows apart, besides their destination."""

    is_by_program: bool = False
    is_by_label: bool = False
    label_keys: tuple[str, ...] = ()  # empty: all that a line has


BY_DESTINATION = Grouping()


class Row(NamedTuple):
    """Its words are inert: safe in a terminal, Markdown, HTML and a CI runner's output."""

    labels: str  # a JSON object as it was logged, or empty; show `label_words`
    host: str
    port: int
    protocol: str
    verdict: str
    reason: str
    ignored: bool
    process: str
    program: str
    address: str
    count: int  # type: ignore[assignment]
    sent: int
    received: int

    @property
    def label_values(self) -> dict[str, str]:
        return dict(json.loads(self.labels or "{}"))

    @property
    def label_words(self) -> str:
        return ",".join(f"{inert_path(k)}={inert_path(v)}" for k, v in self.label_values.items())

    def as_event(self) -> Event:
        is_named = self.host != self.address
        return Event(
            event="decision",
            verdict=self.verdict,
            protocol=self.protocol or None,
            host=self.host if is_named else None,
            address=self.address or None,
            port=self.port or None,
            reason=self.reason,
            details={"ignored": self.ignored},
        )


class Tally:
    def __init__(self, events: Iterable[Event], grouping: Grouping = BY_DESTINATION) -> None:
        self.grouping = grouping
        self._database = sqlite3.connect("")
        self._database.execute(
            f"CREATE TABLE tally ({_KEY}, address, count, sent, received, PRIMARY KEY ({_KEY}))"
        )
        counted = (event for event in events if event.event in ("decision", "close"))
        rows = (row_of(event, grouping) for event in _as_asked_for(counted))
        while batch := list(islice(rows, _BATCH)):
            self._database.executemany(_ADD, batch)

    def __iter__(self) -> Iterator[Row]:
        return map(Row._make, self._database.execute(_ROWS))


def _as_asked_for(events: Iterable[Event]) -> Iterator[Event]:
    """A connection to one loopback address may reach the other. Its bytes belong in its own row."""
    asked: OrderedDict[tuple[str, int, int | None], str | None] = OrderedDict()
    for event in events:
        key = event.jail, _amount(event.details.get("flow")), event.port
        if event.host is None and event.event == "close":
            event = replace(event, address=asked.pop(key, event.address))
        elif event.host is None and event.verdict == "allow" and key[1]:
            asked[key] = event.address
            if len(asked) > _MAX_OPEN:
                asked.popitem(last=False)
        yield event


def row_of(event: Event, grouping: Grouping = BY_DESTINATION) -> Row:
    is_allowed_request = event.method is not None and event.verdict == "allow"
    is_counted = event.event == "decision" and not is_allowed_request  # its connection is
    return Row(
        _chosen_labels(event.labels, grouping.label_keys) if grouping.is_by_label else "",
        inert(event.host or event.address or ""),
        _amount(event.port),
        inert(event.protocol or ""),
        inert(event.verdict or ""),
        inert(event.reason or ""),
        bool(event.details.get("ignored")),
        inert_path(event.process or "") if grouping.is_by_program else "",
        inert_path(event.program or "") if grouping.is_by_program else "",
        inert(event.address or ""),
        _amount(event.count) if is_counted else 0,
        _amount(event.details.get("sent")),
        _amount(event.details.get("received")),
    )


def _chosen_labels(labels: dict[str, str], keys: tuple[str, ...]) -> str:
    chosen = {key: labels[key] for key in keys or sorted(labels) if key in labels}
    return json.dumps(chosen) if chosen else ""


def _amount(value: Any) -> int:
    return value if isinstance(value, int) and 0 <= value < 2**53 else 0
