"""Finds the process that holds a socket. The kernel has no index for that, so this guesses well.

A *step* is a look at one descriptor, and takes a few microseconds.
"""

from collections import deque
from collections.abc import Generator, Iterator
from itertools import repeat
from typing import TypeVar

from netjail.linux.processes import Processes
from netjail.policy.source import Process

_RECENT_PLACES = 16
_RECENT_OWNERS = 8
_NEWEST_PROCESSES = 16
_MAX_SEEN = 32_768
_STEPS_FOR_A_LISTING = 512  # paid beforehand: the first read of /proc takes up to 1,000 entries

_Place = tuple[int, int]  # a pid and a descriptor
_Key = TypeVar("_Key")


class SocketOwners:
    def __init__(self, processes: Processes) -> None:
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
