"""Wakes the streams of one jail."""

import asyncio
import fcntl
import os
import select
from collections.abc import Callable
from contextlib import suppress
from select import EPOLLHUP, EPOLLIN, EPOLLOUT, EPOLLRDHUP
from typing import Protocol

from netjail.net.memory import Memory
from netjail.net.turns import Turns

PIPE_BYTES = 256 * 1024
_EVENTS_A_PASS = 256
_ENDINGS_A_PASS = 32  # each costs many times as much as passing bytes on
_ENDING = EPOLLHUP | EPOLLRDHUP

Callback = Callable[[], None]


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
