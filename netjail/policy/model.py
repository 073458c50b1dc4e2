"""The policy as pydantic models."""

import hashlib
import os
import re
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
from netjail.policy.proxy import Proxy, parse_proxy
from netjail.policy.publication import Publication, check_publications, parse_publication
from netjail.policy.rules import Rule, check_allowable, parse_port_range, parse_rule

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


def _ports(value: Any) -> tuple[range, ...]:
    entries = value if isinstance(value, list | tuple) else [value]
    if not entries:
        raise ValueError("the list is empty; name a port, or remove the key")
    return tuple(parse_port_range(str(entry)) for entry in entries)


Flag = Annotated[bool, BeforeValidator(_word)]


class LongRule(_Section):
    host: str
    ports: Annotated[tuple[range, ...], PlainValidator(_ports)] = ()
    private: Flag = False

    def as_rule(self) -> Rule:
        rule = parse_rule(self.host)
        if self.ports and rule.ports and re.search(r":[\d,-]+/?$", self.host.strip()):
            raise ValueError("ports are given both in host and in ports; keep one")
        return rule._replace(ports=self.ports or rule.ports, private=self.private)


def _rule(entry: Any) -> Rule:
    if isinstance(entry, Rule):
        return entry
    if isinstance(entry, str):
        return parse_rule(entry)
    if isinstance(entry, list):
        raise ValueError('YAML read this entry as a list; quote it, as in "[fd12::7]"')
    if not isinstance(entry, dict):
        raise ValueError("a rule is one word, such as api.example.com")
    if len(entry) == 1 and re.search(r"[.:]|^localhost$", str(*entry)):
        raise ValueError("YAML read this entry as a key; put no space or line end after its colon")
    return LongRule.model_validate(entry).as_rule()


def _written(rule: Rule) -> str | dict[str, Any]:
    return {"host": str(rule), "private": True} if rule.private else str(rule)


def _check_deniable(rule: Rule) -> Rule:
    if rule.private:
        raise ValueError('"private" means nothing here; remove it')
    return rule


def _socket_path(text: str) -> str:
    if not text.strip().startswith(("/", "~", "$")) or not text.strip().isprintable():
        raise ValueError("a socket's path starts with /, ~ or a $VARIABLE, and is one plain line")
    return text.strip()


_AnyRule = Annotated[Rule, PlainValidator(_rule), PlainSerializer(_written)]
AllowRule = Annotated[_AnyRule, AfterValidator(check_allowable)]
DenyRule = Annotated[_AnyRule, AfterValidator(_check_deniable)]
SocketPath = Annotated[str, AfterValidator(_socket_path)]
PublishedPort = Annotated[Publication, PlainValidator(parse_publication), PlainSerializer(str)]
ProxyUrl = Annotated[Proxy | Literal["none"], PlainValidator(parse_proxy), PlainSerializer(str)]


class Limits(_Section):
    connections: int = Field(8192, ge=1, le=100_000, description="Connections open at once.")
    names: int = Field(10_000, ge=1, le=1_000_000, description="Names that wildcards may admit.")


class Policy(_Section):
    """What a jail may reach. With no rules, nothing."""

    version: Annotated[Literal[1], BeforeValidator(_version)] = 1
    mode: Annotated[Literal["enforce"], BeforeValidator(_word)] = "enforce"
    allow: tuple[AllowRule, ...] = ()
    deny: tuple[DenyRule, ...] = ()
    publish: tuple[PublishedPort, ...] = ()
    unix_sockets: tuple[SocketPath, ...] = ()
    nested_sandboxes: Flag = False
    proxy: ProxyUrl | None = None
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
        return policy._changed(located)

    def _changed(self, update: dict[str, Any]) -> Self:
        policy = self.model_copy(update=update)
        check_publications(policy.publish, policy.allow)
        return policy


_KNOWN_KEYS = {
    "": list(Policy.model_fields),
    "limits": list(Limits.model_fields),
    **{key: list(LongRule.model_fields) for key in RULE_LISTS},
}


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
    return policy._changed(update)


def source_files(policy: Policy) -> tuple[str, ...]:
    return policy._files


def rulebook_of(policy: Policy) -> Rulebook:
    return Rulebook(RuleIndex(policy.allow), RuleIndex(policy.deny))


def policy_hash(policy: Policy) -> str:
    """Of the whole effective policy, however it was spelt."""
    return "sha256:" + hashlib.sha256(policy.model_dump_json().encode()).hexdigest()
