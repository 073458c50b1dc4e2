"""A non-blocking TCP socket with a read buffer, for coroutines and for the pump alike."""

import asyncio
import fcntl
import os
import select
import socket
import struct
import termios
from collections.abc import Callable
from contextlib import suppress
from select import EPOLLHUP, EPOLLIN, EPOLLOUT

from netjail.relay.garbage import Remains
from netjail.relay.memory import CONNECTION_BYTES, SMALL_READ_BYTES, Memory, Share
from netjail.relay.turns import Turns

READ_BYTES = 64 * 1024
PIPE_BYTES = 256 * 1024
_KEEPALIVE_SECONDS = 60
_LINGER_SECONDS = 1.0
_DELIVERY_PATIENCE_SECONDS = 10.0
_SO_MEMINFO = 55
_MEMORY = struct.Struct("12xI4xI")  # SK_MEMINFO_SNDBUF and SK_MEMINFO_WMEM_QUEUED

Callback = Callable[[], None]


class Poller:
    """Watches every stream through one epoll descriptor, and holds what the streams share.

    The event loop's own `add_reader` will not do: libuv stops watching a socket at its first
    error, and data that arrived before a reset must still be read.
    """

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.turns = Turns()
        self.epoll = select.epoll()
        self.streams: dict[int, Stream] = {}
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


class Stream:
    can_splice = True
    allowance = SMALL_READ_BYTES  # what it may hold however full the jail's buffers are

    def __init__(self, connection: socket.socket, poller: Poller) -> None:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # The program's own keep-alives end at the relay, so the relay must notice a dead peer.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _KEEPALIVE_SECONDS)
        self.socket = connection
        self.descriptor = connection.fileno()
        self.poller = poller
        self.buffer = bytearray()
        self.kept = 0
        self.share = Share(poller.memory.buffers)
        self.bytes_sent = 0
        self.is_broken = False
        self.is_finished = False  # we will send no more
        self.on_readable: Callback | None = None
        self.on_writable: Callback | None = None
        self._read_events = EPOLLIN
        self._events = 0

    async def connect(self, address: str, port: int) -> None:
        with suppress(BlockingIOError):
            self.socket.connect((address, port))
        await self._until(self.watch_writable)
        if code := self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise OSError(code, os.strerror(code))

    async def fill(self) -> bool:
        """Add to the buffer. Returns False at the end of the stream."""
        size = self.make_room()
        self.buffer += await self.receive(READ_BYTES)
        self.count_held()
        await self.turn()
        return len(self.buffer) > size

    async def turn(self) -> None:
        """Let other connections go first, if the loop is busy, before working on the buffer."""
        await self.poller.turns.take(is_long=len(self.buffer) >= SMALL_READ_BYTES)

    def count_held(self) -> None:
        """Bytes stay counted after they are taken, until the next read: by then they are sent."""
        self.share.set(len(self.buffer) + self.kept)

    def make_room(self) -> int:
        """Raises OverLimit if the buffer may not grow. Returns its size."""
        self.count_held()
        if len(self.buffer) >= self.allowance:
            self.poller.memory.buffers.require(SMALL_READ_BYTES)
        return len(self.buffer)

    def keep(self, size: int) -> None:
        """Count what a parser holds beside the buffer. Raises OverLimit if there is no room."""
        if size > max(self.kept, self.allowance):
            self.poller.memory.buffers.require(size - self.kept)
        self.share.set(self.share.size + size - self.kept)
        self.kept = size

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

    async def discard(self) -> None:
        """Read to the end. Closing with bytes unread sends a reset, which can wipe out a reply."""
        self.buffer.clear()
        while await self.fill():
            self.buffer.clear()

    async def say_last(self, data: bytes) -> None:
        with suppress(OSError):
            async with asyncio.timeout(_LINGER_SECONDS):
                await self.send(data)
                self.finish()
                await self.discard()

    def take(self, size: int) -> bytes:
        data = bytes(memoryview(self.buffer)[:size])
        del self.buffer[:size]
        return data

    async def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                sent = self.socket.send(rest)
            except BlockingIOError:
                await self._until(self.watch_writable)
            except OSError:
                self.is_broken = True
                raise
            else:
                self.bytes_sent += sent
                rest = rest[sent:]

    def room(self) -> int:
        """About how much could be sent without waiting."""
        report = self.socket.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, _MEMORY.size)
        limit, queued = _MEMORY.unpack(report)
        return int(limit - queued)

    def bytes_delivered(self) -> int:
        return self.bytes_sent - (self._unsent() if self.socket.fileno() >= 0 else 0)

    def finish(self) -> None:
        """Half-close: tell the peer that no more is coming."""
        self.is_finished = True
        with suppress(OSError):  # already reset, which reading will find
            self.socket.shutdown(socket.SHUT_WR)

    async def until_over(self) -> None:
        """Wait, reading nothing, until both directions are closed or the peer is gone."""
        self._read_events = EPOLLHUP
        try:
            await self._until(self.watch_readable)
        finally:
            self._read_events = EPOLLIN
        if self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            self.is_broken = True

    async def reset(self) -> None:
        """Close with a reset, but only after what was sent has arrived: a reset discards it."""
        clock = asyncio.get_running_loop().time
        last_unsent, deadline, pause = 0, 0.0, 0.001
        while (unsent := self._unsent()) and not self._is_gone():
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
        self._give_back(CONNECTION_BYTES // 2)

    def _give_back(self, own_size: int) -> None:
        self._remains = Remains(self.poller.memory.garbage, own_size + self.share.size)
        self.share.set(0)

    def watch_readable(self, callback: Callback | None) -> None:
        self.on_readable = callback
        self._update_events()

    def watch_writable(self, callback: Callback | None) -> None:
        self.on_writable = callback
        self._update_events()

    async def _until(self, watch: Callable[[Callback | None], None]) -> None:
        ready = asyncio.get_running_loop().create_future()
        watch(lambda: None if ready.done() else ready.set_result(None))
        try:
            await ready
        finally:
            watch(None)

    def _update_events(self) -> None:
        events = (self._read_events if self.on_readable else 0) | (
            EPOLLOUT if self.on_writable else 0
        )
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

    def _is_gone(self) -> bool:
        tcp_close = 7
        return self.socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] == tcp_close


def reset_on_close(connection: socket.socket) -> None:
    with suppress(OSError):  # closed already
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def reset(connection: socket.socket) -> None:
    reset_on_close(connection)
    connection.close()
