"""Records the packets that nftables rejects, which never reach the relay.

A SYN among them is only dropped. We refuse it once we know who sent it, since its socket then goes.
"""

import asyncio
import socket
import time
from contextlib import suppress

from netjail.linux.listeners import listening_ports
from netjail.net.tcp_stream import READ_BYTES
from netjail.policy.cases import decide_rejected_packet
from netjail.policy.decision import is_ignored
from netjail.policy.precedence import address_rule
from netjail.policy.rules import LOOPBACKS, UDP
from netjail.policy.target import Process, Source, Target
from netjail.relay.admission import Admission
from netjail.relay.marked_packets import AnsweredSyns, MarkedPackets
from netjail.relay.programs import Programs, Search
from netjail.relay.refusals import LOST, Refused
from netjail.wire import WireError, netlink
from netjail.wire.packets import Fate, Packet, Syn, ends_in, parse_packet, parse_syn

_CACHE_SECONDS = 1.0

_BATCH = 64
_MAX_HELD = 256
_FLOOD_PAUSE_SECONDS = 0.02


class UnservedPorts:
    """Notices when a program tries the jail's loopback for a server that is on the host's."""

    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self._noted: set[tuple[str, int, bool]] = set()
        self._on_host: dict[str, tuple[float, set[int]]] = {}

    def on_try(self, protocol: str, port: int) -> None:
        rulebook = self._admission.rulebook
        target = Target(protocol, None, LOOPBACKS[0][0], port)
        if protocol == UDP and address_rule(rulebook.allow, target):
            return  # it was the relay that said so
        is_heeded = not is_ignored(rulebook, target)
        is_on_host = is_heeded and port in self._host_ports(protocol)
        is_for_learn = rulebook.is_audit and protocol == "tcp"
        if (is_on_host or is_for_learn) and (protocol, port, is_on_host) not in self._noted:
            self._noted.add((protocol, port, is_on_host))
            self._admission.log.recorder.note(
                "unserved", jail_port=port, transport=protocol, on_host=is_on_host
            )

    def _host_ports(self, protocol: str) -> set[int]:
        expires, ports = self._on_host.get(protocol, (0.0, set()))
        if expires < time.monotonic():
            ports = listening_ports(protocol)
            self._on_host[protocol] = time.monotonic() + _CACHE_SECONDS, ports
        return ports


class RejectedPackets:
    def __init__(
        self, admission: Admission, programs: Programs, nflog: socket.socket, marked: MarkedPackets
    ) -> None:
        self._programs = programs
        self._marked = marked
        self._held: set[asyncio.Task[None]] = set()
        self._admission = admission
        self._nflog = nflog
        self._recorded = 0
        self._answered = AnsweredSyns()
        self._unserved = UnservedPorts(admission)
        self._task = asyncio.create_task(self._follow())

    async def finish(self, rejected: int) -> None:
        """NFLOG drops under a flood; the ruleset's counter does not."""
        self._task.cancel()
        while self.read_batch():
            pass
        await asyncio.gather(*self._held)
        if (lost := rejected - self._recorded) > 0:
            self._admission.log.refused(Refused(Target(None), LOST), count=lost)

    async def _follow(self) -> None:
        loop = asyncio.get_running_loop()
        readable = asyncio.Event()
        while True:
            # Watched anew each time, so that the loop rests during the pause below.
            loop.add_reader(self._nflog.fileno(), readable.set)
            await readable.wait()
            loop.remove_reader(self._nflog.fileno())
            readable.clear()
            if self.read_batch():
                await asyncio.sleep(_FLOOD_PAUSE_SECONDS)  # a flood must not starve connections

    def read_batch(self) -> bool:
        """Returns whether more may be waiting."""
        for _ in range(_BATCH):
            try:
                datagram = self._nflog.recv(READ_BYTES)
            except BlockingIOError:
                self._answered.on_all_read()
                return False
            with suppress(WireError):  # counted as lost
                for packet in netlink.logged_packets(datagram):
                    self._on_packet(packet)
        return True

    def _on_packet(self, raw: bytes) -> None:
        packet = parse_packet(raw)
        if packet.address.is_loopback:  # not a rejection: see the ruleset's `notice` chain
            protocol = "tcp" if packet.protocol == "tcp" else "udp"
            self._unserved.on_try(protocol, packet.source_port or 0)
        elif packet.protocol != "tcp":
            ends = ends_in(raw)
            self._record(packet, ends and self._programs.behind(ends).process)
        elif (syn := parse_syn(raw)) in self._answered:
            self._recorded += 1  # the ruleset has counted the repeat, but it is no new try
        else:
            self._on_syn(packet, syn)

    def _on_syn(self, packet: Packet, syn: Syn) -> None:
        self._answered.add(syn)
        search = self._programs.behind(syn.ends)
        if search.is_under_way and len(self._held) < _MAX_HELD:
            task = asyncio.create_task(self._refuse_when_named(packet, syn, search))
            self._held.add(task)
            task.add_done_callback(self._held.discard)
        else:
            self._refuse(packet, syn, search.process)

    async def _refuse_when_named(self, packet: Packet, syn: Syn, search: Search) -> None:
        await search.until_over()
        self._refuse(packet, syn, search.process)

    def _refuse(self, packet: Packet, syn: Syn, process: Process | None) -> None:
        self._record(packet, process)
        self._marked.send_syn(syn, Fate.REFUSE)

    def _record(self, packet: Packet, process: Process | None) -> None:
        self._recorded += 1
        admission = self._admission
        flow = admission.new_flow(packet.address, packet.port or 0, Source(process=process))
        target = flow.target._replace(protocol=packet.protocol, port=packet.port)
        admission.log.refused(Refused(target, decide_rejected_packet(admission.rulebook, target)))
