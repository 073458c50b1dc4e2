"""Names the process behind a socket, with a bounded effort. None means that it is unknown.

A guess and a short look name nearly every socket at once. All the others share one sweep of the
jail's descriptors, which lets connections go first, and for which none that may pass ever waits.
"""

import asyncio
import time
from contextlib import closing
from itertools import islice

from netjail.linux.processes import SocketOwners
from netjail.net.poller import Turns
from netjail.net.socket_tables import SocketTables
from netjail.policy.target import Process
from netjail.wire.packets import Ends

STEPS_AT_ONCE = 1024
STEPS_A_SECOND = 30_000  # for the looks, and as many again for the sweep
MAX_STEPS_SAVED = 60_000  # by the sweep
_MAX_LOOKS_SAVED = 3
_MIN_STEPS_OF_A_LOOK = 128  # a listing of descriptors reads far ahead
_STEPS_A_TURN = 256
_STEPS_TO_DESCRIBE = 32
_MAX_WANTED = 4096


class Search:
    """For the process behind one socket."""

    __slots__ = ("_ended", "inode", "process")

    def __init__(self, inode: int | None, process: Process | None = None) -> None:
        self.inode = inode
        self.process = process
        self._ended: asyncio.Event | None = None

    @property
    def is_under_way(self) -> bool:
        return self._ended is not None

    async def until_over(self) -> None:
        """Only for what is to be refused or asked about."""
        if self._ended:
            await self._ended.wait()

    def go_on(self) -> None:
        self._ended = asyncio.Event()

    def end(self, process: Process | None) -> None:
        assert self._ended is not None
        self._ended.set()
        self.process, self._ended = process, None


class _Steps:
    """An allowance that grows with time."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._saved = float(most)
        self._counted_at = time.monotonic()

    def has(self, steps: int) -> bool:
        now = time.monotonic()
        earned = (now - self._counted_at) * STEPS_A_SECOND
        self._saved, self._counted_at = min(self._saved + earned, self._most), now
        return self._saved >= steps

    def spend(self, steps: int) -> None:
        self._saved -= steps


class Programs:
    def __init__(self, tables: SocketTables, owners: SocketOwners, turns: Turns) -> None:
        self.tables = tables
        self._owners = owners
        self._turns = turns
        self._for_looks = _Steps(_MAX_LOOKS_SAVED * STEPS_AT_ONCE)
        self._for_sweeps = _Steps(MAX_STEPS_SAVED)
        self._wanted: dict[int, Search] = {}  # by inode
        self._sweeping: asyncio.Task[None] | None = None

    def behind(self, ends: Ends) -> Search:
        if not (inode := self.tables.inode(ends)):
            return Search(None)
        if inode in self._wanted:
            return self._wanted[inode]
        search = Search(inode, self._owners.guess(inode) or self._look(inode))
        if search.process is None and len(self._wanted) < _MAX_WANTED:
            search.go_on()
            self._wanted[inode] = search
            if self._sweeping is None or self._sweeping.done():
                self._sweeping = asyncio.create_task(self._sweep_while_wanted())
        return search

    def behind_redirected(self, arrived: Ends) -> Search:
        return self.behind(self.tables.before_redirection(arrived) or arrived)

    def finish(self) -> None:
        if self._sweeping:
            self._sweeping.cancel()
        while self._wanted:
            self._wanted.popitem()[1].end(None)

    def _look(self, inode: int) -> Process | None:
        if not self._for_looks.has(STEPS_AT_ONCE):
            return None
        self._for_looks.spend(_MIN_STEPS_OF_A_LOOK)
        with closing(self._owners.sweep()) as sweep:
            for met in islice(sweep, STEPS_AT_ONCE):
                self._for_looks.spend(1)
                if met == inode:
                    return self._owners.guess(inode)
        return None

    async def _sweep_while_wanted(self) -> None:
        while due := list(self._wanted):  # one that comes later may lie where the sweep has been
            await self._sweep()
            for inode in due:
                if search := self._wanted.pop(inode, None):
                    search.end(None)

    async def _sweep(self) -> None:
        left, met = 0, None
        described: dict[int, Process | None] = {}  # in this turn, or a burst would outrun the sweep
        with closing(self._owners.sweep()) as sweep:
            while self._wanted or met:  # a run of sockets is a burst, whose rest is wanted next
                if left <= 0:
                    await self._turns.take(is_long=True)
                    described.clear()
                    if not self._for_sweeps.has(left := _STEPS_A_TURN):
                        return
                if (met := next(sweep, -1)) == -1:
                    return
                self._for_sweeps.spend(1)
                left -= 1
                if met and (search := self._wanted.pop(met, None)):
                    if (pid := self._owners.seen_in(met)) not in described:
                        described[pid] = self._owners.guess(met)
                        left -= _STEPS_TO_DESCRIBE
                    search.end(described[pid])
