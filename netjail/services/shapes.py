"""Finds what a request to a model would have the provider run or fetch.

A `Shape` says what is known of one place in a request. These APIs gain fields every month, so any
other field is judged by its name and its value: it passes unless it holds a URL or names a tool.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from itertools import repeat
from typing import Any

from netjail.services.reading import Pace, Unreadable
from netjail.services.strict_json import BRIEF_LENGTH, Raw, read_json
from netjail.text import quoted

MAX_TOOLS = 100
_MAX_NAME_LENGTH = 128
_VALUES_PER_STEP = 256

# Sought in a name with only its letters and digits. The first match holds.
_HOSTED = {
    "mcp": re.compile("^mcp|mcpserver"),
    "callback": re.compile("webhook|callback"),
    "google_search": re.compile("googlesearch"),
    "google_maps": re.compile("googlemaps"),
    "url_context": re.compile("urlcontext"),
    "web_search": re.compile("websearch"),
    "web_fetch": re.compile("webfetch"),
    "file_search": re.compile("filesearch"),
    "code_execution": re.compile("codeexecution"),
    "code_interpreter": re.compile("codeinterpreter"),
    "image_generation": re.compile("imagegeneration"),
}
_URL_NAME = re.compile(r"(?:ur[li]s?(?:prefix)?|href)$")
# Base64 can start with two slashes, but has no dot.
_URL = re.compile(r"[a-z][a-z0-9+.-]*:[/\\]{2}|(?:https?|wss?|ftp):|[/\\]{2}[^/\\ ]*\.", re.I)
_DATA_URL = re.compile(r"data:[\w.+-]+/[\w.+-]+[;,]", re.ASCII)
_BLANKS = "".join(map(chr, range(33))) + "\x85\xa0\ufeff"
_TOOL_NAME = re.compile(r"[a-z][a-z0-9_]{0,63}")
_VERSION = re.compile(r"_\d{8}$|_\d{4}_\d\d_\d\d$")

Check = Callable[[str], str | None]  # gives the entry of hosted_tools that a string needs


def if_url(text: str) -> str | None:
    # A URL's parser drops these wherever they are.
    start = text[:BRIEF_LENGTH].replace("\t", "").replace("\r", "").replace("\n", "")
    start = start.lstrip(_BLANKS).lstrip()
    if len(text) >= BRIEF_LENGTH and len(start) < BRIEF_LENGTH // 2:
        return "url"  # the blanks may hide one in the part that was not kept
    return "url" if _URL.match(start, 0, 512) else None


def unless_inline(text: str) -> str | None:
    """For a field that is fetched, where a server may supply a missing scheme."""
    return None if not text or _DATA_URL.match(text[:256]) else "url"


def tool_name(kind: str) -> str:
    """What hosted_tools calls a tool of this type, with no version. The tool may be a new one."""
    name = _VERSION.sub("", re.sub("(?<=[a-z])(?=[A-Z])", "_", kind[:_MAX_NAME_LENGTH]).lower())
    if not _TOOL_NAME.fullmatch(name):
        raise Unreadable(f"{quoted(kind[:64])} is no type of tool; use one that the API lists")
    return _hosted_in(name) or name


def type_of(value: Mapping[str, Any]) -> str:
    """Empty if it has none. The walk refuses another spelling of the key."""
    kind = value.get("type")
    if kind is None:
        return ""
    if not isinstance(kind, str) or len(kind) > _MAX_NAME_LENGTH:
        raise Unreadable("a type in the request is no short string; use one that the API lists")
    return kind


def without_version(kind: str) -> str:
    return _VERSION.sub("", kind)


@lru_cache(maxsize=256)
def _in_type(kind: str) -> str | None:
    return if_url(kind) or _hosted_in(kind)


def _hosted_in(name: str) -> str | None:
    folded = _folded(name)
    return next((tool for tool, pattern in _HOSTED.items() if pattern.search(folded)), None)


def _folded(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.casefold())


def _by_name(key: str) -> "Shape":
    folded = _folded(key)
    if tool := _hosted_in(folded):
        return _NEEDING[tool]
    if if_url(key):
        return hosted("url")
    if _URL_NAME.search(folded):
        return FETCHED
    return _TOOLS if folded == "tools" else UNKNOWN


class _Fields(dict[str, "Shape"]):
    def __init__(self, known: Mapping[str, "Shape"], other: Callable[[str], "Shape"]) -> None:
        super().__init__(known)
        # Google's APIs take each name in camel case too.
        self.update({re.sub("_(.)", lambda x: x[1].upper(), k): v for k, v in known.items()})
        self._spellings = {_folded(key): key for key in known}
        self._other = other

    def __missing__(self, key: str) -> "Shape":
        if len(key) > _MAX_NAME_LENGTH or not (key.isascii() and key.isprintable()):
            raise Unreadable("a field's name is long or not plain ASCII; use the API's own names")
        if known := self._spellings.get(_folded(key)):
            raise Unreadable(f"some servers would read another key as {quoted(known)}; spell it so")
        return self._other(key)


_EVERYWHERE: dict[str, "Shape"] = {}


class Shape:
    """The items of a list have the list's shape."""

    __slots__ = ("fields", "needs", "pick", "string")

    def __init__(
        self,
        fields: Mapping[str, "Shape"] = {},
        *,
        needs: str | None = None,  # if there is any value but null and false
        string: Check | None = if_url,  # None for plain text
        pick: Callable[[dict[str, Any]], "Shape"] | None = None,  # an object's shape, by its type
        other: Callable[[str], "Shape"] = _by_name,  # that of a field that is not listed
    ) -> None:
        self.fields = _Fields({**_EVERYWHERE, **fields}, other)
        self.needs, self.string, self.pick = needs, string, pick


