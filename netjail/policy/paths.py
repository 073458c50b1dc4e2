"""Request paths and the patterns that match them.

Servers read one path in several ways. A rule allows a path only if it matches every reading, and
denies it if it matches any.
"""

import re
import string
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, unquote

MAX_PATH_LENGTH = 8192
_PATH = re.compile(r"/(?:[!\"$&->@-\[\]-~]|%[0-9A-Fa-f]{2})*")
_AMBIGUOUS = re.compile(r"[\\\x00-\x1f\x7f]|/\.\.?[ ]*(?:[/;?#]|$)|/\.\.\.+(?:/|$)")
_UNRESERVED = frozenset(string.ascii_letters + string.digits + "-._~")


class BadPath(ValueError):
    """The path is invalid, or could name something other than it seems to."""


def checked_path(path: str) -> str:
    if len(path) > MAX_PATH_LENGTH or not _PATH.fullmatch(path):
        raise BadPath("the path is too long or holds a character that must be encoded")
    once = unquote(path, "latin-1")
    if _AMBIGUOUS.search(once) or _AMBIGUOUS.search(unquote(once, "latin-1")):
        raise BadPath("the path has a dot segment, a backslash or a control character")
    if re.search("[\xc0\xc1]|\xe0[\x80-\x9f]", once):
        raise BadPath("the path holds overlong UTF-8")
    return path


def parse_pattern(text: str) -> str:
    text = text.strip()
    if not text.startswith("/") or re.search(r"[?#]|\*\*\*", text):
        raise ValueError('a path starts with / and has no query, as in "/repos/acme/**"')
    return _normalised(checked_path(quote(text, safe=string.punctuation)))


def surely_matches(patterns: Iterable[str], path: str) -> bool:
    readings = _exact_readings(path)
    return any(all(map(_Reading.matches, readings, _pattern(x).exact)) for x in patterns)


def may_match(patterns: Iterable[str], path: str) -> bool:
    readings = _loose_readings(path)
    return any(any(map(_Reading.matches, readings, _pattern(x).loose)) for x in patterns)


def prepare(patterns: Iterable[str]) -> None:
    """Read a policy's patterns once and for all. Never give it one that the jail chose."""
    for text in patterns:
        _PREPARED[text] = _pattern(text)


class _Glob(NamedTuple):
    tokens: tuple[str, ...]  # each a character, * or **
    segments: frozenset[str]  # those with no star, which a matching path must have too


class _Pattern(NamedTuple):
    """A glob for each reading."""

    exact: tuple[_Glob, ...]
    loose: tuple[_Glob, ...]


class _Reading:
    """Tracks every position in the path at once, as the bits of one number.

    A pattern then costs a few operations for each of its own characters, whatever the path holds.
    """

    def __init__(self, text: str, lengths: Iterable[int]) -> None:
        """A match may end at any of `lengths`."""
        self._backwards = text[::-1].encode("latin-1")
        self._segments = frozenset(text.split("/"))
        self._ends = sum(1 << length for length in set(lengths))
        self._everywhere = (2 << len(text)) - 1
        self._places: dict[str, int] = {}
        self._within_segments = self._everywhere >> 1 & ~self._places_of("/")

    def matches(self, glob: _Glob) -> bool:
        if not glob.segments <= self._segments:
            return False
        reached, within = 1, self._within_segments
        for token in glob.tokens:
            if token == "**":  # every position from the lowest one on
                reached = self._everywhere & (reached | -reached)
            elif token == "*":  # the sum's carry runs from each position to its segment's end
                reached |= ((reached & within) + within) ^ within
            else:
                reached = (reached & self._places_of(token)) << 1
            if not reached:
                return False
        return bool(reached & self._ends)

    def _places_of(self, character: str) -> int:
        if character not in self._places:
            to_digits = (b"0" * ord(character) + b"1").ljust(256, b"0")
            self._places[character] = int(self._backwards.translate(to_digits), 2)
        return self._places[character]


# Rule after rule asks about one path, so the last few are enough.
@lru_cache(maxsize=4)
def _exact_readings(path: str) -> list[_Reading]:
    return [_Reading(text, [len(text)]) for text in _readings(path)]


@lru_cache(maxsize=4)
def _loose_readings(path: str) -> list[_Reading]:
    """In lower case, and with or without a final slash."""
    return [
        _Reading(f"{text.lower()}/", [len(text.rstrip("/")), len(text), len(text) + 1])
        for text in _readings(path)
    ]


_PREPARED: dict[str, _Pattern] = {}


def _pattern(text: str) -> _Pattern:
    return _PREPARED.get(text) or _read_pattern(text)


@lru_cache(maxsize=16)  # a suggested rule's pattern is made from the jail's own path
def _read_pattern(text: str) -> _Pattern:
    readings = _readings(text)
    return _Pattern(tuple(map(_glob, readings)), tuple(_glob(each.lower()) for each in readings))


@lru_cache(maxsize=4)  # most patterns have one reading only
def _glob(text: str) -> _Glob:
    tokens = tuple(token[:2] for token in re.findall(r"\*+|.", text, re.DOTALL))
    return _Glob(tokens, frozenset(each for each in text.split("/") if "*" not in each))


def _readings(path: str) -> tuple[str, ...]:
    """As sent; decoded; and decoded twice, without parameters or empty segments."""
    decoded = unquote(re.sub("(?i)%2a", "\0", path), "latin-1")  # an encoded * is no wildcard
    tidied = re.sub(r"/+", "/", re.sub(r";[^/]*", "", unquote(decoded, "latin-1")))
    return _normalised(path), decoded, tidied


def _normalised(path: str) -> str:
    """RFC 3986 6.2.2: these spellings mean the same to every server."""

    def spell(match: re.Match[str]) -> str:
        character = chr(int(match[1], 16))
        return character if character in _UNRESERVED else match[0].upper()

    return re.sub(r"%(..)", spell, path)
