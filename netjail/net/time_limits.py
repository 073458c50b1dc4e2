"""Time limits that count only the time in which the supervisor was running."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from netjail.net.errors import SlowHandshake

HANDSHAKE_SECONDS = 10.0
_STEPS = 10


@asynccontextmanager
async def time_limit(seconds: float) -> AsyncIterator[None]:
    """Like `asyncio.timeout`, but a stop of any length, as by Ctrl-Z, uses up only one step."""
    async with asyncio.timeout(None) as timeout:
        countdown = _Countdown(timeout, seconds / _STEPS)
        try:
            yield
        finally:
            countdown.timer.cancel()


@asynccontextmanager
async def handshake_deadline() -> AsyncIterator[None]:
    try:
        async with time_limit(HANDSHAKE_SECONDS):
            yield
    except TimeoutError:
        raise SlowHandshake from None


class _Countdown:
    def __init__(self, timeout: asyncio.Timeout, step_seconds: float) -> None:
        self._timeout = timeout
        self._step_seconds = step_seconds
        self._step(_STEPS)

    def _step(self, left: int) -> None:
        loop = asyncio.get_running_loop()
        if left:
            self.timer = loop.call_later(self._step_seconds, self._step, left - 1)
        else:
            self._timeout.reschedule(loop.time())
