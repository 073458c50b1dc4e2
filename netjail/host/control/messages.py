"""What the CLI and a running supervisor say to each other: one JSON object a line."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypedDict

from netjail.policy.rules import Rule, parse_rule


class RuleMessage(NamedTuple):
    destination: str
    private: bool
    methods: Sequence[str]
    paths: Sequence[str]
    inspect: bool
    max_upload: int | None = None

    @classmethod
    def of(cls, rule: Rule) -> "RuleMessage":
        return cls(
            rule.destination, rule.private, rule.methods, rule.paths, rule.inspect, rule.max_upload
        )

    def as_rule(self, origin: str) -> Rule:
        return parse_rule(self.destination)._replace(
            private=self.private,
            methods=tuple(self.methods),
            paths=tuple(self.paths),
            inspect=self.inspect,
            max_upload=self.max_upload,
            origin=origin,
        )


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
