"""Reads the jail's /proc from outside. Any process may end meanwhile, which is never an error.

Links are read and never followed, so no file system that the jail has chosen can hold us up.
"""

import os
import re
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import repeat
from typing import TypeVar

from netjail.policy.target import Process

MAX_PARENTS = 8
MAX_PATH_BYTES = 512
_INIT = 1
_POSITION_OF_PID_0 = 258  # in a listing of /proc; the kernel's TGID_OFFSET
# A name ends at its first space, since npm and others put their arguments there.
_STATUS = re.compile(rb"Name:\t([^ \n]*).*?\nPPid:\t([0-9]+)\n", re.DOTALL)
_STATUS_BYTES = 512
_SOCKET = re.compile(rb"socket:\[([0-9]+)\]")

_RECENT_PLACES = 16
_RECENT_OWNERS = 8
_NEWEST_PROCESSES = 16
_MAX_SEEN = 32_768
_STEPS_FOR_A_LISTING = 512  # paid beforehand: the first read of /proc takes up to 1,000 entries

_Place = tuple[int, int]  # a pid and a descriptor
_Key = TypeVar("_Key")


class Procfs:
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


class SocketOwners:
    """Finds the process that holds a socket. The kernel has no index for that, so this guesses.

    A *step* is a look at one descriptor, and takes a few microseconds.
    """

    def __init__(self, processes: Procfs) -> None:
        self._processes = processes
        self._seen: dict[int, _Place] = {}  # by inode, so that one sweep serves a whole burst
        self._recent_places: dict[_Place, None] = {}
        self._recent_owners: dict[int, None] = {}
        self._newest: deque[int] = deque([1], _NEWEST_PROCESSES)

    def guess(self, inode: int) -> Process | None:
        """In a few steps, and with no listing. It finds a socket that a sweep has just passed."""
        for pid, descriptor in self._guesses(inode):
            if self._processes.socket_at(pid, descriptor) == inode:
                _keep_latest(self._recent_places, (pid, descriptor), _RECENT_PLACES)
                _keep_latest(self._recent_owners, pid, _RECENT_OWNERS)
                return self._processes.describe(pid)
        return None

    def sweep(self) -> Generator[int | None, None, None]:
        """Yields after each step, with the inode if it met a socket. The likeliest come first."""
        self._newest.extend(self._processes.pids_above(self._newest[-1]))
        likely = dict.fromkeys([*reversed(self._newest), *reversed(self._recent_owners)])
        for pid in likely:
            yield from self._sockets_of(pid)
        yield from repeat(None, _STEPS_FOR_A_LISTING)
        for pid in self._processes.pids():
            if pid not in likely:
                yield from self._sockets_of(pid)

    def seen_in(self, inode: int) -> int:
        """The pid, for the socket that a sweep has just yielded."""
        return self._seen[inode][0]

    def _guesses(self, inode: int) -> Iterator[_Place]:
        """Most sockets belong to who had one of the last, at that descriptor or the next."""
        if inode in self._seen:
            yield self._seen[inode]
        for pid, descriptor in list(reversed(self._recent_places)):
            yield pid, descriptor + 1
            yield pid, descriptor

    def _sockets_of(self, pid: int) -> Iterator[int | None]:
        yield None  # a process takes a step even if it shows no descriptor
        for descriptor in self._processes.descriptors(pid):
            if inode := self._processes.socket_at(pid, descriptor):
                if len(self._seen) >= _MAX_SEEN:
                    self._seen.clear()
                self._seen[inode] = pid, descriptor
            yield inode


def _keep_latest(latest: dict[_Key, None], key: _Key, most: int) -> None:
    latest.pop(key, None)
    latest[key] = None
    if len(latest) > most:
        del latest[next(iter(latest))]
