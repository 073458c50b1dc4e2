"""A rule on its way to a running jail. It is apart from `protocol`, which `exec` imports."""

from typing import Any

from netjail.policy.rules import Rule, parse_rule

# Every other field travels under its own name, so a new one cannot be left behind.
_IN_DESTINATION = ("host", "networks", "ports", "scheme")
_NAMED = [name for name in Rule._fields if name not in (*_IN_DESTINATION, "origin")]


def as_message(rule: Rule) -> dict[str, Any]:
    return {"destination": rule.destination} | {name: getattr(rule, name) for name in _NAMED}


def as_rule(message: dict[str, Any], origin: str) -> Rule:
    """A default in place of a field, or a field that is passed over, could widen the rule."""
    if differing := sorted(message.keys() ^ {"destination", *_NAMED}):
        raise ValueError(
            f"the jail's rules differ from yours in {', '.join(differing)}; "
            "use the netjail that started it"
        )
    fields = {name: _with_tuples(message[name]) for name in _NAMED}
    return parse_rule(message["destination"])._replace(**fields, origin=origin)


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
