"""Records the packets that nftables rejects, which never reach the relay."""

import asyncio
import errno
import socket
from contextlib import suppress

from netjail.policy.decision import Reason, Target, block
from netjail.relay.gate import Gate
from netjail.relay.stream import READ_BYTES
from netjail.wire import WireError
from netjail.wire.nflog import Packet, parse_datagram

_BATCH = 64
_FLOOD_PAUSE_SECONDS = 0.02
_QUIC_PORT = 443


class Rejections:
    def __init__(self, gate: Gate, nflog: socket.socket) -> None:
        self._gate = gate
        self._nflog = nflog
        self._recorded = 0
        self._unserved_ports: set[int | None] = set()
        self._task = asyncio.create_task(self._follow())

    def finish(self, rejected: int) -> None:
        """NFLOG drops under a flood; the ruleset's counter does not."""
        self._task.cancel()
        while self.read_batch():
            pass
        if (lost := rejected - self._recorded) > 0:
            self._gate.recorder.decision(Target(None), block(Reason.LOST), count=lost)

    async def _follow(self) -> None:
        loop = asyncio.get_running_loop()
        readable = asyncio.Event()
        while True:
            # Watched anew each time: an overflow is an error, at which libuv stops watching.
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
            except OSError as error:
                if error.errno == errno.ENOBUFS:
                    continue
                return False
            with suppress(WireError):  # counted as lost
                for packet in parse_datagram(datagram):
                    self._record(packet)
        return True

    def _record(self, packet: Packet) -> None:
        if packet.address.is_loopback:  # not a rejection: see the ruleset's `notice` chain
            if packet.source_port not in self._unserved_ports:
                self._unserved_ports.add(packet.source_port)
                self._gate.recorder.note("unserved", jail_port=packet.source_port)
            return
        self._recorded += 1
        gate = self._gate
        target = gate.book.target(packet.protocol, packet.address, packet.port)
        is_quic = (packet.protocol, packet.port) == ("udp", _QUIC_PORT)
        if is_quic and gate.allows_name(target._replace(protocol="tls")):
            gate.refusal(target, Reason.QUIC)
        else:
            decision = gate.decide(target)
            gate.refusal(target, Reason.UNSUPPORTED if decision.passes else decision)
