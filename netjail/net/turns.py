"""Shares the event loop, so that no connection's parsing holds up the others."""

import asyncio
import time
from collections import deque

_SLICE_SECONDS = 0.002
_SHORT_STEPS_PER_PASS = 16
_PASSES_PER_LONG_STEP = 4  # a round trip takes several passes, and an empty one costs little


class Turns:
    """Steps run at once until one pass of the loop has used its slice. The rest queue.

    Short steps have a queue of their own, so a small request never waits behind all the large ones.
    """

    def __init__(self) -> None:
        self._slice_ends: float | None = None
        self._passes = 0
        self._short: deque[asyncio.Future[None]] = deque()
        self._long: deque[asyncio.Future[None]] = deque()

    async def take(self, is_long: bool = False) -> None:
        """Call before each step of work whose amount a peer chooses."""
        if self._slice_ends is None:
            self._begin_pass()
        elif time.monotonic() > self._slice_ends or (is_long and self._long):
            turn = asyncio.get_running_loop().create_future()
            (self._long if is_long else self._short).append(turn)
            await turn

    async def until_idle(self) -> None:
        """Wait until the short steps that are due have been run."""
        await asyncio.sleep(0)
        for _ in range(len(self._short) // _SHORT_STEPS_PER_PASS + 2):
            await asyncio.sleep(0)

    def _begin_pass(self) -> None:
        self._slice_ends = time.monotonic() + _SLICE_SECONDS
        asyncio.get_running_loop().call_soon(self._end_pass)

    def _end_pass(self) -> None:
        self._slice_ends = None
        if self._short or self._long:
            _release(self._short, _SHORT_STEPS_PER_PASS)
            self._passes += 1
            if self._passes % _PASSES_PER_LONG_STEP == 0:
                _release(self._long, 1)
            self._begin_pass()


def _release(queue: deque[asyncio.Future[None]], most: int) -> None:
    while queue and most:
        if not (turn := queue.popleft()).cancelled():
            turn.set_result(None)
            most -= 1
