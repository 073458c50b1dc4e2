"""The one JSON reader. It refuses what two parsers could read in different ways.

`json.loads` holds up every connection for as long as it runs. So its scanner is given a window at
a time, and only the values that are larger than that are taken apart here.
"""

import codecs
import json
import math
import re
from collections.abc import Iterator
from typing import Any

from netjail.services.reading import STEP_BYTES, Buffer, Pace, Unreadable
from netjail.text import quoted

MAX_DEPTH = 100  # of values larger than a window; within one, Python's own limit holds
BRIEF_LENGTH = 4096
_VALUE_BYTES = 128  # about what Python takes for one, apart from its text
RAW_BYTES = 3 * _VALUE_BYTES
_VALUES_PER_STEP = 256
_LONGEST_ESCAPE = len(r"\ud83d\ude00")
_SPACE = re.compile(r"[ \t\n\r]*")
# Whole escapes only, and never the first half of a pair alone at the window's end.
_IN_STRING = re.compile(
    r'(?:[^"\\]+|\\[^u]|\\u(?![dD][89abAB]).{4}|\\u.{4}(?=[^\\]|\\[^u]|\\u.{4}))*', re.DOTALL
)


class Raw:
    """An array or an object that was left as it was written. `read_json` reads it."""

    __slots__ = ("data",)

    def __init__(self, data: memoryview) -> None:
        self.data = data


class Brief(str):
    """The start of a long string."""

    __slots__ = ()


async def read_json(data: Buffer, pace: Pace, depth: int | None = None, brief: bool = False) -> Any:
    """Raises Unreadable. Both options save memory, and all of the text is checked either way.

    Arrays and objects inside `depth` others come as `Raw`. With `brief`, a string of more than
    32 KiB may come as a `Brief`.
    """
    try:
        return await _Reader(data, pace, depth, brief).document()
    except UnicodeDecodeError:
        raise Unreadable("the body is not UTF-8; send it in that") from None
    except RecursionError:
        raise Unreadable("the JSON is nested too deeply; flatten it") from None
    except ValueError:
        raise Unreadable("the body is not valid JSON; send one JSON value") from None


async def write_json(value: Any, pace: Pace) -> list[Buffer]:
    """A `Raw` goes in as it was written, and a large one is not copied."""
    pieces: list[Buffer] = []
    small, counted = bytearray(), 0
    for count, token in enumerate(_tokens(value)):
        if len(token) > BRIEF_LENGTH // 16 and isinstance(token, memoryview):
            pieces += bytes(small), token
            counted += len(small) + 4 * _VALUE_BYTES
            small.clear()
        else:
            small += token
            if len(small) > STEP_BYTES:
                pieces.append(bytes(small))
                counted += len(small)
                small.clear()
        if count % _VALUES_PER_STEP == 0 or counted > STEP_BYTES:
            await pace(counted)
            counted = 0
    return [*pieces, bytes(small)]


def member(value: Any, key: str) -> Any:
    """None if it is missing. Go reads "Name" as "name", so such a twin is refused."""
    if not isinstance(value, dict):
        return None
    if len(value) > 16 * _VALUES_PER_STEP:
        raise Unreadable(f"the object that should hold {quoted(key)} has too many keys; send fewer")
    folded = key.casefold()
    for other in value:
        if other != key and other[: len(key) + 1].partition("\0")[0].casefold() == folded:
            raise Unreadable(f"some servers would read another key as {quoted(key)}; spell it so")
    return value.get(key)


def _tokens(value: Any) -> Iterator[Buffer]:
    if isinstance(value, Raw):
        yield value.data
    elif isinstance(value, Brief):
        raise TypeError("a string that was read briefly cannot be written")
    elif isinstance(value, dict) and value:
        for index, (key, item) in enumerate(value.items()):
            yield b"%b%b:" % (b"," if index else b"{", json.dumps(key).encode())
            yield from _tokens(item)
        yield b"}"
    elif isinstance(value, list) and value:
        for index, item in enumerate(value):
            yield b"," if index else b"["
            yield from _tokens(item)
        yield b"]"
    else:
        yield json.dumps(value, allow_nan=False).encode()


def _repeated() -> Unreadable:
    return Unreadable("a key is repeated in the JSON, so servers differ on it; give each once")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) != len(pairs):
        raise _repeated()
    return members


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise Unreadable("the JSON holds NaN or an infinite number; send a finite one")
    return number


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=_finite, parse_constant=_finite)


