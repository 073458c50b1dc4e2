"""Reads the jail's /proc from outside. Any process may end meanwhile, which is never an error.

Links are read and never followed, so no file system that the jail has chosen can hold us up.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from netjail.policy.source import Process

MAX_PARENTS = 8
MAX_PATH_BYTES = 512
_INIT = 1
_POSITION_OF_PID_0 = 258  # in a listing of /proc; the kernel's TGID_OFFSET
# A name ends at its first space, since npm and others put their arguments there.
_STATUS = re.compile(rb"Name:\t([^ \n]*).*?\nPPid:\t([0-9]+)\n", re.DOTALL)
_STATUS_BYTES = 512
_SOCKET = re.compile(rb"socket:\[([0-9]+)\]")


class Processes:
    def __init__(self, proc: int) -> None:
        self._proc = proc

    def pids_above(self, above: int) -> list[int]:
        """In rising order. The lower ones cost nothing, because the listing starts past them."""
        os.lseek(self._proc, _POSITION_OF_PID_0 + above + 1, os.SEEK_SET)
        with suppress(OSError):
            return [int(name) for name in os.listdir(self._proc) if name.isdigit()]
        return []

    def pids(self) -> Iterator[int]:
        return self._numbers_in(".")

    def descriptors(self, pid: int) -> Iterator[int]:
        return self._numbers_in(f"{pid}/fd")

    def socket_at(self, pid: int, descriptor: int) -> int | None:
        """Its inode, if it is a socket."""
        match = _SOCKET.fullmatch(self._link(f"{pid}/fd/{descriptor}"))
        return int(match[1]) if match else None

    def describe(self, pid: int) -> Process | None:
        program, names, ancestor = self._program(pid), list[str](), pid
        while ancestor > _INIT and len(names) <= MAX_PARENTS and (status := self._status(ancestor)):
            name, ancestor = status
            names.append(name)
        return Process(pid, names[0], program, tuple(names[1:])) if names else None

    def _numbers_in(self, path: str) -> Iterator[int]:
        """Lazily, since the jail chooses how many there are."""
        with suppress(OSError):
            folder = os.open(path, os.O_RDONLY, dir_fd=self._proc)
            try:
                with os.scandir(folder) as entries:
                    yield from (int(entry.name) for entry in entries if entry.name.isdigit())
            finally:
                os.close(folder)

    def _status(self, pid: int) -> tuple[str, int] | None:
        """The name and the parent. Unlike `stat`, this file can be read during an exec."""
        try:
            file = os.open(f"{pid}/status", os.O_RDONLY, dir_fd=self._proc)
            try:
                match = _STATUS.match(os.read(file, _STATUS_BYTES))
            finally:
                os.close(file)
        except OSError:
            return None
        if match is None:
            return None
        name = match[1].decode(errors="replace")
        if name.endswith("MainThread"):  # what newer versions of Node call themselves
            name = os.path.basename(self._program(pid) or name)
        return name, int(match[2])

    def _program(self, pid: int) -> str | None:
        return self._link(f"{pid}/exe")[:MAX_PATH_BYTES].decode(errors="replace") or None

    def _link(self, path: str) -> bytes:
        try:
            return os.readlink(path.encode(), dir_fd=self._proc)
        except OSError:
            return b""
