"""Sends a held SYN again inside the jail, marked with what the ruleset is to do with it."""

import socket
from collections.abc import Mapping
from contextlib import suppress

from netjail.wire.syn import Fate, Syn


class SynSender:
    def __init__(self, sockets: Mapping[tuple[int, Fate], socket.socket]) -> None:
        """There is a raw socket for each IP version and mark."""
        self._sockets = sockets

    def send(self, syn: Syn, fate: Fate) -> None:
        sender = self._sockets[syn.address.version, fate]
        with suppress(OSError):  # which is how the ruleset's rejection comes back to us
            sender.sendto(syn.as_packet(), (str(syn.address), 0))
