"""Counts what a jail makes the supervisor hold, and refuses new work past a total."""

from typing import Self

from netjail.net.errors import OverLimit
from netjail.net.garbage import Garbage

KIB = 1024
MIB = 1024 * KIB

BUFFER_TOTAL = 32 * MIB
SMALL_READ_BYTES = 4 * KIB  # always granted, so that no connection is starved
# What the objects behind each thing take, apart from the bytes that it buffers.
CONNECTION_BYTES = 20 * KIB
INSPECTED_TLS_BYTES = 160 * KIB
HTTP2_STREAM_BYTES = 6 * KIB
FIELD_BYTES = 128

_MIN_STATE_TOTAL = 160 * MIB
_READ_AHEAD_BYTES = 256 * KIB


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


class Memory:
    def __init__(self, max_connections: int) -> None:
        state_total = max(_MIN_STATE_TOTAL, max_connections * CONNECTION_BYTES)
        self.state = Pool(state_total, "of connections and streams; raise limits.connections")
        self.buffers = Pool(BUFFER_TOTAL, "of unfinished heads and unread data; send fewer at once")
        self.garbage = Garbage()

    def read_size(self, most: int) -> int:
        """Reads shrink as buffers fill, so stalled transfers leave half of the total for heads."""
        spare = self.buffers.total // 2 - self.buffers.held
        return min(most, max(SMALL_READ_BYTES, spare // 64))

    def read_ahead(self) -> int:
        """How far a new HTTP/2 download may run ahead of its client, which hides a round trip."""
        return _READ_AHEAD_BYTES if self.buffers.held < self.buffers.total // 8 else 0
