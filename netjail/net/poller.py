"""Wakes the streams of one jail, and has them take turns so that none holds up the others."""

import asyncio
import fcntl
import os
import select
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from select import EPOLLHUP, EPOLLIN, EPOLLOUT, EPOLLRDHUP
from typing import Protocol

from netjail.net.memory import Memory

_SLICE_SECONDS = 0.002
_SHORT_STEPS_PER_PASS = 16
_PASSES_PER_LONG_STEP = 4  # a round trip takes several passes, and an empty one costs little

PIPE_BYTES = 256 * 1024
_EVENTS_A_PASS = 256
_ENDINGS_A_PASS = 32  # each costs many times as much as passing bytes on
_ENDING = EPOLLHUP | EPOLLRDHUP

Callback = Callable[[], None]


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


class Watched(Protocol):
    on_readable: Callback | None
    on_writable: Callback | None


class Poller:
    """Watches every stream through one epoll descriptor, and holds what the streams share.

    The event loop's own `add_reader` will not do: libuv stops watching a socket at its first
    error, and data that arrived before a reset must still be read.
    """

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.turns = Turns()
        self.epoll = select.epoll()
        self.streams: dict[int, Watched] = {}
        # One pipe serves every splice, since it is always left empty.
        self.pipe = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        with suppress(PermissionError):  # over the user's quota, a smaller pipe is only slower
            fcntl.fcntl(self.pipe[1], fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        asyncio.get_running_loop().add_reader(self.epoll.fileno(), self._dispatch)

    def _dispatch(self) -> None:
        streams, ready = self.streams, self.epoll.poll(0, _EVENTS_A_PASS)
        if len(ready) > _ENDINGS_A_PASS:
            ready = self._with_few_endings(ready)
        for descriptor, events in ready:
            stream = streams[descriptor]
            if events != EPOLLOUT and stream.on_readable:
                stream.on_readable()
            if events & ~EPOLLRDHUP != EPOLLIN and stream.on_writable:
                stream.on_writable()

    def _with_few_endings(self, ready: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """The kernel's list is a queue, so look past a crowd of endings. It reports them again."""
        endings = [each for each in ready if each[1] & _ENDING]
        if len(endings) <= _ENDINGS_A_PASS:
            return ready
        everything = self.epoll.poll(0, len(self.streams))
        others = [each for each in everything if not each[1] & _ENDING]
        # More of a larger crowd, or looking past it each time would take quadratic time.
        share = max(_ENDINGS_A_PASS, len(everything) // _EVENTS_A_PASS)
        return others[:_EVENTS_A_PASS] + endings[:share]
