"""The jail's end of an association. Only connection tracking knows where it meant to send."""

import math
import socket
import time
from contextlib import suppress
from typing import Any

from netjail.net.datagram_socket import Batch
from netjail.net.socket_tables import SocketTables, ends_of
from netjail.relay.marked_packets import MarkedPackets
from netjail.relay.udp.path_mtus import PathMtus

_TRUSTED_SECONDS = 1.0  # the kernel keeps an entry for 30 after its last datagram


class Client:
    def __init__(
        self,
        listener: socket.socket,
        peer: Any,
        tables: SocketTables,
        marked: MarkedPackets,
        mtus: PathMtus,
    ) -> None:
        self._listener = listener
        self._peer = peer
        self._tables = tables
        self._marked = marked
        self._mtus = mtus
        self.arrived = ends_of(socket.IPPROTO_UDP, peer, listener.getsockname())
        self.ends = tables.before_redirection(self.arrived)  # None if the kernel does not say
        self._confirmed_at = time.monotonic()

    def is_current(self) -> bool:
        """Once the kernel has forgotten it, the same port may stand for another destination."""
        if (now := time.monotonic()) > self._confirmed_at + _TRUSTED_SECONDS:
            if self._tables.before_redirection(self.arrived) != self.ends:
                return False
            self._confirmed_at = now
        return True

    def send(self, answers: Batch) -> int:
        """They appear to come from the destination. Returns how many bytes went."""
        with suppress(OSError):
            return answers.send(self._listener, self._peer) if self.is_current() else 0
        return 0

    def keep(self, seconds: float) -> None:
        """Have the kernel remember a silent client, so that a late answer still reaches it."""
        self._tables.keep_redirection(self.arrived, math.ceil(seconds))

    def follow_path(self, largest: int | None) -> None:
        if self.ends:
            self._mtus.follow(self.ends.address, largest)

    def refuse(self) -> None:
        if self.ends:
            self._marked.refuse_datagram(self.ends)
