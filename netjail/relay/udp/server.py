"""Takes the datagrams that the ruleset diverts, and keeps their associations few and fresh."""

import asyncio
import socket
import time
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from netjail.net.datagram_socket import MAX_DATAGRAM_BYTES, RECEIVE_BUFFER_BYTES, dropped_by
from netjail.net.errors import OverLimit
from netjail.net.poller import Poller
from netjail.policy.addresses import RELAY_PORT, Address
from netjail.policy.target import Target
from netjail.relay.admission import Admission
from netjail.relay.arrivals import Arrivals
from netjail.relay.marked_packets import MarkedPackets
from netjail.relay.programs import Programs
from netjail.relay.refusals import LOST, Refused
from netjail.relay.udp.association import Association
from netjail.relay.udp.client import Client, RefusedClients
from netjail.relay.udp.path_mtus import PathMtus
from netjail.relay.udp.quic import ConnectionIds

MAX_ASSOCIATIONS = 1024
IDLE_SECONDS = 120.0
_SWEEP_SECONDS = 5.0
_TRACKED_SECONDS = 25.0  # the kernel may forget a client that has been silent for 30
_QUIET_SECONDS = 10.0  # after which it is asked not to
_DRAIN_SECONDS = 5.0
_BATCH = 64
_NEW_IN_A_BATCH = 8

_Key = tuple[socket.socket, Any]  # a listener, and the address that a client has there


@dataclass(slots=True)
class _Entry:
    association: Association
    task: asyncio.Task[None]
    heard_at: float
    kept_at: float = 0.0


class UdpServer:
    def __init__(
        self,
        admission: Admission,
        poller: Poller,
        programs: Programs,
        arrivals: Arrivals,
        marked: MarkedPackets,
        routing: socket.socket,
    ) -> None:
        """`routing` is a netlink socket of the jail's network namespace."""
        self._admission = admission
        self._poller = poller
        self._tables = programs.tables
        self._arrivals = arrivals
        self._marked = marked
        self._mtus = PathMtus(routing)
        self._mtus.follow_rules(admission.rulebook)
        self._listeners: list[socket.socket] = []
        self._entries: OrderedDict[_Key, _Entry] = OrderedDict()  # the longest silent first
        self._refused = RefusedClients(admission.log)
        self._quic_ids = ConnectionIds()
        self._clients_seen = 0  # to compare with the ruleset's count
        self._sweeping = asyncio.create_task(self._sweep())

    def serve(self, listener: socket.socket) -> None:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
        self._listeners.append(listener)
        asyncio.get_running_loop().add_reader(listener.fileno(), self._read, listener)

    def follow_answer(self, name: str, shown: Sequence[Address], real: Sequence[Address]) -> None:
        """Call before the jail is given addresses for a name."""
        rulebook = self._admission.rulebook
        if rulebook.is_audit or any(rule.is_udp for rule in rulebook.allow.matching(name, None)):
            self._mtus.follow_answer(shown, real)

    def follow_change(self) -> None:
        self._refused.forget_all()
        self._mtus.follow_rules(self._admission.rulebook)

    async def finish(self, diverted: int) -> None:
        """Deliver what the jail sent last. `diverted` is the ruleset's count of clients."""
        self._sweeping.cancel()
        for listener in self._listeners:
            asyncio.get_running_loop().remove_reader(listener.fileno())
            while self._read(listener):
                await asyncio.sleep(0)
        deadline = time.monotonic() + _DRAIN_SECONDS
        entries = self._entries.values()
        while any(each.association.has_work for each in entries) and time.monotonic() < deadline:
            await asyncio.sleep(0.001)
        await asyncio.gather(*map(self._end, tuple(self._entries)), return_exceptions=True)
        self._refused.forget_all()
        if (lost := self._lost(diverted)) > 0:
            self._admission.log.refused(Refused(Target("udp"), LOST), count=lost)

    def _lost(self, diverted: int) -> int:
        """A full queue is also how a fast upload learns its pace, so not every drop is counted."""
        if self._refused.has_seen_a_flood:
            return sum(map(dropped_by, self._listeners))
        return diverted - self._clients_seen

    def _read(self, listener: socket.socket) -> bool:
        """Returns whether more may be waiting."""
        newcomers = 0
        for _ in range(_BATCH):
            try:
                datagram, peer = listener.recvfrom(MAX_DATAGRAM_BYTES)
            except OSError:
                return False
            key = listener, peer
            if self._give_to_its_association(key, datagram) or self._refused.refuse_again(key):
                continue
            self._on_newcomer(key, datagram)
            if (newcomers := newcomers + 1) == _NEW_IN_A_BATCH:
                break
        return True

    def _give_to_its_association(self, key: _Key, datagram: bytes) -> bool:
        if (entry := self._entries.get(key)) is None:
            return False
        if not entry.association.client.is_current():
            self._end(key)
            return False
        now = time.monotonic()
        if now > entry.heard_at + _TRACKED_SECONDS and entry.kept_at < entry.heard_at:
            self._count(entry.association.client)
        entry.heard_at = now
        self._entries.move_to_end(key)
        entry.association.take(datagram)
        return True

    def _on_newcomer(self, key: _Key, datagram: bytes) -> None:
        log = self._admission.log
        client = Client(*key, self._tables, self._marked, self._mtus)
        self._count(client)
        if client.ends is None:
            lack = "its destination is unknown; run: sudo modprobe nf_conntrack_netlink"
            log.failed(OverLimit(lack), Target("udp"))
            return
        flow = self._arrivals.identify_at_once(client.ends).speaking("udp")
        if not self._make_room():
            refusal = log.failed(OverLimit("too many new UDP associations at once"), flow.target)
            self._refused.remember(key, client, refusal)
            return
        end = partial(self._end_if_its, key, client)
        association = Association(self._admission, self._poller, client, flow, self._quic_ids, end)
        association.take(datagram)
        task = asyncio.create_task(self._serve(key, association))
        self._entries[key] = _Entry(association, task, time.monotonic())

    async def _serve(self, key: _Key, association: Association) -> None:
        try:
            await association.serve()
        finally:
            if (entry := self._entries.get(key)) and entry.association is association:
                del self._entries[key]
        if association.refusal:
            self._refused.remember(key, association.client, association.refusal, association.unsent)

    def _make_room(self) -> bool:
        """Only an idle association gives way, so that no datagram is lost by it."""
        if len(self._entries) < MAX_ASSOCIATIONS:
            return True
        for key, entry in self._entries.items():
            if not entry.association.is_busy:
                self._end(key)
                return True
        return False

    def _count(self, client: Client) -> None:
        self._clients_seen += client.arrived.port == RELAY_PORT  # not at a `localhost` rule's port

    def _end(self, key: _Key) -> asyncio.Task[None]:
        task = self._entries.pop(key).task
        task.cancel()
        return task

    def _end_if_its(self, key: _Key, client: Client) -> bool:
        """A later client may have the same address by now."""
        entry = self._entries.get(key)
        return bool(entry and entry.association.client is client and self._end(key))

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            self._quic_ids.forget_old()
            for key in tuple(self._entries):
                await self._poller.turns.take()
                self._tend(key)

    def _tend(self, key: _Key) -> None:
        if (entry := self._entries.get(key)) is None:
            return
        now, active_at = time.monotonic(), entry.association.active_at
        if active_at < now - IDLE_SECONDS:
            self._end(key)
        elif entry.kept_at < active_at < now - _QUIET_SECONDS:
            entry.association.client.keep(IDLE_SECONDS)
            entry.kept_at = now
