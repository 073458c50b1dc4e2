"""Adds events up by destination, program or label, and writes that in each of `report`'s forms."""

import json
import sqlite3
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from netjail.audit.events import Event, is_violation, is_would_be_violation
from netjail.policy.addresses import endpoint
from netjail.text import inert, inert_path, inert_words, size_text

_BATCH = 5000
_MAX_OPEN = 100_000  # a killed jail leaves connections that never close
_KEY = "labels, host, port, protocol, verdict, reason, ignored, process, program, service, action"
_ADD = f"""
    INSERT INTO tally VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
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
        verdict = 'allow', verdict, count DESC, host, port, action
"""

MAX_MARKDOWN_ROWS = 1000  # a job summary may take 1 MiB
MAX_ANNOTATIONS = 10  # of each kind: all that GitHub shows for a step
_MAX_COLUMN = 60
_HEADINGS = ("verdict", "destination", "protocol", "reason", "count", "sent", "received")
_NUMBERS = 3  # the last columns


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
    service: str
    action: str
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
    """SQLite spills to a temporary file, so memory stays bounded."""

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
    is_allowed_request = event.method is not None and event.verdict == "allow" and not event.action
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
        inert(event.service or ""),
        inert_words(event.action or ""),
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


def cells(row: Row) -> tuple[str, ...]:
    reason = f"{row.reason} (ignored)" if row.ignored else row.reason
    destination = endpoint(row.host or "-", row.port or None)
    if row.action:
        destination += f" ({row.service}: {row.action})"
    amounts = f"{row.count:,}", _size(row.sent), _size(row.received)
    return row.verdict or "-", destination, row.protocol or "-", reason or "-", *amounts


def _headings(tally: Tally) -> tuple[str, ...]:
    labels = ("labels",) if tally.grouping.is_by_label else ()
    who = ("process", "program") if tally.grouping.is_by_program else ()
    return *labels, *who, *_HEADINGS


def _table(tally: Tally) -> Iterator[tuple[str, ...]]:
    for row in tally:
        labels = (row.label_words or "-",) if tally.grouping.is_by_label else ()
        who = (row.process or "-", row.program or "-") if tally.grouping.is_by_program else ()
        yield *labels, *who, *cells(row)


def as_text(tally: Tally) -> Iterator[str]:
    headings = _headings(tally)
    widths, words = list(map(len, headings)), len(headings) - _NUMBERS
    for row in _table(tally):
        widths = [max(x, min(len(c), _MAX_COLUMN)) for x, c in zip(widths, row, strict=True)]

    def line(columns: tuple[str, ...]) -> str:
        aligned = (
            cell.ljust(widths[at]) if at < words else cell.rjust(widths[at])
            for at, cell in enumerate(columns)
        )
        return "  ".join(aligned)

    yield line(tuple(map(str.upper, headings)))
    yield from map(line, _table(tally))


def as_markdown(tally: Tally) -> Iterator[str]:
    headings, rows = _headings(tally), _table(tally)
    yield f"| {' | '.join(headings)} |"
    yield "|---" * (len(headings) - _NUMBERS) + "|--:" * _NUMBERS + "|"
    for columns in islice(rows, MAX_MARKDOWN_ROWS):
        words = (f"`{cell}`" for cell in columns[:-_NUMBERS])  # or a name would become a link
        yield f"| {' | '.join([*words, *columns[-_NUMBERS:]])} |"
    if more := sum(1 for _ in rows):
        yield f"\n{more:,} more rows are in the text and JSON reports."


def as_json(tally: Tally) -> Iterator[str]:
    previous = "["
    for row in tally:
        yield previous if previous == "[" else f"{previous},"
        event = row.as_event()
        named = ("verdict", "protocol", "host", "address", "port", "reason")
        entry = {name: getattr(event, name) for name in named} | {"ignored": bool(row.ignored)}
        entry |= {"count": row.count, "sent": row.sent, "received": row.received}
        if row.service:
            entry |= {"service": row.service, "action": row.action or None}
        if tally.grouping.is_by_label:
            entry["labels"] = row.label_values
        if tally.grouping.is_by_program:
            entry |= {"process": row.process or None, "program": row.program or None}
        previous = f"  {json.dumps(entry)}"
    yield from (previous, "]")


def as_annotations(tally: Tally) -> Iterator[str]:
    kinds = (("error", "blocked", is_violation), ("warning", "would block", is_would_be_violation))
    for level, verb, is_of_kind in kinds:
        for row in islice((row for row in tally if is_of_kind(row.as_event())), MAX_ANNOTATIONS):
            _, destination, protocol, reason, count, *_ = cells(row)
            who = f" from {row.process}" if row.process else ""
            where = f" in {row.label_words}" if row.labels else ""
            what = f"{verb} {destination} ({protocol}, {reason}, {count}x){who}{where}"
            yield f"::{level} title=netjail::{what}"


FORMATS: dict[str, Callable[[Tally], Iterator[str]]] = {
    "text": as_text,
    "markdown": as_markdown,
    "json": as_json,
    "github": as_annotations,
}


def _size(amount: int) -> str:
    return size_text(amount) if amount else "-"
