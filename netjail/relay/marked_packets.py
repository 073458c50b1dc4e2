"""Sends a packet inside the jail as its client would, marked with what the ruleset is to do."""

import socket
from collections.abc import Mapping
from contextlib import suppress

from netjail.wire.ends import Ends
from netjail.wire.packets import empty_datagram
from netjail.wire.syn import Fate, Syn


class MarkedPackets:
    def __init__(self, sockets: Mapping[tuple[int, Fate], socket.socket]) -> None:
        """There is a raw socket for each IP version and mark."""
        self._sockets = sockets

    def send_syn(self, syn: Syn, fate: Fate) -> None:
        self._send(syn.as_packet(), syn.ends, fate)

    def refuse_datagram(self, ends: Ends) -> None:
        """The client hears that the port is closed, and need not wait for its timeout."""
        self._send(empty_datagram(ends), ends, Fate.REFUSE)

    def _send(self, packet: bytes, ends: Ends, fate: Fate) -> None:
        sender = self._sockets[ends.address.version, fate]
        with suppress(OSError):  # which is how the ruleset's rejection comes back to us
            sender.sendto(packet, (str(ends.address), 0))
