"""Turns pydantic's findings into messages with place, cause and fix."""

from collections.abc import Callable, Mapping

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from netjail.config.document import Path
from netjail.errors import PolicyError
from netjail.text import did_you_mean, printable, quoted

MAX_MISTAKES_SHOWN = 10


def policy_error(
    error: ValidationError, where: Callable[[Path], str], known_keys: Mapping[str, list[str]]
) -> PolicyError:
    mistakes = error.errors(include_url=False)
    lines = [
        f"{where(mistake['loc'])}: {_explain(mistake, known_keys)}"
        for mistake in mistakes[:MAX_MISTAKES_SHOWN]
    ]
    if len(mistakes) > len(lines):
        lines.append(f"and {len(mistakes) - len(lines):,} more mistakes")
    return PolicyError("\n".join(lines))


def _explain(mistake: ErrorDetails, known_keys: Mapping[str, list[str]]) -> str:
    path, value = mistake["loc"], mistake["input"]
    key = next((printable(part) for part in reversed(path) if isinstance(part, str)), "a policy")
    match mistake["type"]:
        case "extra_forbidden":
            choices = known_keys[str(path[0]) if len(path) > 1 else ""]
            return f"unknown key {quoted(str(path[-1]))}; {did_you_mean(key, choices)}"
        case "tuple_type":
            return f'{key} must be a list; start each entry on its own line with "- "'
        case "model_type" | "dict_type":
            return f'{key} must be made of "key: value" lines, such as "allow: [api.example.com]"'
        case "missing":
            return f'the key "{key}" is missing; add it'
    cause = printable(mistake["msg"].removeprefix("Value error, ").replace("Input should", "must"))
    # A password typed into a URL must not come back in a CI log.
    is_shown = isinstance(value, str) and path[0] != "secrets"
    shown = f" {quoted(value.rpartition('@')[2])}" if is_shown else ""
    return f"{key}{shown}: {cause}"
