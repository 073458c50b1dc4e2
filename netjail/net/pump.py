"""Moves bytes between two streams, with back-pressure, half-close and resets passed on."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from os import read, splice, write

from netjail.net.poller import PIPE_BYTES
from netjail.net.stream import Stream
from netjail.net.tcp_stream import TcpStream

_SMALL_BYTES = 8 * 1024

Direction = Callable[[Stream, Stream], Awaitable[object]]


async def copy(source: Stream, sink: Stream, size: int = sys.maxsize) -> bool:
    """Copy `size` bytes. Returns False if the source ends first."""
    while size:
        if source.buffer:
            taken = min(size, len(source.buffer))
            size -= taken
            await sink.send(source.buffer.take(taken))
            continue
        if isinstance(source, TcpStream) and isinstance(sink, TcpStream):
            source.buffer.count_held()
            size -= await _FastPath(source, sink, size).run()
        if size and not source.buffer and not await source.fill():
            return False
    return True


async def bridge(
    client: Stream, server: Stream, upload: Direction = copy, download: Direction = copy
) -> None:
    """Run both directions until one side is done with the connection."""
    await race(_one_way(upload, client, server), _one_way(download, server, client))
    if server.is_broken != client.is_broken:
        await (client if server.is_broken else server).reset()


async def race(*runners: Awaitable[object]) -> None:
    """Until the first of them ends or fails. The others are then cancelled."""
    tasks = list(map(asyncio.ensure_future, runners))
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await _cancel(tasks)
    tasks.clear()  # a failure refers to this frame, which must not refer back and keep it alive
    while done:
        done.pop().result()


async def _cancel(tasks: list[asyncio.Task[object]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def _one_way(direction: Direction, source: Stream, sink: Stream) -> None:
    # When only the sink breaks, the other direction still has the sink's last words to deliver.
    with suppress(OSError):
        await direction(source, sink)
        if not source.is_broken:
            sink.finish()
    if not source.is_broken:
        await source.until_over()


class _FastPath:
    """Moves bytes straight from the poller, with no task switch.

    Small messages are cheapest copied, and bulk is cheapest spliced through a pipe. It stops at
    anything unusual, leaving what it could not pass on in the source's buffer. The last of an
    allowance is unusual too: only `send` counts it out to the byte.
    """

    __slots__ = ("_from", "_left", "_sink", "_size", "_source", "_stopped", "_to")

    def __init__(self, source: TcpStream, sink: TcpStream, size: int) -> None:
        self._source, self._sink = source, sink
        self._from, self._to = source.descriptor, sink.descriptor
        self._size = self._left = size
        self._stopped: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self) -> int:
        self._go_on()
        try:
            await self._stopped
        finally:
            self._source.watch_readable(None)
            self._sink.watch_writable(None)
        return self._size - self._left

    def _go_on(self) -> None:
        self._sink.watch_writable(None)
        self._source.watch_readable(self._copy if self._left > _SMALL_BYTES else self._splice)

    def _copy(self) -> None:
        if self._sink.is_short_of(_SMALL_BYTES):
            self._stop(b"")
            return
        try:
            data = read(self._from, _SMALL_BYTES)
        except OSError as error:
            self._stop_reading(error)
            return
        try:
            passed = write(self._to, data)
        except OSError as error:
            passed = self._nothing_written(error)
        self._left -= passed
        self._sink.count_sent(passed)
        if not data or passed < len(data):
            self._stop(data[passed:])
        elif passed == _SMALL_BYTES or self._left <= _SMALL_BYTES:
            self._source.on_readable = self._splice

    def _splice(self) -> None:
        if self._sink.is_short_of(PIPE_BYTES):
            self._stop(b"")
            return
        # What the sink will not take has to leave the shared pipe by copying, so take no more.
        if (room := self._sink.room()) <= 0:
            self._source.watch_readable(None)
            self._sink.watch_writable(self._go_on)
            return
        poller = self._source.poller
        pipe_out, pipe_in = poller.pipe
        most = PIPE_BYTES if poller.memory.buffers.has_room(PIPE_BYTES) else _SMALL_BYTES
        try:
            taken = splice(self._from, pipe_in, min(self._left, room, most))
        except OSError as error:
            self._stop_reading(error)
            return
        try:
            passed = splice(pipe_out, self._to, taken)
        except OSError as error:
            passed = self._nothing_written(error)
        self._left -= passed
        self._sink.count_sent(passed)
        if not taken or passed < taken or not self._left:
            self._stop(read(pipe_out, taken - passed))
        elif taken < _SMALL_BYTES and self._left > _SMALL_BYTES:
            self._source.on_readable = self._copy

    def _nothing_written(self, error: OSError) -> int:
        self._sink.is_broken |= not isinstance(error, BlockingIOError)
        return 0

    def _stop_reading(self, error: OSError) -> None:
        # Blocking although readable means urgent data, which only an ordinary read gets past.
        if not isinstance(error, BlockingIOError):
            self._source.is_broken = True
            if not self._stopped.done():
                self._stopped.set_exception(error)
        self._stop(b"")

    def _stop(self, unsent: bytes) -> None:
        self._source.buffer.extend(unsent)
        self._source.buffer.count_held()
        self._source.on_readable = None
        if not self._stopped.done():
            self._stopped.set_result(None)
