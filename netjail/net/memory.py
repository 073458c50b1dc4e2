"""Counts what a jail makes the supervisor hold, and refuses new work past a total."""

import asyncio
import ctypes
import gc
from collections.abc import Awaitable
from typing import Self, TypeVar

from netjail.net.errors import OverLimit
from netjail.net.time_limits import Countdown

_MAX_BYTES = 32 * 1024 * 1024
_RARELY = 500  # Python's own threshold is 10

KIB = 1024
MIB = 1024 * KIB

BUFFER_TOTAL = 32 * MIB
SMALL_READ_BYTES = 4 * KIB  # always granted, so that no connection is starved
# What the objects behind each thing take, apart from the bytes that it buffers.
CONNECTION_BYTES = 20 * KIB
INSPECTED_TLS_BYTES = 160 * KIB
HTTP2_STREAM_BYTES = 6 * KIB
FIELD_BYTES = 128

SMALL_BODY_BYTES = 12 * MIB
SMALL_BODIES_TOTAL = 32 * MIB
LARGE_BODY_BYTES = 48 * MIB
STALL_SECONDS = 15
LARGE_BODIES = 2
HUGE_BODY_BYTES = 544 * MIB  # one of the large may grow to this
# A few bytes can stand for many once decompressed or parsed, so the most depends on what came.
ANY_BODY_BYTES = 128 * MIB
BYTES_PER_BYTE_SENT = 4

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_TINY_BODY_BYTES = 256 * KIB
_MIN_STATE_TOTAL = 160 * MIB
_READ_AHEAD_BYTES = 256 * KIB
_Result = TypeVar("_Result")


class Garbage:
    """Runs a full collection only when ended connections have left enough to collect.

    One holds up every connection, for longer the more there are. Python would start one whenever
    their number grows, when there is nothing to find.
    """

    def __init__(self) -> None:
        self.size = 0
        self._survived = 0
        gc.set_threshold(*gc.get_threshold()[:2], _RARELY)

    def collect_if_due(self) -> None:
        self._survived = min(self._survived, self.size)
        if self.size - self._survived > _MAX_BYTES:
            gc.collect()
            self._survived = self.size


class Remains:
    """Given to an object whose work is over. It counts as garbage until that object is freed."""

    def __init__(self, garbage: Garbage, size: int) -> None:
        self._garbage, self._size = garbage, size
        garbage.size += size

    def __del__(self) -> None:
        self._garbage.size -= self._size


class Pool:
    def __init__(self, total: int, complaint: str) -> None:
        self.total = total
        self.held = 0
        self._complaint = complaint

    def has_room(self, size: int) -> bool:
        return self.held + size <= self.total

    def require(self, size: int) -> None:
        if not self.has_room(size):
            raise OverLimit(f"{self.total // MIB:,} MiB {self._complaint}")


class Share:
    """One holder's part of a pool."""

    __slots__ = ("_pool", "size")

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self.size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.set(0)

    def set(self, size: int) -> None:
        """For what is held already, and is small or was asked for."""
        self._pool.held += size - self.size
        self.size = size

    def claim(self, size: int) -> None:
        if size > self.size:
            self._pool.require(size - self.size)
        self.set(size)


class Bodies:
    """For the bodies that handlers hold. Small ones share a total, and the others take turns."""

    def __init__(self) -> None:
        self.small = Pool(SMALL_BODIES_TOTAL, "")
        self.large = asyncio.Semaphore(LARGE_BODIES)
        self.huge = asyncio.Semaphore(1)
        self.waiting = 0

    async def take(self, turn: asyncio.Semaphore) -> None:
        self.waiting += 1
        try:
            await turn.acquire()
        finally:
            self.waiting -= 1

    def has_room_for_small(self, size: int, growth: int) -> bool:
        """A quarter is kept for tiny ones, so that they do not queue behind the large."""
        kept = 0 if size <= _TINY_BODY_BYTES else SMALL_BODIES_TOTAL // 4
        return size <= SMALL_BODY_BYTES and self.small.has_room(growth + kept)


def map_large_blocks() -> None:
    """Left to itself, glibc keeps blocks of up to 32 MiB in its heap, and copies them to grow."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 2 * MIB)
        mallopt(_M_TRIM_THRESHOLD, 4 * MIB)


class Room:
    """For one body and what is made of it. None waits for a smaller one, so none deadlocks."""

    __slots__ = ("_bodies", "_is_huge", "_is_large", "_sent", "_share", "size")

    def __init__(self, bodies: Bodies) -> None:
        self._bodies = bodies
        self._share = Share(bodies.small)
        self._is_large = self._is_huge = False
        self.size = self._sent = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.empty()

    async def receive(self, growth: int) -> None:
        """For bytes as a peer sends them."""
        self._sent += growth
        await self.grow(growth)

    async def grow(self, growth: int) -> None:
        """For what is made of them."""
        size = self.size + growth
        if size > (most := min(HUGE_BODY_BYTES, ANY_BODY_BYTES + BYTES_PER_BYTE_SENT * self._sent)):
            raise OverLimit(f"reading this body may take {most // MIB} MiB; send less at once")
        if growth and not (self._is_large or self._bodies.has_room_for_small(size, growth)):
            await self._bodies.take(self._bodies.large)
            self._is_large = True
        if size > LARGE_BODY_BYTES and not self._is_huge:
            await self._bodies.take(self._bodies.huge)
            self._is_huge = True
        self.size = size
        self._share.set(0 if self._is_large else size)

    async def unless_stalled(self, step: Awaitable[_Result]) -> _Result:
        """For each wait on a peer. One that has stopped may not keep a turn from others."""
        if not self._is_large:
            return await step
        countdown: Countdown

        def check() -> None:
            nonlocal countdown
            if self._bodies.waiting:
                limit.reschedule(0)
            else:
                countdown = Countdown(STALL_SECONDS, check)

        countdown = Countdown(STALL_SECONDS, check)
        try:
            async with asyncio.timeout(None) as limit:
                return await step
        except TimeoutError:
            if not limit.expired():
                raise
            raise OverLimit(
                f"a large body stood still for {STALL_SECONDS} s while others waited; try again"
            ) from None
        finally:
            countdown.cancel()

    def empty(self) -> None:
        if self._is_large:
            self._bodies.large.release()
        if self._is_huge:
            self._bodies.huge.release()
        self._is_large = self._is_huge = False
        self.size = self._sent = 0
        self._share.set(0)


class Memory:
    def __init__(self, max_connections: int) -> None:
        state_total = max(_MIN_STATE_TOTAL, max_connections * CONNECTION_BYTES)
        self.state = Pool(state_total, "of connections and streams; raise limits.connections")
        self.buffers = Pool(BUFFER_TOTAL, "of unfinished heads and unread data; send fewer at once")
        self.bodies = Bodies()
        self.garbage = Garbage()

    def read_size(self, most: int) -> int:
        """Reads shrink as buffers fill, so stalled transfers leave half of the total for heads."""
        spare = self.buffers.total // 2 - self.buffers.held
        return min(most, max(SMALL_READ_BYTES, spare // 64))

    def read_ahead(self) -> int:
        """How far a new HTTP/2 download may run ahead of its client, which hides a round trip."""
        return _READ_AHEAD_BYTES if self.buffers.held < self.buffers.total // 8 else 0