class _Reader:
    def __init__(self, data: Buffer, pace: Pace, depth: int | None, brief: bool) -> None:
        self._data, self._pace, self._depth, self._is_brief = memoryview(data), pace, depth, brief
        self._text, self._at = "", 0  # the window, and the place in it
        self._decoded = 0  # bytes up to the window's end
        self._known = 0, 0  # a place in the window, and its offset in the bytes
        self._held = self._values = 0  # since the last step

    async def document(self) -> Any:
        value = await self._value(0, is_kept=True)
        if await self._next():
            raise ValueError
        await self._step()
        return value

    async def _value(self, level: int, is_kept: bool) -> Any:
        first = await self._next()
        is_nested = first in ("[", "{")
        if is_nested and is_kept and level == self._depth:
            start = self._offset()
            await self._value(level, is_kept=False)
            self._held += RAW_BYTES
            return Raw(self._data[start : self._offset()])
        self._values += 1
        if self._values > _VALUES_PER_STEP:
            await self._step()
        if not (is_nested and is_kept and self._depth is not None):
            text, start = self._text, self._at
            try:
                value, end = _DECODER.raw_decode(text, start)
            except json.JSONDecodeError:
                if self._is_at_last_window or not (is_nested or first == '"'):
                    raise
                await self._step()
            else:
                if end - start > BRIEF_LENGTH and isinstance(value, int | float):
                    raise ValueError  # the window may have cut it
                self._at = end
                if is_kept:
                    self._held += _parsed_size(text, start, end, is_nested)
                return value
        if not is_nested:
            return await self._long_string(is_kept)
        if level >= MAX_DEPTH:
            raise RecursionError
        return await (self._array if first == "[" else self._object)(level + 1, is_kept)

    async def _array(self, level: int, is_kept: bool) -> list[Any]:
        items = []
        has_more = await self._open("]")
        while has_more:
            item = await self._value(level, is_kept)
            if is_kept:
                items.append(item)
            has_more = await self._take(",", "]") == ","
        return items

    async def _object(self, level: int, is_kept: bool) -> dict[str, Any]:
        members: dict[str, Any] = {}
        has_more = await self._open("}")
        while has_more:
            if await self._next() != '"':
                raise ValueError
            key, end = _DECODER.raw_decode(self._text, self._at)
            self._held += _size(key, len(key)) + _VALUE_BYTES
            self._at = end
            if key in members:
                raise _repeated()
            await self._take(":")
            item = await self._value(level, is_kept)
            members[key] = item if is_kept else None
            has_more = await self._take(",", "}") == ","
        return members

    async def _long_string(self, is_kept: bool) -> str:
        parts: list[str] = []
        self._at += 1
        while True:
            text, start = self._text, self._at
            if text.find("\\", start) < 0:  # as in Base64, which is most of what is long
                end = len(text) if (quote := text.find('"', start)) < 0 else quote
            else:
                end = _end_of(_IN_STRING, text, start)
            part: str = _DECODER.raw_decode(f'"{text[start:end]}"')[0]
            if is_kept and not (self._is_brief and parts):
                parts.append(part := part[:BRIEF_LENGTH] if self._is_brief else part)
                self._held += _size(part, len(part))
            self._at = end
            if text.startswith('"', end):
                self._at += 1
                width = 1 if all(map(str.isascii, parts)) else 4  # one wide part widens all
                self._held += width * sum(map(len, parts))
                if len(parts) > 1:
                    await self._step()
                return Brief("".join(parts)) if self._is_brief else "".join(parts)
            if self._is_at_last_window or len(text) - end > _LONGEST_ESCAPE:
                raise ValueError
            await self._slide()

    async def _open(self, closing: str) -> bool:
        """Returns whether anything is inside."""
        self._at += 1
        self._held += _VALUE_BYTES
        is_empty = await self._next() == closing
        self._at += is_empty
        return not is_empty

    async def _take(self, *expected: str) -> str:
        if (found := await self._next()) not in expected:
            raise ValueError
        self._at += 1
        return found

    async def _next(self) -> str:
        """The next character but for space, with a step's worth in the window behind it."""
        while True:
            self._at = _end_of(_SPACE, self._text, self._at)
            if len(self._text) - self._at >= STEP_BYTES or self._is_at_last_window:
                return self._text[self._at : self._at + 1]
            await self._slide()

    @property
    def _is_at_last_window(self) -> bool:
        return self._decoded == len(self._data)

    async def _slide(self) -> None:
        await self._step()
        end = self._decoded + STEP_BYTES
        more, size = codecs.utf_8_decode(
            self._data[self._decoded : end], "strict", end >= len(self._data)
        )
        self._known = 0, self._offset()
        self._text, self._at = self._text[self._at :] + more, 0
        self._decoded += size

    def _offset(self) -> int:
        place, offset = self._known
        passed = self._text[place : self._at]
        self._known = self._at, offset + len(passed if passed.isascii() else passed.encode())
        return self._known[1]

    async def _step(self) -> None:
        held, self._held, self._values = self._held, 0, 0
        await self._pace(held)


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start


def _parsed_size(text: str, start: int, end: int, is_nested: bool) -> int:
    """One wide character, also as an escape, makes each in its string take up to four bytes."""
    width = 1 if text.isascii() and text.find("\\u", start, end) < 0 else 4
    values = 1
    if is_nested:  # an object takes about twice as much, with its first key
        values += sum(text.count(x, start, end) for x in ",[") + 2 * text.count("{", start, end)
    return width * (end - start) + values * _VALUE_BYTES


def _size(text: str, length: int) -> int:
    return length if text.isascii() else 4 * length
