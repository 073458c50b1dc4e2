"""The two kinds of key that a service can give its rules: a list that opens, an age that limits."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from netjail.text import did_you_mean, quoted

_MAX_NAME_LENGTH = 256
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_AGE = "[1-9][0-9]{0,5}[smhdw]"


class Names(NamedTuple):
    """What is not listed is closed. A `*` stands for any characters, a slash included."""

    description: str
    example: str
    form: str = r"[A-Za-z0-9_.*/-]+"  # of one entry
    choices: tuple[str, ...] = ()  # if given, there are no others
    ignores_case: bool = False

    def parse(self, value: object) -> tuple[str, ...]:
        entries = value if isinstance(value, list | tuple) else [value]
        if not all(isinstance(entry, str) for entry in entries):
            raise ValueError(f"it takes a list of names; write one, as in [{self.example}]")
        return tuple(dict.fromkeys(self._entry(str(entry).strip()) for entry in entries))

    def lists(self, entries: tuple[str, ...], name: str) -> bool:
        """A name that no entry could spell is not listed, since a server may read it as another."""
        if len(name) > _MAX_NAME_LENGTH or not re.fullmatch(self.form, name):
            return False
        return any(_matches(x, name.lower() if self.ignores_case else name) for x in entries)

    def schema(self) -> dict[str, Any]:
        entry = {"enum": list(self.choices)} if self.choices else {"type": "string"}
        return {"anyOf": [entry, {"type": "array", "items": entry}]}

    def _entry(self, text: str) -> str:
        text = text.lower() if self.ignores_case else text
        if self.choices and text not in self.choices:
            raise ValueError(f"{quoted(text)} is unknown; {did_you_mean(text, self.choices)}")
        if len(text) > _MAX_NAME_LENGTH or not re.fullmatch(self.form, text):
            raise ValueError(f"{quoted(text)} is not valid; write one such as {self.example}")
        return text


class Age(NamedTuple):
    """Of several rules, the longest holds, so no further rule lifts it."""

    description: str

    def parse(self, value: object) -> str:
        if not isinstance(value, str) or not re.fullmatch(_AGE, value.strip()):
            raise ValueError("write a number and one of s, m, h, d and w, as in 3d")
        return value.strip()

    def schema(self) -> dict[str, Any]:
        return {"type": "string", "pattern": f"^{_AGE}$"}


Key = Names | Age
Terms = tuple[tuple[str, str | tuple[str, ...]], ...]


def parse_terms(service: str, keys: Mapping[str, Key], given: Mapping[str, object]) -> Terms:
    """In the order of `keys`. Raises ValueError with the cause and the fix."""
    for name in given:
        if name not in keys:
            fix = did_you_mean(str(name), keys) if keys else "remove it"
            raise ValueError(f"the service {service} has no key {quoted(str(name))}; {fix}")
    terms = []
    for name in filter(given.__contains__, keys):
        try:
            terms.append((name, keys[name].parse(given[name])))
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    return tuple(term for term in terms if term[1])


def seconds_in(age: str) -> int:
    return int(age[:-1]) * _SECONDS[age[-1]]


def _matches(pattern: str, name: str) -> bool:
    """With no backtracking, since the jail chooses the name."""
    if "*" not in pattern:
        return pattern == name
    first, *middle, last = pattern.split("*")
    at, end = len(first), len(name) - len(last)
    if at > end or not (name.startswith(first) and name.endswith(last)):
        return False
    for part in middle:
        if (found := name.find(part, at, end)) < 0:
            return False
        at = found + len(part)
    return True
