"""A body as a handler reads it, and what is kept of it meanwhile."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from netjail.net.memory import Room
from netjail.wire.http import Headers, values

Send = Callable[[bytes], Awaitable[None]]
PIECE_BYTES = 64 * 1024


class Body(Protocol):
    """As an adapter gives it."""

    room: Room  # the adapter empties it, once the body has been passed on

    async def invite(self) -> None:
        """Answer `Expect: 100-continue` in the server's place."""

    async def read(self) -> bytes:
        """The next piece, without its framing. It is empty at the end, after any trailers."""


class HeldBody:
    """The start of a body, or all of it."""

    def __init__(self, body: Body, headers: Headers) -> None:
        self.data = bytearray()
        self.is_whole = False
        self.has_failed = False  # so bytes may be missing, and the rest must not go out
        self._body = body
        self._declared = declared_size(headers)
        self._counted = 0

    async def read(self, size: int) -> bytearray:
        """At least `size` bytes from the start, or all that there are."""
        had_failed, self.has_failed = self.has_failed, True
        await self._count(min(size, self._declared))  # so a large one waits with its sender
        while len(self.data) < size and not self.is_whole:
            piece = await self._next()
            await self._count(len(self.data) + len(piece))
            self.data += piece
            self.is_whole = not piece
        self.has_failed = had_failed
        return self.data

    async def pass_on(self, send: Send) -> None:
        """What was read, and then the rest as it comes."""
        for start in range(0, len(self.data), PIECE_BYTES):
            piece = bytes(memoryview(self.data)[start : start + PIECE_BYTES])
            await self._body.room.unless_stalled(send(piece))
        self._let_go()
        while not self.is_whole and (piece := await self._body.read()):
            await send(piece)

    async def discard(self) -> None:
        self._let_go()
        await self.discard_rest()
        self.has_failed = True

    async def discard_rest(self) -> None:
        while not (self.is_whole or self.has_failed):
            self.is_whole = not await self._next()

    async def _next(self) -> bytes:
        return await self._body.room.unless_stalled(self._body.read())

    def _let_go(self) -> None:
        self.data = bytearray()
        self._body.room.empty()

    async def _count(self, size: int) -> None:
        if size > self._counted:
            await self._body.room.receive(size - self._counted)
            self._counted = size


def declared_size(headers: Headers) -> int:
    lengths = filter(bytes.isdigit, values(headers, b"content-length"))
    return max((int(length.lstrip(b"0")[:20] or 0) for length in lengths), default=0)
