"""How each kind of value in a policy is read and written, and the parts that have keys."""

import os
import re
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    GetPydanticSchema,
    PlainSerializer,
    PlainValidator,
    SerializerFunctionWrapHandler,
    TypeAdapter,
    model_serializer,
    model_validator,
)

from netjail.config.document import MAX_PATHS, TOO_MANY_PATHS, parse_document
from netjail.config.presets import check_preset
from netjail.policy.addresses import Network, parse_fake_ip_range
from netjail.policy.paths import parse_pattern
from netjail.policy.patterns import ANY_NAME
from netjail.policy.plan import MIN_SECRET_LENGTH, OptionalPath, Publication, parse_publication
from netjail.policy.proxy import Proxy, parse_proxy
from netjail.policy.rules import (
    ANY_PROTOCOL,
    UDP,
    Rule,
    check_allowable,
    names_ports,
    parse_port_range,
    parse_rule,
)
from netjail.policy.spelling import parse_size, spelt_size, written

_MAX_PATH_LENGTH = 4096
_MAX_PLACEHOLDER_LENGTH = 4096


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, hide_input_in_errors=True
    )
    keeps_nulls: ClassVar[bool] = False

    @model_validator(mode="before")
    @classmethod
    def _null_means_absent(cls, data: Any) -> Any:
        if cls.keeps_nulls or not isinstance(data, dict):
            return data
        return {k: v for k, v in data.items() if v is not None or k not in cls.model_fields}


