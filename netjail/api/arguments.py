"""subprocess's arguments, as plain text."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

Word = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Command = Word | Sequence[Word]


def words_of(args: Command, shell: bool, executable: Word | None) -> list[str]:
    given = [args] if isinstance(args, str | bytes | os.PathLike) else list(args)
    words = list(map(os.fsdecode, [executable or "/bin/sh", "-c", *given] if shell else given))
    if not words or any("\0" in word for word in words):
        raise ValueError("args must name a program and hold no NUL")
    return words


def environment_of(env: Mapping[Any, Any]) -> dict[str, str]:
    environment = {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}
    if any(not name or "=" in name or "\0" in name + text for name, text in environment.items()):
        raise ValueError("env holds an illegal name or a NUL")
    return environment
