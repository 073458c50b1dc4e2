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
from netjail.errors import PolicyError, SetupError
from netjail.host.jail_files import JailFiles, guard
from netjail.jail.messages import Role
from netjail.linux.paths import Resolver, anchored, has_hard_link, held, near
from netjail.text import printable

_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK | os.O_NOCTTY


def open_path(path: str, inherited: Collection[int], files: JailFiles) -> Write:
    resolver, label = files.view.resolver, f"the log {printable(path)}"
    found = resolver.find(path)
    resolver.refuse_planted_link(found, label)
    for descriptor in inherited:  # as /dev/stderr is under journald; a socket cannot be opened
        if _is_socket(descriptor) and _is_at(descriptor, found.path):
            return _to_socket(descriptor)
    descriptor = open_log(path, resolver)
    guard(files.view, path, "the log", role=Role.LOG)
    if found.is_descriptor or not stat.S_ISREG(os.fstat(descriptor).st_mode):
        return partial(os.write, descriptor)
    is_within_reach = files.view.layout.can_redirect(found)
    return _Rotatable(descriptor, anchored(path), files, is_within_reach).write


def open_descriptor(number: int, inherited: Collection[int], files: JailFiles) -> Write:
    if number <= 2:
        raise SetupError(f"--log-fd {number} is the command's too; use --log /dev/fd/{number}")
    if number not in inherited or fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
        raise SetupError(
            f"--log-fd {number} is not open for writing; open it, as in {number}>>net.jsonl"
        )
    if _is_socket(number):
        return _to_socket(number)
    _refuse_hard_link(number, f"on descriptor {number}")
    descriptor = os.dup(number)
    flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
    fcntl.fcntl(descriptor, fcntl.F_SETFL, flags | os.O_APPEND | os.O_NONBLOCK)
    guard(files.view, f"/dev/fd/{number}", "the log", role=Role.LOG)
    return partial(os.write, descriptor)


class _Rotatable:
    """Looks before each line: a file that was renamed may be compressed and deleted at once."""

    def __init__(self, descriptor: int, path: str, files: JailFiles, is_within_reach: bool) -> None:
        self._descriptor = descriptor
        self._path = path
        self._files = files
        self._is_within_reach = is_within_reach

    def write(self, data: bytes) -> int:
        if not _is_at(self._descriptor, self._path):
            with suppress(OSError, PolicyError):
                self._move_on()
            # The old file takes the lines meanwhile, unless that could be the jail's doing.
            is_steered = self._is_within_reach and not self._files.has_ended_jail
            is_lost = is_steered or not os.fstat(self._descriptor).st_nlink
            if is_lost and not _is_at(self._descriptor, self._path):
                raise OSError(errno.ENOENT, "it is gone, and no new one can be written there")
        return os.write(self._descriptor, data)

    def _move_on(self) -> None:
        resolver = self._files.view.resolver.afresh()
        with held(resolver.open(self._path, _FLAGS, "the log", 0o600)) as successor:
            status = os.fstat(successor)
            is_plain = stat.S_ISREG(status.st_mode) and status.st_nlink == 1
            # Until it is covered, the jail could remove it, and our line could pass for the jail's.
            if is_plain and self._files.look_now() and _is_at(successor, self._path):
                os.dup2(successor, self._descriptor, inheritable=False)


def _is_at(descriptor: int, path: str) -> bool:
    with suppress(OSError):
        return os.path.samestat(os.fstat(descriptor), os.stat(near(path)))
    return False


def _is_socket(descriptor: int) -> bool:
    return stat.S_ISSOCK(os.fstat(descriptor).st_mode)


def _to_socket(descriptor: int) -> Write:
    """The command may share it, so it must stay blocking."""
    shared = socket.socket(fileno=os.dup(descriptor))
    return lambda data: shared.send(data, socket.MSG_DONTWAIT)


def open_log(path: str, resolver: Resolver) -> int:
    try:
        descriptor = resolver.open(path, _FLAGS, f"the log {printable(path)}", 0o600)
    except OSError as error:
        fix = "start its reader first" if error.errno == errno.ENXIO else "check the path"
        raise SetupError(
            f"cannot write the log {printable(path)}: {error.strerror}; {fix}"
        ) from None
    _refuse_hard_link(descriptor, printable(path))
    if stat.S_ISREG(os.fstat(descriptor).st_mode) and _ends_torn(f"/proc/self/fd/{descriptor}"):
        with suppress(OSError):  # the first event will meet the same error
            os.write(descriptor, b"\n")
    return descriptor


def _refuse_hard_link(descriptor: int, name: str) -> None:
    if has_hard_link(os.fstat(descriptor)):
        raise SetupError(
            f"the log {name} has a hard link, so it may be another file, and the "
            "command could write to it; remove it, or name another"
        )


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
