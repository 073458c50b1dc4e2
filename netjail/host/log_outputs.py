"""Opens what a log is written to: a file, which may be rotated, or a pipe or a socket."""

import errno
import fcntl
import os
import socket
import stat
from collections.abc import Collection
from contextlib import suppress
from functools import partial

from netjail.audit.log import Write
from netjail.errors import SetupError
from netjail.host.files.guarded_file import GuardedFile, is_at
from netjail.host.files.guarded_files import GuardedFiles
from netjail.text import printable

_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK | os.O_NOCTTY


def open_path(path: str, inherited: Collection[int], guarded: GuardedFiles) -> Write:
    for descriptor in inherited:  # as /dev/stderr is under journald; a socket cannot be opened
        if _is_socket(descriptor) and is_at(descriptor, path):
            return _to_socket(descriptor)
    descriptor = open_log(path)
    file = guarded.add(path, "log")
    return _Rotatable(descriptor, file).write if file else partial(os.write, descriptor)


def open_descriptor(number: int, inherited: Collection[int], guarded: GuardedFiles) -> Write:
    if number <= 2:
        raise SetupError(f"--log-fd {number} is the command's too; use --log /dev/fd/{number}")
    if number not in inherited or fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
        raise SetupError(
            f"--log-fd {number} is not open for writing; open it, as in {number}>>net.jsonl"
        )
    if _is_socket(number):
        return _to_socket(number)
    descriptor = os.dup(number)
    flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
    fcntl.fcntl(descriptor, fcntl.F_SETFL, flags | os.O_APPEND | os.O_NONBLOCK)
    guarded.add(f"/dev/fd/{number}", "log")
    return partial(os.write, descriptor)


class _Rotatable:
    """Looks before each line: a file that was renamed may be compressed and deleted at once."""

    def __init__(self, descriptor: int, file: GuardedFile) -> None:
        self._descriptor = descriptor
        self._file = file

    def write(self, data: bytes) -> int:
        if not is_at(self._descriptor, self._file.path) and not self._file.is_suspect():
            with suppress(OSError):  # the old file takes the lines until there is a new one
                self._move_to(self._file.open_successor(_FLAGS))
        return os.write(self._descriptor, data)

    def _move_to(self, successor: int) -> None:
        status = os.fstat(successor)
        if stat.S_ISREG(status.st_mode) and status.st_nlink == 1:  # not some other file, linked in
            os.dup2(successor, self._descriptor, inheritable=False)
        os.close(successor)


def _is_socket(descriptor: int) -> bool:
    return stat.S_ISSOCK(os.fstat(descriptor).st_mode)


def _to_socket(descriptor: int) -> Write:
    """The command may share it, so it must stay blocking."""
    shared = socket.socket(fileno=os.dup(descriptor))
    return lambda data: shared.send(data, socket.MSG_DONTWAIT)


def open_log(path: str) -> int:
    try:
        descriptor = os.open(path, _FLAGS, 0o600)
    except OSError as error:
        fix = "start its reader first" if error.errno == errno.ENXIO else "check the path"
        raise SetupError(
            f"cannot write the log {printable(path)}: {error.strerror}; {fix}"
        ) from None
    if stat.S_ISREG(os.fstat(descriptor).st_mode) and _ends_torn(path):
        with suppress(OSError):  # the first event will meet the same error
            os.write(descriptor, b"\n")
    return descriptor


def _ends_torn(path: str) -> bool:
    """A full disk can leave half a line, which must not swallow the next run's first."""
    with suppress(OSError), open(path, "rb") as file:
        size = file.seek(-1, os.SEEK_END) + 1
        if file.read(1) == b"\n":
            return False
        # Another jail may be half-way through a write, whose lock on the file this waits for.
        os.utime(file.fileno())
        return os.fstat(file.fileno()).st_size == size
    return False
