"""A channel for the supervisor's loop. It waits neither for a slow sender nor for a slow reader."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress

from netjail.linux.channel import Channel, Message, Received, packed

_MAX_MESSAGE_BYTES = 64 * 1024 * 1024  # the largest environment fits, with every byte escaped


class Connection:
    def __init__(self, end: socket.socket) -> None:
        end.setblocking(False)
        self.socket = end
        self._channel = Channel(end, _MAX_MESSAGE_BYTES)
        self._unsent = bytearray()
        self._is_drained = asyncio.Event()
        self._is_drained.set()

    @property
    def unsent_bytes(self) -> int:
        return len(self._unsent)

    async def receive(self, *expected: type[Message]) -> Received[Message]:
        """As `Channel.receive`."""
        loop = asyncio.get_running_loop()
        while True:
            with suppress(BlockingIOError):
                return self._channel.receive(*expected)
            await until(loop.add_reader, loop.remove_reader, self.socket)

    def send(self, message: tuple[object, ...]) -> None:
        """What does not fit is kept, and sent when it does."""
        self._unsent += packed(message)
        if self._is_drained.is_set():
            self._write()

    async def drain(self) -> None:
        await self._is_drained.wait()

    def send_last(self, message: tuple[object, ...], waits: bool) -> None:
        """For when no loop runs."""
        with suppress(OSError):
            self.socket.setblocking(waits)
            self.socket.sendall(self._unsent + packed(message))

    def abort(self) -> None:
        """Whoever receives finds the end, and closes."""
        self._drop_unsent()
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._drop_unsent()
        self._channel.close()

    def _write(self) -> None:
        try:
            del self._unsent[: self.socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:  # the reader is gone, and so the stream cannot go on
            self.abort()
        if not self._unsent:
            self._drop_unsent()
        elif self._is_drained.is_set():
            self._is_drained.clear()
            asyncio.get_running_loop().add_writer(self.socket.fileno(), self._write)

    def _drop_unsent(self) -> None:
        self._unsent.clear()
        if not self._is_drained.is_set():
            self._is_drained.set()
            asyncio.get_running_loop().remove_writer(self.socket.fileno())


async def until(
    watch: Callable[[int, Callable[[], None]], None],
    unwatch: Callable[[int], object],
    end: socket.socket,
) -> None:
    is_ready, descriptor = asyncio.Event(), end.fileno()
    watch(descriptor, is_ready.set)
    try:
        await is_ready.wait()
    finally:
        unwatch(descriptor)
