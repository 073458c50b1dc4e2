"""Walks an SDK's request types, and makes the smallest request that reaches each field."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from enum import Enum
from functools import cache
from os import PathLike
from types import GenericAlias, NoneType, UnionType
from typing import IO, Annotated, Any, Literal, NamedTuple, Optional, get_args, get_origin

from google.genai import types as genai
from pydantic import BaseModel
from typing_extensions import get_type_hints, is_typeddict

HOLE = object()
_HOLD_NO_URL = int, float, bytes, datetime, Enum, NoneType, PathLike, IO  # the last go as Base64
_NEVER_SENT = type, GenericAlias, UnionType, type(Optional[int])  # noqa: UP045


class Place(NamedTuple):
    path: tuple[str, ...]  # the keys that lead here
    owner: str  # the type of the object that holds it, or else the key of that object
    kind: str  # "string", "anything" or "object"
    template: Any

    @property
    def name(self) -> str:
        return f"{self.owner}.{self.path[-1]}"

    def holding(self, value) -> Any:
        def filled(part):
            if isinstance(part, dict):
                return {key: filled(item) for key, item in part.items()}
            if isinstance(part, list):
                return [filled(item) for item in part]
            return value if part is HOLE else part

        return filled(self.template)


@cache
def fields_of(annotation) -> dict[str, Any]:
    if issubclass(annotation, BaseModel):
        return {x.alias or name: x.annotation for name, x in annotation.model_fields.items()}
    return get_type_hints(annotation)


def places(annotation, wrap=lambda x: x, path=(), owner="", above=()) -> Iterator[Place]:
    """An object's place has its type as the owner. A type that holds itself is entered once."""
    annotation = getattr(annotation, "__value__", annotation)  # of an alias
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        yield from places(arguments[0], wrap, path, owner, above)
    elif annotation is list and path[-1] == "tools":  # Google's SDK checks the items by hand
        yield from places(list[genai.Tool], wrap, path, owner, above)
    elif annotation is genai.Schema:  # which holds itself in too many ways to walk
        yield Place(path, owner, "anything", wrap(HOLE))
    elif annotation is str:
        yield Place(path, owner, "string", wrap(HOLE))
    elif annotation in (object, Any, dict):
        yield Place(path, owner, "anything", wrap(HOLE))
    elif origin in (dict, Mapping):
        yield from places(arguments[1], lambda x: wrap({"key": x}), path, owner, above)
    elif origin in (list, Iterable, Sequence) or "SequenceNotStr" in str(origin):
        yield from places(arguments[0], lambda x: wrap([x]), path, owner, above)
    elif origin not in (None, Literal):
        for argument in arguments:
            yield from places(argument, wrap, path, owner, above)
    elif not _is_object(annotation):
        is_closed = origin is Literal or issubclass(annotation, _HOLD_NO_URL)
        assert is_closed or annotation in _NEVER_SENT, f"cannot walk {annotation} at {path}"
    elif (annotation, path[-1:]) not in above:
        yield from _in_object(annotation, wrap, path, (*above, (annotation, path[-1:])))


def _is_object(annotation) -> bool:
    is_model = isinstance(annotation, type) and issubclass(annotation, BaseModel)
    return is_model or is_typeddict(annotation)


def _in_object(annotation, wrap, path, above) -> Iterator[Place]:
    fields = fields_of(annotation)
    for kind in _literals(fields.get("type")) or [None]:
        base = {"type": kind} if kind else {}
        owner = kind or (path[-1] if path else "")
        yield Place(path, owner, "object", wrap(base))
        for key, inner in fields.items():
            if key != "type" or not kind:
                yield from places(
                    inner, lambda x, k=key, b=base: wrap(b | {k: x}), (*path, key), owner, above
                )


def _literals(annotation) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [x for argument in get_args(annotation) for x in _literals(argument)]
