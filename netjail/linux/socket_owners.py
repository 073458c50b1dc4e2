"""Finds the process that holds a socket. The kernel has no index for that, so this guesses well."""

from collections import deque
from collections.abc import Generator, Iterator
from itertools import repeat

from netjail.linux.processes import Processes
from netjail.policy.source import Process

_RECENT_OWNERS = 8
_NEWEST_PROCESSES = 16
_NO_DESCRIPTOR = -1
_STEPS_FOR_A_LISTING = 512  # paid beforehand: the first read of /proc takes up to 1,000 entries

Search = Generator[Process | None, None, None]


class SocketOwners:
    def __init__(self, processes: Processes) -> None:
        self._processes = processes
        self._recent: dict[int, int] = {}  # an owner's pid: the descriptor that its socket had
        self._newest: deque[int] = deque([1], _NEWEST_PROCESSES)

    def search(self, inode: int) -> Search:
        """Yields None after each small step, so that the caller can pause or give up."""
        for pid, descriptor in self._places():
            if descriptor != _NO_DESCRIPTOR and self._processes.has_socket(pid, descriptor, inode):
                self._remember(pid, descriptor)
                yield self._processes.describe(pid)
                return
            yield None

    def _places(self) -> Iterator[tuple[int, int]]:
        """The likeliest first: most sockets belong to who had the last, or to a new process."""
        recent = dict(reversed(self._recent.items()))
        for pid, descriptor in recent.items():
            yield pid, descriptor
            yield pid, descriptor + 1
        self._newest.extend(self._processes.pids_above(self._newest[-1]))
        likely = dict.fromkeys([*reversed(self._newest), *recent])
        for pid in likely:
            yield from self._places_in(pid)
        yield from repeat((0, _NO_DESCRIPTOR), _STEPS_FOR_A_LISTING)
        for pid in self._processes.pids():
            if pid not in likely:
                yield from self._places_in(pid)

    def _places_in(self, pid: int) -> Iterator[tuple[int, int]]:
        yield pid, _NO_DESCRIPTOR  # a process takes a step even if it shows none
        for descriptor in self._processes.descriptors(pid):
            yield pid, descriptor

    def _remember(self, pid: int, descriptor: int) -> None:
        self._recent.pop(pid, None)
        self._recent[pid] = descriptor
        if len(self._recent) > _RECENT_OWNERS:
            del self._recent[next(iter(self._recent))]
