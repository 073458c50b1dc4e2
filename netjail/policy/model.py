"""The policy as pydantic models."""

import hashlib
import os
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    PrivateAttr,
    ValidationError,
    model_validator,
)

from netjail.policy.decision import Rulebook
from netjail.policy.document import Document, parse_document
from netjail.policy.files import read_policy_file
from netjail.policy.index import RuleIndex
from netjail.policy.mistakes import policy_error
from netjail.policy.rules import Rule, check_allowable, parse_rule

RULE_LISTS = ("allow", "deny")


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _null_means_absent(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {k: v for k, v in data.items() if v is not None or k not in cls.model_fields}


def _word(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _version(value: Any) -> int:
    if str(value).strip() != "1":
        raise ValueError("this netjail reads version 1 only; upgrade netjail, or write version: 1")
    return 1


def _rule(entry: Any) -> Rule:
    if isinstance(entry, Rule):
        return entry
    if isinstance(entry, str):
        return parse_rule(entry)
    if isinstance(entry, list):
        raise ValueError('YAML read this entry as a list; quote it, as in "[fd12::7]"')
    raise ValueError("a rule is one word, such as api.example.com")


def _socket_path(text: str) -> str:
    if not text.strip().startswith(("/", "~", "$")) or not text.strip().isprintable():
        raise ValueError("a socket's path starts with /, ~ or a $VARIABLE, and is one plain line")
    return text.strip()


AnyRule = Annotated[Rule, PlainValidator(_rule), PlainSerializer(str)]
Flag = Annotated[bool, BeforeValidator(_word)]
SocketPath = Annotated[str, AfterValidator(_socket_path)]
AllowRule = Annotated[AnyRule, AfterValidator(check_allowable)]


class Limits(_Section):
    connections: int = Field(8192, ge=1, le=100_000, description="Connections open at once.")


class Policy(_Section):
    """What a jail may reach. With no rules, nothing."""

    version: Annotated[Literal[1], BeforeValidator(_version)] = 1
    mode: Annotated[Literal["enforce"], BeforeValidator(_word)] = "enforce"
    allow: tuple[AllowRule, ...] = ()
    deny: tuple[AnyRule, ...] = ()
    unix_sockets: tuple[SocketPath, ...] = ()
    nested_sandboxes: Flag = False
    limits: Limits = Limits.model_construct()

    _files: tuple[str, ...] = PrivateAttr(())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a YAML policy. Raises PolicyError with file, line, cause and fix."""
        name = os.fspath(path)
        policy = cls._from_document(parse_document(read_policy_file(name), name))
        policy._files = (os.path.abspath(name),)
        return policy

    @classmethod
    def _from_document(cls, document: Document) -> Self:
        try:
            policy = cls.model_validate({} if document.data is None else document.data)
        except ValidationError as error:
            raise policy_error(error, document.where, _KNOWN_KEYS) from None
        located = {
            key: tuple(
                rule._replace(origin=document.where((key, index)))
                for index, rule in enumerate(getattr(policy, key))
            )
            for key in RULE_LISTS
        }
        return policy.model_copy(update=located)


_KNOWN_KEYS = {"": list(Policy.model_fields), "limits": list(Limits.model_fields)}


def with_flags(policy: Policy, **flags: Any) -> Policy:
    """The policy with the command line's lists joined to its own, and its settings on top."""
    given = {key: value for key, value in flags.items() if value}
    try:
        extra = Policy.model_validate(given)
    except ValidationError as error:
        raise policy_error(error, lambda path: f"--{path[0]}", _KNOWN_KEYS) from None
    update = {}
    for key in given:
        value = getattr(extra, key)
        if key in RULE_LISTS:
            value = tuple(rule._replace(origin=f"--{key}") for rule in value)
        update[key] = getattr(policy, key) + value if isinstance(value, tuple) else value
    return policy.model_copy(update=update)


def source_files(policy: Policy) -> tuple[str, ...]:
    return policy._files


def rulebook_of(policy: Policy) -> Rulebook:
    return Rulebook(RuleIndex(policy.allow), RuleIndex(policy.deny))


def policy_hash(policy: Policy) -> str:
    """Of the whole effective policy, however it was spelt."""
    return "sha256:" + hashlib.sha256(policy.model_dump_json().encode()).hexdigest()
