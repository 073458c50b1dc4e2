"""A tally as text, Markdown, JSON or GitHub Actions annotations, one line at a time."""

import json
from collections.abc import Callable, Iterator
from itertools import islice

from netjail.audit.events import is_violation, is_would_be_violation
from netjail.audit.tally import Row, Tally
from netjail.policy.addresses import endpoint
from netjail.text import size_text

MAX_MARKDOWN_ROWS = 1000  # a job summary may take 1 MiB
MAX_ANNOTATIONS = 10  # of each kind: all that GitHub shows for a step
_MAX_COLUMN = 60
_HEADINGS = ("verdict", "destination", "protocol", "reason", "count", "sent", "received")
_NUMBERS = 3  # the last columns


def cells(row: Row) -> tuple[str, ...]:
    reason = f"{row.reason} (ignored)" if row.ignored else row.reason
    destination = endpoint(row.host or "-", row.port or None)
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
