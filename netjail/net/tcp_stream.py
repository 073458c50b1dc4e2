"""A non-blocking TCP socket with a read buffer, for coroutines and for the pump alike."""

import asyncio
import errno
import fcntl
import os
import socket
import struct
import termios
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from select import EPOLLHUP, EPOLLIN, EPOLLOUT, EPOLLRDHUP
from typing import Protocol

from netjail.net.memory import CONNECTION_BYTES, SMALL_READ_BYTES
from netjail.net.poller import Callback, Poller
from netjail.net.stream import ReadBuffer

READ_BYTES = 64 * 1024
_READABLE = EPOLLIN | EPOLLRDHUP  # the poller takes endings a few at a time
# A dead peer is noticed after 50 seconds of silence and five probes, 10 seconds apart.
_KEEPALIVE = {socket.TCP_KEEPIDLE: 50, socket.TCP_KEEPCNT: 5, socket.TCP_KEEPINTVL: 10}
_DELIVERY_PATIENCE_SECONDS = 10.0
_TCP_ESTABLISHED, _TCP_CLOSE = 1, 7
SO_MEMINFO = 55
_MEMORY = struct.Struct("12xI4xI")  # SK_MEMINFO_SNDBUF and SK_MEMINFO_WMEM_QUEUED


class Allowance(Protocol):
    """How much a stream may still send. Other streams may draw on the same."""

    def left(self) -> int: ...

    def spend(self, size: int) -> None: ...

    def overdraw(self) -> None:
        """Nothing is left, and there is more to send."""


class TcpStream:
    def __init__(self, connection: socket.socket, poller: Poller) -> None:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # The program's own keep-alives end at the relay, so the relay must notice a dead peer.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _KEEPALIVE.items():
            connection.setsockopt(socket.IPPROTO_TCP, option, value)
        self.socket = connection
        self.descriptor = connection.fileno()
        self.poller = poller
        self.buffer = ReadBuffer(poller, SMALL_READ_BYTES)
        self.bytes_sent = 0
        self.allowance: Allowance | None = None
        self.is_broken = False
        self.is_finished = False
        self.on_readable: Callback | None = None
        self.on_writable: Callback | None = None
        self._read_events = _READABLE
        self._events = 0

    async def connect(self, address: str, port: int) -> None:
        with suppress(BlockingIOError):
            self.socket.connect((address, port))
        await self._until(self.watch_writable)
        if code := self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise OSError(code, os.strerror(code))

    async def fill(self) -> bool:
        self.buffer.require_room()
        received = await self.receive(READ_BYTES)
        self.buffer.extend(received)
        has_more = bool(received)
        del received  # or it would be held twice while it waits for its turn
        self.buffer.count_held()
        await self.buffer.turn()
        return has_more

    async def receive(self, most: int) -> bytes:
        """Straight from the socket, past the buffer. Empty at the end of the stream."""
        while True:
            try:
                return self.socket.recv(self.poller.memory.read_size(most))
            except BlockingIOError:
                await self._until(self.watch_readable)
            except OSError:
                self.is_broken = True
                raise

    async def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                sent = self.socket.send(self._allowed_part_of(rest))
            except BlockingIOError:
                await self._until(self.watch_writable)
            except OSError:
                self.is_broken = True
                raise
            else:
                self.count_sent(sent)
                rest = rest[sent:]

    def count_sent(self, size: int) -> None:
        self.bytes_sent += size
        if self.allowance:
            self.allowance.spend(size)

    def is_short_of(self, size: int) -> bool:
        """Whether its allowance forbids sending this much."""
        return self.allowance is not None and self.allowance.left() < size

    def room(self) -> int:
        """About how much could be sent without waiting."""
        report = self.socket.getsockopt(socket.SOL_SOCKET, SO_MEMINFO, _MEMORY.size)
        limit, queued = _MEMORY.unpack(report)
        return int(limit - queued)

    def has_hung_up(self) -> bool:
        """Whether the peer has closed, even if what it sent is still unread."""
        return self._state() != _TCP_ESTABLISHED

    def bytes_delivered(self) -> int:
        return self.bytes_sent - (self._unsent() if self.socket.fileno() >= 0 else 0)

    def finish(self) -> None:
        self.is_finished = True
        with suppress(OSError):  # already reset, which reading will find
            self.socket.shutdown(socket.SHUT_WR)

    async def until_over(self) -> None:
        self._read_events = EPOLLHUP
        try:
            await self._until(self.watch_readable)
        finally:
            self._read_events = _READABLE
        if self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            self.is_broken = True

    async def reset(self) -> None:
        clock = asyncio.get_running_loop().time
        last_unsent, deadline, pause = 0, 0.0, 0.001
        while (unsent := self._unsent()) and self._state() != _TCP_CLOSE:
            if unsent != last_unsent:
                last_unsent, deadline = unsent, clock() + _DELIVERY_PATIENCE_SECONDS
            elif clock() > deadline:
                break
            await asyncio.sleep(pause)
            pause = min(2 * pause, 0.1)
        reset(self.socket)

    def close(self) -> None:
        self.on_readable = self.on_writable = None
        self._update_events()
        self.socket.close()
        self._remains = self.buffer.release(CONNECTION_BYTES // 2)

    def watch_readable(self, callback: Callback | None) -> None:
        self.on_readable = callback
        self._update_events()

    def watch_writable(self, callback: Callback | None) -> None:
        self.on_writable = callback
        self._update_events()

    def _allowed_part_of(self, data: memoryview) -> memoryview:
        if self.allowance is None:
            return data
        if (left := self.allowance.left()) > 0:
            return data[:left]
        self.allowance.overdraw()
        raise ConnectionAbortedError(errno.ECONNABORTED, "the upload budget is used up")

    async def _until(self, watch: Callable[[Callback | None], None]) -> None:
        ready = asyncio.get_running_loop().create_future()
        watch(lambda: None if ready.done() else ready.set_result(None))
        try:
            await ready
        finally:
            watch(None)

    def _update_events(self) -> None:
        events = self._read_events if self.on_readable else 0
        if self.on_writable:
            events |= EPOLLOUT
        if events == self._events:
            return
        if events and self._events:
            self.poller.epoll.modify(self.descriptor, events)
        elif events:
            self.poller.epoll.register(self.descriptor, events)
            self.poller.streams[self.descriptor] = self
        else:
            self.poller.epoll.unregister(self.descriptor)
            del self.poller.streams[self.descriptor]
        self._events = events

    def _unsent(self) -> int:
        return int(struct.unpack("i", fcntl.ioctl(self.descriptor, termios.TIOCOUTQ, bytes(4)))[0])

    def _state(self) -> int:
        return self.socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0]


async def first_readable(*streams: TcpStream) -> TcpStream:
    first: asyncio.Future[TcpStream] = asyncio.get_running_loop().create_future()

    def on_readable(stream: TcpStream) -> None:
        if not first.done():
            first.set_result(stream)

    for stream in streams:
        stream.watch_readable(partial(on_readable, stream))
    try:
        return await first
    finally:
        for stream in streams:
            stream.watch_readable(None)


def reset_on_close(connection: socket.socket) -> None:
    with suppress(OSError):  # closed already
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def reset(connection: socket.socket) -> None:
    reset_on_close(connection)
    connection.close()
