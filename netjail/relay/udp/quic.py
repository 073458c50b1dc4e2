"""Follows the QUIC handshakes on each association, and keeps a connection's Initials on one.

A server puts a hello together by connection id, whichever port its pieces come from. Two
associations could otherwise each send half of a hello that neither of them has shown whole.
"""

import time
from dataclasses import dataclass, field

from netjail.net.datagram_socket import Batch
from netjail.net.errors import OverLimit
from netjail.relay.tcp.uninspected import host_name_in
from netjail.wire import WireError
from netjail.wire.quic_hellos import QuicHellos
from netjail.wire.quic_initial import has_long_header, ids_addressed_in, ids_of

MAX_IDS = 50_000
KEPT_SECONDS = 300.0  # well past the time that a server waits for the rest of a hello

MAX_NAMES = 64


@dataclass(eq=False, slots=True)
class Owner:
    """Stands for an association, and outlives it."""

    claimed_at: float = field(default_factory=time.monotonic)
    retired_by: "Owner | None" = None  # if it only keeps an id from being used


class ConnectionIds:
    def __init__(self) -> None:
        self._owners: dict[bytes, Owner] = {}

    def claim(self, connection_id: bytes, owner: Owner) -> None:
        owner.claimed_at = time.monotonic()
        if not connection_id:  # a server that uses none goes by the client's port
            return
        self._require_room(connection_id)
        if self._owners.setdefault(connection_id, owner) is not owner:
            raise WireError("its QUIC connection id belongs to another socket")

    def retire(self, connection_id: bytes, owner: Owner) -> None:
        """Nobody may use it now. It lapses in its own time, though its association lives on."""
        if connection_id:
            self._require_room(connection_id)
            self._owners[connection_id] = Owner(retired_by=owner)

    def is_retired(self, connection_id: bytes, by: Owner) -> bool:
        owner = self._owners.get(connection_id)
        return owner is not None and owner.retired_by is by

    def forget_old(self) -> None:
        oldest = time.monotonic() - KEPT_SECONDS
        self._owners = {x: owner for x, owner in self._owners.items() if owner.claimed_at > oldest}

    def _require_room(self, connection_id: bytes) -> None:
        if connection_id not in self._owners and len(self._owners) >= MAX_IDS:
            raise OverLimit(f"{MAX_IDS:,} QUIC connection ids are in use; reuse connections")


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
