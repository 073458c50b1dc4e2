"""What the relay needs of a connection's end, be it a socket or TLS over one."""

import asyncio
from contextlib import suppress
from typing import Protocol

from netjail.net.memory import SMALL_READ_BYTES, Remains, Share
from netjail.net.poller import Poller

_LINGER_SECONDS = 1.0


class ReadBuffer(bytearray):
    """Bytes that were read and are not yet passed on. They count towards the jail's total."""

    __slots__ = ("_memory", "_turns", "allowance", "kept", "share", "undecrypted")

    def __init__(self, poller: Poller, allowance: int) -> None:
        self._memory = poller.memory
        self._turns = poller.turns
        self.share = Share(poller.memory.buffers)
        self.allowance = allowance  # what it may hold however full the jail's buffers are
        self.kept = 0  # what a parser holds beside it
        self.undecrypted = 0  # what TLS holds beside it

    def take(self, size: int | None = None) -> bytes:
        """Remove and return the first bytes, or all of them."""
        data = bytes(memoryview(self)[:size])
        del self[:size]
        return data

    def count_held(self) -> None:
        """Bytes stay counted after they are taken, until the next read: by then they are sent."""
        self.share.set(len(self) + self.kept + self.undecrypted)

    def require_room(self) -> None:
        """Raises OverLimit if the buffer may not grow."""
        self.count_held()
        if len(self) >= self.allowance:
            self._memory.buffers.require(SMALL_READ_BYTES)

    def keep(self, size: int) -> None:
        """Count what a parser holds beside the buffer. Raises OverLimit if there is no room."""
        if size > max(self.kept, self.allowance):
            self._memory.buffers.require(size - self.kept)
        self.share.set(self.share.size + size - self.kept)
        self.kept = size

    async def turn(self) -> None:
        """Let other connections go first, if the loop is busy, before working on these bytes."""
        await self._turns.take(is_long=len(self) >= SMALL_READ_BYTES)

    def release(self, size_of_stream: int) -> Remains:
        """The stream keeps the result, so that it counts as garbage until the stream is freed."""
        remains = Remains(self._memory.garbage, size_of_stream + self.share.size)
        self.share.set(0)
        return remains


class Stream(Protocol):
    poller: Poller
    buffer: ReadBuffer
    is_broken: bool
    is_finished: bool  # we will send no more

    async def fill(self) -> bool:
        """Add to the buffer. Returns False at the end of the stream."""

    async def send(self, data: bytes) -> None: ...

    def finish(self) -> None:
        """Half-close: tell the peer that no more is coming."""

    async def until_over(self) -> None:
        """Wait, reading nothing, until both directions are closed or the peer is gone."""

    async def reset(self) -> None:
        """Close with a reset, but only after what was sent has arrived: a reset discards it."""


async def discard(stream: Stream) -> None:
    """Read to the end. Closing with bytes unread sends a reset, which can wipe out a reply."""
    stream.buffer.clear()
    while await stream.fill():
        stream.buffer.clear()


async def say_last(stream: Stream, data: bytes) -> None:
    with suppress(OSError):
        async with asyncio.timeout(_LINGER_SECONDS):
            await stream.send(data)
            stream.finish()
            await discard(stream)
