"""Follows the QUIC handshakes on one association."""

from netjail.net.datagram_socket import Batch
from netjail.net.errors import OverLimit
from netjail.relay.tls import host_name_in
from netjail.relay.udp.connection_ids import ConnectionIds, Owner
from netjail.wire.quic_hellos import QuicHellos
from netjail.wire.quic_initial import has_long_header, ids_addressed_in, ids_of

MAX_NAMES = 64


class Handshakes:
    def __init__(self, ids: ConnectionIds) -> None:
        self.names: list[str | None] = []  # of the hellos so far, each once
        self._hellos = QuicHellos()
        self._ids = ids
        self._owner = Owner()

    @property
    def are_whole(self) -> bool:
        return self._hellos.are_whole

    def read(self, datagram: bytes) -> bool:
        """Returns False if it must be dropped, since it could add to a hello that is forgotten."""
        if any(map(self._may_be_forgotten, ids_addressed_in(datagram))):
            return False
        for name in map(host_name_in, self._hellos.feed(datagram)):
            if name not in self.names:
                self.names.append(name)
        if len(self.names) > MAX_NAMES:
            raise OverLimit(f"one socket has named {MAX_NAMES} hosts at one address; use another")
        for connection_id in self._hellos.take_forgotten_ids():
            self._ids.retire(connection_id, self._owner)
        return True

    def claim_ids(self, datagram: bytes) -> None:
        """Call just before it is sent, so that a refused client may try again with its id."""
        for connection_id in ids_addressed_in(datagram):
            self._ids.claim(connection_id, self._owner)

    def claim_servers_ids(self, answers: Batch) -> None:
        """Call before the client learns of them."""
        if answers.first_bytes().isascii():  # the quick way to see that no header is long
            return
        for datagram in filter(has_long_header, answers.datagrams()):
            if not self._ids.is_retired(servers_id := ids_of(datagram).source, self._owner):
                self._ids.claim(servers_id, self._owner)
                self._hellos.note_answer(datagram)

    def _may_be_forgotten(self, connection_id: bytes) -> bool:
        is_retired = self._ids.is_retired(connection_id, self._owner)
        return is_retired or self._hellos.is_in_doubt(connection_id)
