"""YAML text to plain data, with every scalar as it was written and the line of every value."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from netjail.errors import PolicyError
from netjail.text import printable, quoted

MAX_DEPTH = 8
MAX_VALUES = 200_000
MAX_PATHS = 500  # under `files`; each is a mount
TOO_MANY_PATHS = f"more than {MAX_PATHS} paths; list their folders instead"
_NULLS = ("", "~", "null", "Null", "NULL")
# YAML reads a leading * as an alias and a leading [ as a list.
_NEEDS_QUOTES = re.compile(
    r"(?:^|[\s,\[])(\*(?:[-*.:][^\s,\]]*|\w+\.[^\s,\]]*|(?=[\s,\]]|$))|\[[0-9a-fA-F.]*:[0-9a-fA-F:./]*\](?::[\d-]+)?)"
)

Path = tuple[str | int, ...]


class Document(NamedTuple):
    name: str
    data: Any
    lines: dict[Path, int]

    def where(self, path: Path) -> str:
        """`file:line` of the value at this path, or of the nearest one that holds it."""
        while path and path not in self.lines:
            path = path[:-1]
        return f"{self.name}:{self.lines.get(path, 1)}"


def parse_document(text: str, name: str) -> Document:
    builder = _Builder(text, printable(name))
    try:
        return builder.document()
    except yaml.MarkedYAMLError as error:
        raise builder.syntax_error(error) from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise builder.error(line, "a control character is in the text; remove it") from None


class _Builder:
    """Builds from parser events, so that limits apply before anything large exists."""

    def __init__(self, text: str, name: str) -> None:
        self._text = text
        self._name = name
        self._events: Iterator[Any] = yaml.parse(text, Loader=yaml.CBaseLoader)
        self._lines: dict[Path, int] = {}
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0
        self._paths = 0

    def document(self) -> Document:
        data, is_second = None, False
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                if is_second:
                    raise self.error(_line(event), "a second document starts here; remove the ---")
                data, is_second = self._value(next(self._events), ()), True
        return Document(self._name, data, self._lines)

    def error(self, line: int, message: str) -> PolicyError:
        return PolicyError(f"{self._name}:{line}: {message}")

    def syntax_error(self, error: yaml.MarkedYAMLError) -> PolicyError:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        lines = ["", *self._text.splitlines(), "", ""]
        source = lines[line][:1000]
        if match := _NEEDS_QUOTES.search(source):
            return self.error(line, f"YAML misreads this entry; quote it: {quoted(match[1])}")
        if source.startswith("```"):
            return self.error(line, "a Markdown fence was pasted with the policy; remove the line")
        # YAML takes such an entry for the start of a text, and stumbles only at the next one.
        entries = [n for n in range(line) if lines[n].strip()[:1] not in ("", "#")]
        for suspect in (line, *entries[-1:]):
            if "\u00a0" in lines[suspect]:
                return self.error(suspect, "a no-break space stands for a space; type a plain one")
        if "\t" in source:
            return self.error(line, "YAML does not allow a tab here; use spaces")
        return self.error(line, f"not valid YAML ({error.problem}); check indents and quotes")

    def _value(self, event: Any, path: Path) -> Any:
        line = _line(event)
        self._lines.setdefault(path, line)
        if len(path) > MAX_DEPTH:
            raise self.error(line, f"nested more than {MAX_DEPTH} deep; no policy needs that")
        if len(path) == 3 and path[0] == "files":
            self._paths += 1
            if self._paths > MAX_PATHS:
                raise self.error(line, f"files: {TOO_MANY_PATHS}")
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if event.tag is not None:
            raise self.error(line, "YAML reads a leading ! as a tag; to block a host, use deny")
        values_before = self._values
        self._count(1, line)
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = None if not event.style and event.value in _NULLS else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            items = enumerate(self._until(yaml.SequenceEndEvent))
            value = [self._value(item, (*path, index)) for index, item in items]
        else:
            value = self._mapping(path)
        if event.anchor is not None:
            self._anchors[event.anchor] = value, self._values - values_before
        return value

    def _mapping(self, path: Path) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for event in self._until(yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self.error(_line(event), "a key must be a plain word; quote this entry")
            # Keys are netjail's own words, but for the variables under `secrets` and `set`.
            is_a_name = path in (("secrets",), ("env", "set"))
            key = event.value.strip() if is_a_name else event.value.strip().lower()
            if key in mapping:
                first = self._lines[(*path, key)]
                message = f"{quoted(key)} is repeated; join it with the one on line {first}"
                raise self.error(_line(event), message)
            self._lines[(*path, key)] = _line(event)
            mapping[key] = self._value(next(self._events), (*path, key))
        return mapping

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            entry = quoted(f"*{event.anchor}")
            raise self.error(_line(event), f"YAML reads {entry} as an alias; quote the entry")
        value, size = self._anchors[event.anchor]
        self._count(size, _line(event))
        return value

    def _count(self, values: int, line: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            message = f"more than {MAX_VALUES:,} values, aliases expanded; shorten the policy"
            raise self.error(line, message)

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
