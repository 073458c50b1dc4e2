"""How each kind of value in a policy is read and written."""

import re
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    model_validator,
)

from netjail.policy.presets import check_preset
from netjail.policy.proxy import Proxy, parse_proxy
from netjail.policy.publication import Publication, parse_publication
from netjail.policy.rules import Rule, check_allowable, parse_port_range, parse_rule


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, hide_input_in_errors=True
    )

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


_Ports = int | str | list[int | str]
Flag = Annotated[bool, BeforeValidator(_word)]


class LongRule(Section):
    host: str
    ports: Annotated[tuple[range, ...], PlainValidator(_ports, json_schema_input_type=_Ports)] = ()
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


Version = Annotated[Literal[1], BeforeValidator(_version)]
Mode = Annotated[Literal["enforce", "audit"], BeforeValidator(_word)]
PresetName = Annotated[str, BeforeValidator(_word), AfterValidator(check_preset)]
_AnyRule = Annotated[
    Rule, PlainValidator(_rule, json_schema_input_type=str | LongRule), PlainSerializer(_written)
]
AllowRule = Annotated[_AnyRule, AfterValidator(check_allowable)]
DenyRule = Annotated[_AnyRule, AfterValidator(_check_deniable)]
SocketPath = Annotated[str, AfterValidator(_socket_path)]
PublishedPort = Annotated[
    Publication,
    PlainValidator(parse_publication, json_schema_input_type=int | str),
    PlainSerializer(str),
]
ProxyUrl = Annotated[
    Proxy | Literal["none"],
    PlainValidator(parse_proxy, json_schema_input_type=str),
    PlainSerializer(str),
]
