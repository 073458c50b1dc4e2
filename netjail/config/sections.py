"""The parts of a policy that have keys of their own: `files`, a secret and `limits`."""

import os
import re
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from netjail.config.document import MAX_PATHS, TOO_MANY_PATHS
from netjail.config.fields import Flag, SecretHost, Section, Size, listed, path_as_text
from netjail.policy.placeholders import MIN_SECRET_LENGTH

_MAX_PATH_LENGTH = 4096
_MAX_PLACEHOLDER_LENGTH = 4096


def _file_path(value: Any) -> str:
    value = path_as_text(value)
    if value is None:
        raise ValueError('an entry is empty; for the home folder, quote the tilde: "~"')
    if not isinstance(value, str):
        raise ValueError("an entry is one path; quote it if it holds a colon or a bracket")
    path = value.strip()
    if not path or not path.isprintable() or len(path) > _MAX_PATH_LENGTH:
        raise ValueError(f"a path is one plain line of up to {_MAX_PATH_LENGTH:,} characters")
    if re.search(r"[*?]|\{[^{}]*,[^{}]*\}", path):
        raise ValueError("a path cannot hold a wildcard; list each file, or their folder")
    return path


def _file_or_folder(value: Any) -> str:
    """`folder/**` is how other tools say all that is in it."""
    value = path_as_text(value)
    return _file_path(re.sub(r"/\*\*\s*\Z", "/", value) if isinstance(value, str) else value)


def _placeholder(text: str) -> str:
    if not re.fullmatch(rf"[!-~]{{{MIN_SECRET_LENGTH},{_MAX_PLACEHOLDER_LENGTH}}}", text.strip()):
        raise ValueError(
            f"write {MIN_SECRET_LENGTH} to {_MAX_PLACEHOLDER_LENGTH:,} printable ASCII characters, "
            "with no space"
        )
    return text.strip()


def _one_or_more(value: Any) -> Any:
    return [value] if isinstance(value, str | os.PathLike) else value


FilePath = Annotated[str, BeforeValidator(_file_path)]
FilePaths = Annotated[tuple[FilePath, ...], BeforeValidator(_one_or_more)]
_Entries = Annotated[
    tuple[Annotated[str, BeforeValidator(_file_or_folder)], ...], BeforeValidator(_one_or_more)
]


class Files(Section):
    write: _Entries | None = Field(None, description="If given, all else is read-only.")
    read_only: _Entries = Field((), description="What the command cannot change.")
    hide: _Entries = Field((), description="What the command sees as empty.")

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
        return _without_defaults(self, dump(self), ("write", "read_only", "hide"))


class Secret(Section):
    hosts: Annotated[tuple[SecretHost, ...], BeforeValidator(listed)]
    require: Flag = False
    from_file: FilePath | None = Field(None, description="Read it here, not from the variable.")
    also_in: FilePaths = Field((), description="Files that the jail sees with the placeholder.")
    placeholder: Annotated[str, AfterValidator(_placeholder)] | None = Field(
        None, description="What the jail sees. By default it is made from the name."
    )

    @model_serializer(mode="wrap")
    def _without_unused_keys(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return _without_defaults(self, dump(self), ("from_file", "also_in", "placeholder"))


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
