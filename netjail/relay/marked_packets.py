"""Sends a packet inside the jail as its client would, marked with what the ruleset is to do."""

import socket
import time
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress

from netjail.wire.packets import Ends, Fate, Syn, empty_datagram

_MAX_ANSWERED = 8192
_ANSWERED_SECONDS = 0.5


class AnsweredSyns:
    """A client repeats its SYN while it waits, and we may read those repeats after our answer."""

    def __init__(self) -> None:
        self._times: OrderedDict[bytes, float] = OrderedDict()

    def __contains__(self, syn: Syn) -> bool:
        return syn.identity in self._times

    def add(self, syn: Syn) -> None:
        self._times[syn.identity] = time.monotonic()
        if len(self._times) > _MAX_ANSWERED:
            self._times.popitem(last=False)

    def on_all_read(self) -> None:
        """A repeat that comes after this shows that the answer was lost."""
        long_ago = time.monotonic() - _ANSWERED_SECONDS
        while self._times and next(iter(self._times.values())) < long_ago:
            self._times.popitem(last=False)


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
