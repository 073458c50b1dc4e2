"""Puts together every ClientHello that a QUIC client sends from one socket to one server.

There may be several: a Retry or a new connection starts afresh with other keys, and a server may
ask for a second hello. Their pieces may come in any order, and more than once.
"""

from netjail.wire import WireError
from netjail.wire.client_hello import ClientHello, parse_message
from netjail.wire.quic_initial import (
    VERSIONS,
    Initial,
    client_keys,
    crypto_frames,
    initials_in,
    opened,
)

MAX_CONNECTIONS = 16
MAX_BYTES = 32 * 1024  # of all their hellos together
_MAX_HELLOS = 2  # of one connection
_MESSAGE_HEADER_BYTES = 4


class QuicHellos:
    def __init__(self) -> None:
        self._connections: dict[bytes, _Connection] = {}  # by the id that gives their keys

    @property
    def are_whole(self) -> bool:
        """Whether all that was fed belongs to a hello that has been returned."""
        return all(each.is_whole for each in self._connections.values())

    def feed(self, datagram: bytes) -> list[ClientHello]:
        """The hellos that this datagram completes."""
        initials, hellos = initials_in(datagram), []
        if not (initials or self._connections):
            raise WireError("it does not open with a QUIC Initial")
        for initial in initials:
            connection, frames = self._open(initial)
            others = sum(each.size for each in self._connections.values()) - connection.size
            for offset, data in crypto_frames(frames):
                if others + offset + len(data) > MAX_BYTES:
                    raise WireError("the ClientHellos on one QUIC association are too long")
                connection.put(offset, data)
            hellos += connection.new_hellos()
        return hellos

    def _open(self, initial: Initial) -> tuple["_Connection", bytes]:
        """Every key is tried, since a packet can be made that says different things under two.

        That goes for both versions' keys: after a change of version, aioquic keeps the old ones.
        """
        candidates = {initial.destination_id: _Connection()} | self._connections
        readings = [
            (first_id, *reading)
            for first_id, connection in candidates.items()
            for keys in (client_keys(version, first_id) for version in VERSIONS.values())
            if (reading := opened(initial, keys, connection.expected_number))
        ]
        if len(readings) != 1:
            raise WireError("a QUIC Initial cannot be read")
        [(first_id, number, frames)] = readings
        connection = self._connections[first_id] = candidates[first_id]
        if len(self._connections) > MAX_CONNECTIONS:
            raise WireError(f"more than {MAX_CONNECTIONS} QUIC connections share one association")
        connection.expected_number = max(connection.expected_number, number + 1)
        return connection, frames


class _Connection:
    def __init__(self) -> None:
        self.expected_number = 0
        self._data = bytearray()
        self._is_known = bytearray()  # 0xFF for each byte of data that has come
        self._parsed = 0
        self._hellos = 0

    @property
    def size(self) -> int:
        return len(self._data)

    @property
    def is_whole(self) -> bool:
        return self._hellos > 0 and self._parsed == self.size

    def put(self, offset: int, data: bytes) -> None:
        end = offset + len(data)
        for buffer in self._data, self._is_known:
            buffer.extend(bytes(max(0, end - len(buffer))))
        before, known = self._data[offset:end], self._is_known[offset:end]
        # `known` masks the bytes that have not come, which are zero in `before`.
        if int.from_bytes(data) & int.from_bytes(known) != int.from_bytes(before):
            raise WireError("two QUIC packets disagree about the ClientHello")
        self._data[offset:end], self._is_known[offset:end] = data, b"\xff" * len(data)

    def new_hellos(self) -> list[ClientHello]:
        hellos = []
        while message := self._next_message():
            self._parsed += len(message)
            self._hellos += 1
            if self._hellos > _MAX_HELLOS:
                raise WireError("a QUIC connection has a third ClientHello")
            hellos.append(parse_message(message))
        return hellos

    def _next_message(self) -> bytes:
        gap = self._is_known.find(0)
        unread = self._data[self._parsed : gap if gap >= 0 else None]
        end = _MESSAGE_HEADER_BYTES + int.from_bytes(unread[1:_MESSAGE_HEADER_BYTES])
        return bytes(unread[:end]) if len(unread) >= end else b""
