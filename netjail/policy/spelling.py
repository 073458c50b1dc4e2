"""How a policy file spells a rule, and an amount of data."""

import json
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from netjail.policy.rules import Rule

_UNITS = {
    **{f"{letter}B": 1000**power for power, letter in enumerate("KMGT", 1)},
    **{f"{letter}iB": 1024**power for power, letter in enumerate("KMGT", 1)},
    "B": 1,
}
_BYTES_IN = {"": 1} | {unit.lower(): size for unit, size in _UNITS.items()}
_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,9})?)\s*([a-z]*)")


def parse_size(value: object) -> int:
    match = _SIZE.fullmatch(str(value).strip().lower())
    if match and match[2] in ("k", "m", "g", "t"):
        number, letter = match[1], match[2].upper()
        raise ValueError(
            f"tools read {letter} in different ways; write {number}{letter}B or {number}{letter}iB"
        )
    if not match or match[2] not in _BYTES_IN:
        raise ValueError("write a size, such as 10MB, 1.5GiB or a number of bytes")
    if (size := int(Decimal(match[1]) * _BYTES_IN[match[2]])) < 1:
        raise ValueError("nothing could be sent; write a larger size, or use deny")
    return size


def spelt_size(size: int) -> str:
    """In the largest unit that gives it exactly."""
    unit = max((unit for unit in _UNITS if size % _UNITS[unit] == 0), key=_UNITS.__getitem__)
    return f"{size // _UNITS[unit]}{unit}"


def written(rule: Rule) -> str | dict[str, Any]:
    """The rule as a policy file holds it."""
    extras = {name: getattr(rule, name) for name in ("private", "methods", "paths", "inspect")}
    given = {name: value for name, value in extras.items() if value}
    if rule.service:
        given["service"] = rule.service
        given |= {key: x if isinstance(x, str) else list(x) for key, x in rule.terms}
    if rule.max_upload:
        given["max_upload"] = spelt_size(rule.max_upload)
    return {"host": rule.destination, **given} if given else rule.destination


def rule_as_yaml(rule: Rule) -> str:
    return as_yaml(written(rule))


def rule_as_hint(rule: Rule) -> str:
    """As `--allow` and `netjail allow` take it."""
    entry = written(rule)
    return entry if isinstance(entry, str) else as_yaml(entry)


def as_yaml(entry: str | bool | Sequence[str] | Mapping[str, Any]) -> str:
    """On one line."""
    if isinstance(entry, str):
        is_word = re.fullmatch(r"[a-z0-9][a-z0-9_.:/-]*[a-z0-9]|[A-Z]+|[0-9]+[KMGT]?i?B", entry)
        return entry if is_word and entry.lower() != "null" else json.dumps(entry)
    if isinstance(entry, Mapping):
        return "{" + ", ".join(f"{key}: {as_yaml(value)}" for key, value in entry.items()) + "}"
    if isinstance(entry, bool):
        return json.dumps(entry)
    return "[" + ", ".join(map(as_yaml, entry)) + "]"
