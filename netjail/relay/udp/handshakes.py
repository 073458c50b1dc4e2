"""Follows the QUIC handshakes on one association."""

from netjail.net.datagram_socket import Batch
from netjail.relay.tls import host_name_in
from netjail.relay.udp.connection_ids import ConnectionIds, Owner
from netjail.wire.quic_hellos import QuicHellos
from netjail.wire.quic_initial import has_long_header, ids_of, initials_in


class Handshakes:
    def __init__(self, ids: ConnectionIds) -> None:
        self.names: list[str | None] = []  # of the hellos so far, each once
        self._hellos = QuicHellos()
        self._ids = ids
        self._owner = Owner()

    @property
    def are_whole(self) -> bool:
        return self._hellos.are_whole

    def read(self, datagram: bytes) -> None:
        for name in map(host_name_in, self._hellos.feed(datagram)):
            if name not in self.names:
                self.names.append(name)

    def claim_ids(self, datagram: bytes) -> None:
        """Call just before it is sent, so that a refused client may try again with its id."""
        for initial in initials_in(datagram):
            self._ids.claim(initial.destination_id, self._owner)
            self._ids.claim(ids_of(datagram).destination, self._owner)  # a server may go by this

    def claim_servers_ids(self, answers: Batch) -> None:
        """Call before the client learns of them."""
        if answers.first_bytes().isascii():  # the quick way to see that no header is long
            return
        for datagram in filter(has_long_header, answers.datagrams()):
            self._ids.claim(ids_of(datagram).source, self._owner)
