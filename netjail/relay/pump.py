"""Moves bytes between two streams, with back-pressure, half-close and resets passed on."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from os import splice

from netjail.relay.stream import PIPE_BYTES, Stream

Direction = Callable[[Stream, Stream], Awaitable[object]]


async def copy(source: Stream, sink: Stream, size: int = sys.maxsize) -> bool:
    """Copy `size` bytes. Returns False if the source ends first."""
    while size:
        if source.buffer:
            data = source.take(size)
            size -= len(data)
            await sink.send(data)
            continue
        size -= await _Splicer(source, sink, size).run()
        if size and not source.buffer and not await source.fill():
            return False
    return True


async def bridge(
    client: Stream, server: Stream, upload: Direction = copy, download: Direction = copy
) -> None:
    """Run both directions until one side is done with the connection."""
    directions = [
        asyncio.create_task(_one_way(upload, client, server)),
        asyncio.create_task(_one_way(download, server, client)),
    ]
    try:
        done, _ = await asyncio.wait(directions, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for direction in directions:
            direction.cancel()
        await asyncio.gather(*directions, return_exceptions=True)
    for direction in done:
        direction.result()
    if server.is_broken != client.is_broken:
        await (client if server.is_broken else server).reset()


async def _one_way(direction: Direction, source: Stream, sink: Stream) -> None:
    # When only the sink breaks, the other direction still has the sink's last words to deliver.
    with suppress(OSError):
        await direction(source, sink)
        if not source.is_broken:
            sink.finish()
    if not source.is_broken:
        await source.until_over()


class _Splicer:
    """The fast path: socket to pipe to socket, straight from the poller, with no task switch.

    It stops at anything unusual, leaving what it could not pass on in the source's buffer.
    """

    def __init__(self, source: Stream, sink: Stream, size: int) -> None:
        self._source = source
        self._sink = sink
        self._size = self._left = size
        self._pipe_out, self._pipe_in = source.poller.pipe
        self._stopped: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self) -> int:
        self._source.watch_readable(self._move)
        try:
            await self._stopped
        finally:
            self._source.watch_readable(None)
            self._sink.bytes_sent += self._size - self._left
        return self._size - self._left

    def _move(self) -> None:
        if self._stopped.done():
            return
        try:
            taken = splice(self._source.descriptor, self._pipe_in, min(self._left, PIPE_BYTES))
        except BlockingIOError:
            taken = 0  # urgent data, which only an ordinary read gets past
        except OSError as error:
            self._source.is_broken = True
            self._stopped.set_exception(error)
            return
        try:
            passed = splice(self._pipe_out, self._sink.descriptor, taken)
        except OSError as error:
            self._sink.is_broken |= not isinstance(error, BlockingIOError)
            passed = 0
        self._left -= passed
        if passed < taken:
            self._source.buffer += os.read(self._pipe_out, taken - passed)
        if not (0 < passed == taken and self._left):
            self._stopped.set_result(None)
