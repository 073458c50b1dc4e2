"""Request paths and the patterns that match them.

Servers read one path in several ways. A rule allows a path only if it matches every reading, and
denies it if it matches any.
"""

import re
import string
from collections.abc import Iterable
from functools import lru_cache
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
    readings = _readings(path)
    return any(
        all(_matches(*pair) for pair in zip(_readings(x), readings, strict=True)) for x in patterns
    )


def may_match(patterns: Iterable[str], path: str) -> bool:
    return any(
        _matches(pattern.lower(), spelling.lower())
        for each in patterns
        for pattern, reading in zip(_readings(each), _readings(path), strict=True)
        for spelling in (reading, reading.rstrip("/"), f"{reading}/")
    )


@lru_cache(maxsize=1024)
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


def _matches(pattern: str, path: str) -> bool:
    """Tracks every position in the pattern at once, as bits, so no path can make it slow."""
    literals, stars, double_stars, end = _compile(pattern)
    positions = 1
    for character in path:
        positions |= (positions & stars) << 1  # a star may match nothing
        staying = positions & (double_stars if character == "/" else stars)
        positions = staying | (positions & literals.get(character, 0)) << 1
        if not positions:
            return False
    return bool((positions | (positions & stars) << 1) & end)


@lru_cache(maxsize=4096)
def _compile(pattern: str) -> tuple[dict[str, int], int, int, int]:
    tokens = re.findall(r"\*+|.", pattern, re.DOTALL)
    bits: dict[str, int] = {}
    for position, token in enumerate(tokens):
        bits[token[:2]] = bits.get(token[:2], 0) | 1 << position
    double_stars = bits.pop("**", 0)
    return bits, bits.pop("*", 0) | double_stars, double_stars, 1 << len(tokens)
