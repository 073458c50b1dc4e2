"""Wakes the streams of one jail."""

import asyncio
import fcntl
import os
import select
from collections.abc import Callable
from contextlib import suppress
from select import EPOLLIN, EPOLLOUT
from typing import Protocol

from netjail.net.memory import Memory
from netjail.net.turns import Turns

PIPE_BYTES = 256 * 1024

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
        streams = self.streams
        for descriptor, events in self.epoll.poll(0, 256):
            stream = streams[descriptor]
            if events != EPOLLOUT and stream.on_readable:
                stream.on_readable()
            if events != EPOLLIN and stream.on_writable:
                stream.on_writable()
