"""What the CLI and a running supervisor say to each other: one JSON object a line."""

from typing import Any, Literal, TypedDict

from netjail.policy.rules import Rule, parse_rule

RuleMessage = dict[str, Any]

# Every other field travels under its own name, so a new one cannot be left behind.
_IN_DESTINATION = ("host", "networks", "ports", "scheme")
_NAMED = [name for name in Rule._fields if name not in (*_IN_DESTINATION, "origin")]


def as_message(rule: Rule) -> RuleMessage:
    return {"destination": rule.destination} | {name: getattr(rule, name) for name in _NAMED}


def as_rule(message: RuleMessage, origin: str) -> Rule:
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


class ChangeRules(TypedDict):
    action: Literal["allow", "deny"]
    rules: list[RuleMessage]
    is_saved: bool


class AnswerQuestion(TypedDict):
    """It fails unless that very question is still open."""

    action: Literal["answer"]
    question: int
    answer: Literal["once", "allow", "deny"]
    is_saved: bool


class Publish(TypedDict):
    action: Literal["publish"]
    port: str


class Watch(TypedDict):
    """Events follow the answer. A refusal has the rule that would lift it, as `suggestion`.

    While bytes move, `traffic` events give the totals so far. They are not in the log.
    """

    action: Literal["watch"]


class News(TypedDict):
    """What netjail has said since the status had this count as `said`."""

    action: Literal["news"]
    since: int


class Stop(TypedDict):
    """The answer comes when the jail has ended."""

    action: Literal["stop"]


ControlRequest = ChangeRules | AnswerQuestion | Publish | Watch | News | Stop
