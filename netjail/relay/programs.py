"""Names the process behind a socket, with a bounded effort. None means that it is unknown."""

import time
from contextlib import closing
from itertools import islice

from netjail.linux.socket_owners import Search, SocketOwners
from netjail.net.socket_tables import SocketTables
from netjail.net.turns import Turns
from netjail.policy.source import Process
from netjail.wire.ends import Ends

# A step is a look at one descriptor, and takes a few microseconds.
STEPS_AT_ONCE = 256  # every search gets these; longer ones share the rest
STEPS_A_SECOND = 30_000
MAX_STEPS_SAVED = 60_000


class Programs:
    def __init__(self, tables: SocketTables, owners: SocketOwners, turns: Turns) -> None:
        self.tables = tables
        self._owners = owners
        self._turns = turns
        self._steps_saved = float(MAX_STEPS_SAVED)
        self._counted_at = time.monotonic()

    async def behind(self, ends: Ends) -> Process | None:
        with closing(self._search(ends)) as search:
            while len(steps := list(islice(search, STEPS_AT_ONCE))) == STEPS_AT_ONCE:
                if steps[-1] or not self._may_go_on():
                    break
                await self._turns.take(is_long=True)
        return steps[-1] if steps else None

    async def behind_redirected(self, arrived: Ends) -> Process | None:
        return await self.behind(self.tables.before_redirection(arrived) or arrived)

    def behind_at_once(self, ends: Ends) -> Process | None:
        with closing(self._search(ends)) as search:
            return next(filter(None, islice(search, STEPS_AT_ONCE)), None)

    def _search(self, ends: Ends) -> Search:
        if inode := self.tables.inode(ends):
            yield from self._owners.search(inode)

    def _may_go_on(self) -> bool:
        now = time.monotonic()
        earned = (now - self._counted_at) * STEPS_A_SECOND
        self._steps_saved, self._counted_at = min(self._steps_saved + earned, MAX_STEPS_SAVED), now
        if self._steps_saved < STEPS_AT_ONCE:
            return False
        self._steps_saved -= STEPS_AT_ONCE
        return True
