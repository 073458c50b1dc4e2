"""The jail's end of an association. Only connection tracking knows where it meant to send."""

import asyncio
import math
import socket
import time
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from netjail.net.datagram_socket import Batch
from netjail.net.socket_tables import SocketTables, ends_of
from netjail.relay.marked_packets import MarkedPackets
from netjail.relay.refusals import DecisionLog, Refused
from netjail.relay.udp.path_mtus import PathMtus

_TRUSTED_SECONDS = 1.0  # the kernel keeps an entry for 30 after its last datagram

_KEPT_SECONDS = 1.0
_MAX_KEPT = 4096
_ANSWERED_ONE_BY_ONE = 16  # the rest are only counted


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


@dataclass(slots=True)
class _Kept:
    client: Client
    refusal: Refused
    timer: asyncio.TimerHandle
    repeats: int = 0


class RefusedClients:
    """Refuses a client's next datagrams without a new look, and at little cost in a flood."""

    def __init__(self, log: DecisionLog) -> None:
        self.has_seen_a_flood = False
        self._log = log
        self._kept: dict[Hashable, _Kept] = {}

    def remember(self, key: Hashable, client: Client, refusal: Refused, count: int = 1) -> None:
        """`count` datagrams are on record already."""
        self.has_seen_a_flood |= count > _ANSWERED_ONE_BY_ONE
        if key in self._kept:
            self._forget(key)
        if len(self._kept) >= _MAX_KEPT:
            self._forget(next(iter(self._kept)))
        timer = asyncio.get_running_loop().call_later(_KEPT_SECONDS, self._forget, key)
        self._kept[key] = _Kept(client, refusal, timer)

    def refuse_again(self, key: Hashable) -> bool:
        """Returns False if this client was not refused just now."""
        if (kept := self._kept.get(key)) is None:
            return False
        kept.repeats += 1
        if kept.repeats <= _ANSWERED_ONE_BY_ONE:
            self._record(kept, 1)
            kept.client.refuse()
        return True

    def forget_all(self) -> None:
        for key in tuple(self._kept):
            self._forget(key)

    def _forget(self, key: Hashable) -> None:
        kept = self._kept.pop(key)
        kept.timer.cancel()
        if kept.repeats > _ANSWERED_ONE_BY_ONE:
            self.has_seen_a_flood = True
            self._record(kept, kept.repeats - _ANSWERED_ONE_BY_ONE)

    def _record(self, kept: _Kept, count: int) -> None:
        self._log.refused(Refused(kept.refusal.target, kept.refusal.decision), count)
