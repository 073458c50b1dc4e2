"""Writes a rule as a policy file holds it."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from netjail.policy.rules import Rule
from netjail.policy.sizes import spelt_size


def written(rule: Rule) -> str | dict[str, Any]:
    """The rule as a policy file holds it."""
    extras = {name: getattr(rule, name) for name in ("private", "methods", "paths", "inspect")}
    given = {name: value for name, value in extras.items() if value}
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
