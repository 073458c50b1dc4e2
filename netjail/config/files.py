"""Reads, locks and writes policy files."""

import fcntl
import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import TextIO

from netjail.errors import PolicyError
from netjail.linux.paths import Resolver
from netjail.text import printable

MAX_POLICY_CHARACTERS = 2 * 1024 * 1024
_LOCK_SECONDS = 5.0


def read_policy_file(path: str) -> str:
    name = printable(path)
    try:
        with open(Resolver().open(path, os.O_RDONLY, name), encoding="utf-8-sig") as file:
            text = file.read(MAX_POLICY_CHARACTERS + 1)
    except OSError as error:
        message = f"{name}: cannot read the policy ({error.strerror}); check the path"
        raise PolicyError(message) from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise PolicyError(f"{name}:{line}: the text is not UTF-8; save the file as UTF-8") from None
    if len(text) > MAX_POLICY_CHARACTERS:
        raise PolicyError(f"{name}: the policy is larger than the limit of 2 MiB; shorten it")
    if "\0" in text:
        raise PolicyError(f"{name}:1: the text holds NUL bytes, as UTF-16 does; save it as UTF-8")
    return text


def refuse_editing_ceiling(path: str, ceilings_files: Iterable[str]) -> None:
    """A policy may be a link to its ceiling, and what is saved to it would then widen that."""
    for each in ceilings_files:
        with suppress(OSError):
            if os.path.samefile(path, each):
                raise PolicyError(
                    f"cannot save to {printable(path)}: it is part of the ceiling; "
                    "give the jail a policy file of its own"
                )


def open_for_editing(path: str, resolver: Resolver, may_create: bool = False) -> TextIO:
    """Keeps the byte order mark and the line ends."""
    if (mode := resolver.find(path).mode) and not stat.S_ISREG(mode):
        raise PolicyError(f"cannot write {printable(path)}: it is not a regular file; name one")
    try:
        descriptor = resolver.open(path, os.O_RDWR | os.O_CREAT * may_create, printable(path))
    except OSError as error:
        raise PolicyError(
            f"cannot write {printable(path)}: {error.strerror}; check the path"
        ) from None
    return open(descriptor, "r+", encoding="utf-8", newline="")


def lock(file: TextIO) -> None:
    """Until the file is closed. The wait has a limit, because a jail can hold the lock too."""
    deadline = time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.02)
    raise PolicyError("another process keeps the policy locked; try again, or leave out --save")


def overwrite(file: TextIO, text: str) -> None:
    """The file grows first, so that a full disk leaves the old text whole."""
    descriptor, data = file.fileno(), text.encode()
    size = os.fstat(descriptor).st_size
    try:
        for at, end in (size, len(data)), (0, min(size, len(data))):
            while at < end:
                at += os.pwrite(descriptor, data[at:end], at)
        os.ftruncate(descriptor, len(data))
    except OSError as error:
        with suppress(OSError):
            os.ftruncate(descriptor, size)
        raise PolicyError(f"cannot write the policy: {error.strerror}; make room for it") from None
