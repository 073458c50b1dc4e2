"""Puts together every ClientHello that a QUIC client sends from one socket to one server.

There may be several: a Retry or a new connection starts afresh with other keys, and a server may
ask for a second hello. Their pieces may come in any order, and more than once.

The closing of a connection cannot be seen, so the one that has been quiet longest is forgotten to
make room. Its server may still have it, so no Initial may go to any id that could lead there.
"""

from netjail.wire import WireError
from netjail.wire.quic_initial import (
    VERSIONS,
    Initial,
    crypto_frames,
    ids_addressed_in,
    ids_of,
    initial_keys,
    initials_in,
    is_retry,
    leading_initial,
    opened,
)
from netjail.wire.tls import ClientHello, parse_message

MAX_CONNECTIONS = 16
MAX_BYTES = 32 * 1024  # of all their hellos together
_MAX_HELLOS = 2  # of one connection
_MAX_IDS = 8  # of one connection, which needs two
_MAX_UNMATCHED_IDS = 128
_MESSAGE_HEADER_BYTES = 4
_TOO_LONG = "the ClientHellos on one QUIC association are too long"


class QuicHellos:
    def __init__(self) -> None:
        self._connections: dict[bytes, _Connection] = {}  # by the id that gives their keys
        self._unmatched_ids: set[bytes] = set()  # the server's, of no connection that we can tell
        self._forgotten_ids: set[bytes] = set()
        self._has_forgotten = False

    @property
    def are_whole(self) -> bool:
        """Whether all that was fed belongs to a hello that has been returned."""
        return all(each.is_whole for each in self._connections.values())

    def feed(self, datagram: bytes) -> list[ClientHello]:
        """The hellos that this datagram completes."""
        initials, hellos = initials_in(datagram), []
        if not (initials or self._connections):
            raise WireError("it does not open with a QUIC Initial")
        in_use = []
        for initial in initials:
            connection, frames = self._open(initial)
            connection.ids.update(ids_addressed_in(datagram))
            if len(connection.ids) > _MAX_IDS:
                raise WireError(f"a QUIC connection's Initials go to more than {_MAX_IDS} ids")
            in_use.append(connection)
            for offset, data in crypto_frames(frames):
                if offset + len(data) > MAX_BYTES:
                    raise WireError(_TOO_LONG)
                connection.put(offset, data)
            hellos += connection.new_hellos()
        self._make_room(in_use)
        return hellos

    def note_answer(self, datagram: bytes) -> None:
        """Learns whose id the server gives in a long header. Only its Initial's keys show that."""
        servers_id = ids_of(datagram).source
        is_known = any(each.servers_id == servers_id for each in self._connections.values())
        if is_known or is_retry(datagram):  # a server keeps nothing under a Retry's id
            return
        self._unmatched_ids.add(servers_id)
        if len(self._unmatched_ids) > _MAX_UNMATCHED_IDS:
            raise WireError(
                f"the server gave over {_MAX_UNMATCHED_IDS} QUIC ids that match no recent "
                "connection; open fewer at once from one socket"
            )
        if initial := leading_initial(datagram):
            for first_id, connection in reversed(self._connections.items()):
                if connection.is_answered_by(initial, first_id):
                    connection.servers_id = servers_id
                    connection.ids.add(servers_id)
                    self._unmatched_ids.remove(servers_id)
                    return

    def take_forgotten_ids(self) -> set[bytes]:
        """From now on, no Initial that is addressed to one of these may be fed, or sent."""
        ids, self._forgotten_ids = self._forgotten_ids, set()
        return ids

    def is_in_doubt(self, connection_id: bytes) -> bool:
        """Whether it too could lead to a forgotten connection. With none, the port leads there."""
        return self._has_forgotten and (not connection_id or connection_id in self._unmatched_ids)

    def _make_room(self, in_use: list["_Connection"]) -> None:
        for first_id, connection in tuple(self._connections.items()):
            if self._excess() and connection.is_whole and connection not in in_use:
                del self._connections[first_id]
                self._forgotten_ids |= connection.ids | self._unmatched_ids
                self._unmatched_ids.clear()
                self._has_forgotten = True
        if excess := self._excess():
            raise WireError(excess)

    def _excess(self) -> str | None:
        if len(self._connections) > MAX_CONNECTIONS:
            return f"more than {MAX_CONNECTIONS} QUIC connections have unfinished hellos"
        size = sum(each.size for each in self._connections.values())
        return _TOO_LONG if size > MAX_BYTES else None

    def _open(self, initial: Initial) -> tuple["_Connection", bytes]:
        """Every key is tried, since a packet can be made that says different things under two.

        That goes for both versions' keys: after a change of version, aioquic keeps the old ones.
        """
        candidates = {initial.destination_id: _Connection()} | self._connections
        readings = [
            (first_id, *reading)
            for first_id, connection in candidates.items()
            for keys in (initial_keys(version, first_id) for version in VERSIONS.values())
            if (reading := opened(initial, keys, connection.expected_number))
        ]
        if len(readings) != 1:
            raise WireError("a QUIC Initial cannot be read")
        [(first_id, number, frames)] = readings
        self._connections.pop(first_id, None)  # the latest comes last
        connection = self._connections[first_id] = candidates[first_id]
        connection.expected_number = max(connection.expected_number, number + 1)
        return connection, frames


class _Connection:
    def __init__(self) -> None:
        self.expected_number = 0
        self.ids: set[bytes] = set()  # all that it was addressed by, and its server's
        self.servers_id: bytes | None = None
        self._answers_tried = 0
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

    def is_answered_by(self, initial: Initial, first_id: bytes) -> bool:
        """The tries are few, since a server chooses how many answers there are."""
        if self.servers_id is not None or self._answers_tried == MAX_CONNECTIONS:
            return False
        self._answers_tried += 1
        keys = (initial_keys(version, first_id, b"server") for version in VERSIONS.values())
        return any(opened(initial, each, expected_number=0) for each in keys)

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
