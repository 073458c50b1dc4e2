"""Time limits that count only the time in which the supervisor was running."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from netjail.net.errors import SlowHandshake

HANDSHAKE_SECONDS = 10.0
_STEPS = 10


@asynccontextmanager
async def time_limit(seconds: float) -> AsyncIterator[None]:
    """Like `asyncio.timeout`, but a stop of any length, as by Ctrl-Z, uses up only one step."""
    async with asyncio.timeout(None) as timeout:
        countdown = Countdown(seconds, lambda: timeout.reschedule(0))
        try:
            yield
        finally:
            countdown.cancel()


@asynccontextmanager
async def handshake_deadline() -> AsyncIterator[None]:
    try:
        async with time_limit(HANDSHAKE_SECONDS):
            yield
    except TimeoutError:
        raise SlowHandshake from None


class Countdown:
    """Like `call_later`, in the same way."""

    def __init__(self, seconds: float, on_end: Callable[[], object]) -> None:
        self._on_end = on_end
        self._step_seconds = seconds / _STEPS
        self._step(_STEPS)

    def cancel(self) -> None:
        self._timer.cancel()

    def _step(self, left: int) -> None:
        if left:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(self._step_seconds, self._step, left - 1)
        else:
            self._on_end()
