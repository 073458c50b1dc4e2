"""What a command line says about its policy."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

BUILTIN = "builtin:"  # starts the name of a policy that comes with netjail


class PolicyChoice(NamedTuple):
    policy: tuple[str, ...] = ()
    preset: Sequence[str] = ()
    allow: Sequence[str] = ()
    mode: str | None = None
    publish: Sequence[str] = ()
    fake_ip_range: Sequence[str] = ()
    nested_sandboxes: bool = False
    write: Sequence[str] = ()
    read_only: Sequence[str] = ()
    hide: Sequence[str] = ()
    draft: Sequence[str] = ()
    is_live: bool = False  # the policies' drafts are left out
    ceiling: str | None = None

    @classmethod
    def from_options(cls, given: Mapping[str, Any]) -> "PolicyChoice":
        return cls(**{name: given[name] for name in cls._fields if name in given})