def _word(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def path_as_text(value: Any) -> Any:
    return os.fsdecode(value) if isinstance(value, os.PathLike) else value


def _version(value: Any) -> int:
    if str(value).strip() != "1":
        raise ValueError("this netjail reads version 1 only; upgrade netjail, or write version: 1")
    return 1


def _ports(value: Any) -> tuple[range, ...]:
    return tuple(parse_port_range(str(entry)) for entry in listed(value))


def listed(value: Any) -> list[Any]:
    if value is None or value == [] or value == ():  # which could mean "none" as well as "any"
        raise ValueError("the list is empty; fill it in, or remove the key")
    return list(value) if isinstance(value, list | tuple) else [value]


def _method(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z_-]*", text.strip()):
        raise ValueError("a method is one word, such as GET; list several as [GET, HEAD]")
    return text.strip().upper()


_Ports = int | str | list[int | str]
Flag = Annotated[bool, BeforeValidator(_word)]
Method = Annotated[str, AfterValidator(_method)]
PathPattern = Annotated[str, AfterValidator(parse_pattern)]
# A key that is given must have a size: an empty one must not quietly mean no limit.
Size = Annotated[
    int | None,
    PlainValidator(parse_size, json_schema_input_type=int | str),
    PlainSerializer(spelt_size, when_used="unless-none"),
]


def _add_services(schema: dict[str, Any]) -> None:
    from netjail.policy.services import add_to_schema  # no other use pays for the import

    add_to_schema(schema)


class LongRule(Section):
    model_config = ConfigDict(json_schema_extra=_add_services)
    keeps_nulls: ClassVar[bool] = True  # a bare `methods:` must not quietly mean every method

    host: str
    ports: Annotated[tuple[range, ...], PlainValidator(_ports, json_schema_input_type=_Ports)] = ()
    private: Flag = False
    methods: Annotated[tuple[Method, ...], BeforeValidator(listed)] = ()
    paths: Annotated[tuple[PathPattern, ...], BeforeValidator(listed)] = ()
    inspect: Flag = False
    max_upload: Size = Field(None, description="All that may be sent under this rule, as 10MB.")

    def as_rule(self) -> Rule:
        rule = parse_rule(self.host)
        if self.ports and names_ports(self.host):
            raise ValueError("ports are given both in host and in ports; keep one")
        if self.paths and rule.paths:
            raise ValueError("paths are given both in host and in paths; keep one")
        return rule._replace(
            ports=self.ports or rule.ports,
            private=self.private,
            methods=self.methods,
            paths=self.paths or rule.paths,
            inspect=self.inspect,
            max_upload=self.max_upload,
        )


def _rule(entry: Any) -> Rule:
    if isinstance(entry, Rule):
        return entry
    if isinstance(entry, str) and entry.lstrip().startswith("{"):  # the long form, as a flag
        return _rule(parse_document(entry, "rule").data)
    if isinstance(entry, str):
        return parse_rule(entry)
    if isinstance(entry, list):
        raise ValueError('YAML read this entry as a list; quote it, as in "[fd12::7]"')
    if not isinstance(entry, dict):
        raise ValueError("a rule is one word, such as api.example.com")
    if len(entry) == 1 and re.search(r"[.:]|^localhost$", str(*entry)):
        raise ValueError("YAML read this entry as a key; put no space or line end after its colon")
    if "service" in entry:
        return _service_rule(dict(entry))
    return LongRule.model_validate(entry).as_rule()


def _service_rule(entry: dict[str, Any]) -> Rule:
    """The keys that no other rule has are the service's."""
    from netjail.policy.services import with_service  # no other policy pays for the import

    common = {key: entry.pop(key) for key in LongRule.model_fields if key in entry}
    return with_service(LongRule.model_validate(common).as_rule(), entry.pop("service"), entry)


def _rule_schema(_core_schema: object, handler: GetJsonSchemaHandler) -> dict[str, Any]:
    """pydantic 2.9 loses a model that is named in `json_schema_input_type`."""
    return handler(TypeAdapter(str | LongRule).core_schema)


def _check_inspectable(rule: Rule) -> Rule:
    if rule.service and rule.networks:
        raise ValueError("a service needs a host name; name one")
    if rule.is_inspected and rule.networks:
        raise ValueError("methods, paths and inspect need a host name; name one, or remove them")
    if rule.is_inspected and rule.scheme in (ANY_PROTOCOL, UDP):
        raise ValueError(f"{rule.scheme}:// has no methods or paths to inspect; write https://")
    return rule


def _check_has_no_budget(rule: Rule) -> Rule:
    if rule.max_upload:
        raise ValueError("max_upload means nothing here; put it on a rule in allow")
    return rule


def _check_secret_host(rule: Rule) -> Rule:
    if (
        rule.networks
        or rule.host == ANY_NAME
        or rule.scheme not in (None, "https")
        or rule.is_inspected
    ):
        raise ValueError("a secret goes to named hosts over TLS; write one as api.example.com")
    return check_allowable(_check_has_no_budget(rule))


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("the key is the name of a variable, with no $")
    return name


def _check_deniable(rule: Rule) -> Rule:
    if rule.service:
        raise ValueError("a service lists what is allowed; put this rule in allow")
    if rule.private or rule.inspect:
        raise ValueError('"private" and "inspect" mean nothing here; remove them')
    return _check_has_no_budget(rule)


def _socket_path(text: str) -> str:
    if not text.strip().startswith(("/", "~", "$")) or not text.strip().isprintable():
        raise ValueError("a socket's path starts with /, ~ or a $VARIABLE, and is one plain line")
    return text.strip()


Version = Annotated[Literal[1], BeforeValidator(_version)]
Mode = Annotated[Literal["enforce", "audit", "ask"], BeforeValidator(_word)]
PresetName = Annotated[str, BeforeValidator(_word), AfterValidator(check_preset)]
_AnyRule = Annotated[
    Rule,
    PlainValidator(_rule),
    GetPydanticSchema(get_pydantic_json_schema=_rule_schema),
    AfterValidator(_check_inspectable),
    PlainSerializer(written),
]
AllowRule = Annotated[_AnyRule, AfterValidator(check_allowable)]
DenyRule = Annotated[_AnyRule, AfterValidator(_check_deniable)]
PathText = Annotated[str, BeforeValidator(path_as_text)]
SocketPath = Annotated[PathText, AfterValidator(_socket_path)]
PublishedPort = Annotated[
    Publication,
    PlainValidator(parse_publication, json_schema_input_type=int | str),
    PlainSerializer(str),
]
FakeIpRange = Annotated[
    Network, PlainValidator(parse_fake_ip_range, json_schema_input_type=str), PlainSerializer(str)
]
ProxyUrl = Annotated[
    Proxy | Literal["none"],
    PlainValidator(parse_proxy, json_schema_input_type=str),
    PlainSerializer(str),
]
VariableName = Annotated[str, AfterValidator(_variable_name)]
SecretHost = Annotated[_AnyRule, AfterValidator(_check_secret_host)]


def _file_path(value: Any, takes_wildcards: bool = False) -> str:
    value = path_as_text(value)
    if value is None:
        raise ValueError('an entry is empty; for the home folder, quote the tilde: "~"')
    if not isinstance(value, str):
        raise ValueError("an entry is one path; quote it if it holds a colon or a bracket")
    path = value.strip()
    if not path or not path.isprintable() or len(path) > _MAX_PATH_LENGTH:
        raise ValueError(f"a path is one plain line of up to {_MAX_PATH_LENGTH:,} characters")
    if re.search(r"\{[^{}]*,[^{}]*\}", path):
        raise ValueError("a path cannot hold a wildcard with braces; list each choice")
    if re.search(r"[*?]", path) and not takes_wildcards:
        raise ValueError("only hide takes a wildcard; list each file, or their folder")
    if re.search(r"[*?].*(/\.\.?(/|$)|\$)", path):
        raise ValueError("after a wildcard, a path cannot hold ., .. or a $; take that out")
    return path


def _file_or_folder(value: Any, takes_wildcards: bool = False) -> str:
    """`folder/**` is how other tools say all that is in it."""
    value = path_as_text(value)
    text = re.sub(r"/\*\*\s*\Z", "/", value) if isinstance(value, str) else value
    return _file_path(text, takes_wildcards)


class LongPath(Section):
    path: PathText
    optional: Flag = Field(False, description="If the path is missing, the entry does not count.")


def _entry(value: Any, takes_wildcards: bool = False) -> str:
    is_optional = isinstance(value, OptionalPath)
    if isinstance(value, dict) and value.keys() & LongPath.model_fields.keys():
        long = LongPath.model_validate(value)
        value, is_optional = long.path, long.optional
    path = _file_or_folder(value, takes_wildcards)
    return OptionalPath(path) if is_optional else path


def _written_entry(path: str) -> Any:
    return {"path": str(path), "optional": True} if isinstance(path, OptionalPath) else path


def _entry_schema(_core_schema: object, handler: GetJsonSchemaHandler) -> dict[str, Any]:
    return handler(TypeAdapter(str | LongPath).core_schema)


def _placeholder(text: str) -> str:
    if not re.fullmatch(rf"[!-~]{{{MIN_SECRET_LENGTH},{_MAX_PLACEHOLDER_LENGTH}}}", text.strip()):
        raise ValueError(
            f"write {MIN_SECRET_LENGTH} to {_MAX_PLACEHOLDER_LENGTH:,} printable ASCII characters, "
            "with no space"
        )
    return text.strip()


def _one_or_more(value: Any) -> Any:
    return [value] if isinstance(value, str | os.PathLike | dict) else value


FilePath = Annotated[str, BeforeValidator(lambda x: _file_path(x))]
FilePaths = Annotated[tuple[FilePath, ...], BeforeValidator(_one_or_more)]
_Folder = Annotated[str, BeforeValidator(lambda x: _file_or_folder(x))]
_ENTRY = GetPydanticSchema(get_pydantic_json_schema=_entry_schema), PlainSerializer(_written_entry)
_Entry = Annotated[str, PlainValidator(lambda x: _entry(x)), *_ENTRY]
_Pattern = Annotated[str, PlainValidator(lambda x: _entry(x, takes_wildcards=True)), *_ENTRY]
_Entries = Annotated[tuple[_Entry, ...], BeforeValidator(_one_or_more)]


class Files(Section):
    write: _Entries | None = Field(None, description="If given, all else is read-only.")
    read_only: _Entries = Field((), description="What the command cannot change.")
    hide: Annotated[tuple[_Pattern, ...], BeforeValidator(_one_or_more)] = Field(
        (), description="What the command sees as empty."
    )
    draft: Annotated[tuple[_Folder, ...], BeforeValidator(_one_or_more)] = Field(
        (), description="Folders whose changes wait for netjail apply. All else is read-only."
    )
    home: Annotated[Literal["kept", "temporary"], BeforeValidator(_word)] | None = Field(
        None, description="A home folder of the jail's own, in place of yours."
    )
    copy_in: FilePaths = Field((), description="Files of your home to copy into the jail's.")

    @model_validator(mode="before")
    @classmethod
    def _is_short_enough(cls, data: Any) -> Any:
        lists = data.values() if isinstance(data, dict) else ()
        if sum(len(each) for each in lists if isinstance(each, list | tuple | set)) > MAX_PATHS:
            raise ValueError(TOO_MANY_PATHS)
        return data

    @model_validator(mode="wrap")
    @classmethod
    def _write_is_not_bare(cls, data: Any, validate: Any) -> Any:
        if isinstance(data, dict) and data.get("write", ()) is None:
            raise ValueError(
                "write has no value; list paths, use [] to leave nothing writable, "
                "or remove the key to leave everything writable"
            )
        return validate(data)

    @model_serializer(mode="wrap")
    def _without_unused_keys(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return _without_defaults(self, dump(self), tuple(Files.model_fields))


def _variable_pattern(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_*?.-]{1,256}", text.strip()):
        raise ValueError('write the name of a variable, with no $, or a pattern such as "AWS_*"')
    return text.strip()


def _variable_value(value: Any) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise ValueError('a variable is set to a text; put it in quotes, and write "" for none')
    return value


_VariablePatterns = Annotated[
    tuple[Annotated[str, AfterValidator(_variable_pattern)], ...], BeforeValidator(_one_or_more)
]


class Env(Section):
    keep: _VariablePatterns | None = Field(None, description="If given, most others are dropped.")
    drop: _VariablePatterns = Field((), description="Beats keep.")
    set: dict[VariableName, Annotated[str, BeforeValidator(_variable_value)]] = {}

    @model_validator(mode="wrap")
    @classmethod
    def _keep_is_not_bare(cls, data: Any, validate: Any) -> Any:
        if isinstance(data, dict) and data.get("keep", ()) is None:
            raise ValueError(
                "keep has no value; list names, use [] to keep only the basic ones, "
                "or remove the key to keep all"
            )
        return validate(data)

    @model_serializer(mode="wrap")
    def _without_unused_keys(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return _without_defaults(self, dump(self), tuple(Env.model_fields))


class Secret(Section):
    hosts: Annotated[tuple[SecretHost, ...], BeforeValidator(listed)]
    require: Flag = False
    from_file: FilePath | None = Field(None, description="Read it here, not from the variable.")
    also_in: FilePaths = Field((), description="Files that the jail sees with the placeholder.")
    placeholder: Annotated[str, AfterValidator(_placeholder)] | None = Field(
        None, description="What the jail sees. By default it is made from the name."
    )
    optional: Flag = Field(False, description="If it is not set, the jail goes without.")
    allow_if_unset: tuple[AllowRule, ...] = Field((), description="As the hosts of a login.")

    @model_validator(mode="after")
    def _can_be_unset(self) -> "Secret":
        if self.allow_if_unset and not self.optional:
            raise ValueError("allow_if_unset needs optional: true; add that, or remove the rules")
        return self

    @model_serializer(mode="wrap")
    def _without_unused_keys(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        later = ("from_file", "also_in", "placeholder", "optional", "allow_if_unset")
        return _without_defaults(self, dump(self), later)


class Limits(Section):
    connections: int = Field(8192, ge=1, le=100_000, description="Connections open at once.")
    names: int = Field(10_000, ge=1, le=1_000_000, description="Names that wildcards may admit.")
    upload: Size = Field(None, description="All that the jail may send, as 1GB.")
    ask_seconds: int = Field(30, ge=1, le=3600, description="How long a question stays open.")

    @model_validator(mode="wrap")
    @classmethod
    def _upload_is_not_bare(cls, data: Any, validate: Any) -> Any:
        if isinstance(data, dict) and data.get("upload", "") is None:
            raise ValueError("upload has no value; write a size, or remove the key for no limit")
        return validate(data)

    @model_serializer(mode="wrap")
    def _without_unused_keys(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return _without_defaults(self, dump(self), ("upload", "ask_seconds"))


def _without_defaults(
    section: Section, dumped: dict[str, Any], keys: tuple[str, ...]
) -> dict[str, Any]:
    fields = type(section).model_fields
    unused = {key for key in keys if getattr(section, key) == fields[key].default}
    return {key: value for key, value in dumped.items() if key not in unused}