OWN = Shape(string=None)  # the client's own data, such as a schema or a call's arguments
TEXT = Shape(string=None)  # a string is plain text, and anything else is judged
_TYPE = Shape(string=lambda kind: _in_type(kind[:_MAX_NAME_LENGTH]))
_EVERYWHERE.update(dict.fromkeys(("role", "name", "title", "text", "description"), TEXT))
_EVERYWHERE["type"] = _TYPE
TEXT.fields = _TYPE.fields = _Fields(_EVERYWHERE, _by_name)
UNKNOWN = Shape()
FETCHED = Shape(string=unless_inline)
_TOOLS = Shape()  # stands for the shape of a tool in the API at hand
_NEEDING = {tool: Shape(needs=tool) for tool in _HOSTED}
# The URL is what these two entries allow, so it needs no second one.
_NEEDING["mcp"] = Shape({"url": TEXT}, needs="mcp")
_NEEDING["callback"] = Shape({"url": TEXT, "uris": TEXT}, needs="callback", string=None)


def texts(names: str) -> dict[str, Shape]:
    return dict.fromkeys(names.split(), TEXT)


def own(names: str) -> dict[str, Shape]:
    return dict.fromkeys(names.split(), OWN)


def by_type(
    kinds: Mapping[str, Shape], default: Shape = UNKNOWN, string: Check | None = None
) -> Shape:
    """`kinds` may be filled in later, for a shape that holds itself."""
    return Shape(pick=lambda value: kinds.get(type_of(value), default), string=string)


class _OneAtATime:
    """Parses a batch's requests. Each is dropped before the next, so only the largest counts."""

    def __init__(self, pace: Pace) -> None:
        self._pace = pace
        self._held = self._most = 0

    async def read(self, raw: Raw) -> Any:
        self._held = 0
        return await read_json(raw.data, self._count, brief=True)

    async def _count(self, held: int = 0) -> None:
        self._held += held
        growth = max(0, self._held - self._most)
        self._most += growth
        await self._pace(growth)


async def hosted_tools_in(document: Any, shape: Shape, tool: Shape, pace: Pace) -> set[str]:
    """The entries of hosted_tools that it needs. `tool` is the shape of any field named tools."""
    found: set[str] = set()
    # With each level, how many lists lie directly around its values.
    stack: list[tuple[Iterator[tuple[Shape, Any]], int]] = [(iter([(shape, document)]), 0)]
    steps, parts = 0, _OneAtATime(pace)
    while stack:
        values, lists = stack[-1]
        for shape, value in values:
            if (steps := steps + 1) > _VALUES_PER_STEP:
                steps = 0
                _refuse_too_many(found)
                await pace()
            if shape is OWN:
                continue
            if shape is _TOOLS:
                shape = tool
            if type(value) is Raw:
                value = await parts.read(value)
            kind = type(value)
            # Some servers take a list for an object, so an empty one may switch a tool on.
            if kind is list and (value or shape.needs == "mcp"):
                stack.append((zip(repeat(shape), value), lists + 1))
                break
            if kind is dict and shape.pick:
                shape = shape.pick(value)
            if shape.needs and value is not None and value is not False:
                found.add(shape.needs)
            if kind is dict:
                shapes = map(shape.fields.__getitem__, value)
                stack.append((zip(shapes, value.values(), strict=False), 0))
                break
            if lists > 1 and shape is not UNKNOWN and isinstance(value, str):
                raise Unreadable("some servers read a list of pairs as an object; send an object")
            if shape.string and isinstance(value, str) and (need := shape.string(value)):
                found.add(need)
        else:
            stack.pop()
    _refuse_too_many(found)
    return found


@lru_cache(maxsize=MAX_TOOLS)
def hosted(name: str) -> Shape:
    """A tool that the provider runs. A URL in its settings needs an entry of its own."""
    return _NEEDING.get(name) or Shape(needs=name)


def _refuse_too_many(found: set[str]) -> None:
    if len(found) > MAX_TOOLS:
        raise Unreadable(f"it names more than {MAX_TOOLS} kinds of hosted tool; send fewer")
