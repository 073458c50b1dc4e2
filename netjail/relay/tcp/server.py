"""Takes the TCP connections that the ruleset diverts."""

import asyncio
import socket
from collections.abc import Collection, Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address

from netjail.net.acceptor import Acceptor
from netjail.net.errors import OverLimit
from netjail.net.poller import Poller
from netjail.net.tcp_stream import TcpStream
from netjail.policy.addresses import Address
from netjail.relay.admission import Admission
from netjail.relay.arrivals import Arrivals
from netjail.relay.tcp.connection import Connection, Inspection
from netjail.relay.tcp.held_connects import EarlyDials

_SO_ORIGINAL_DST = 80
_DRAIN_PATIENCE_SECONDS = 1.0
_DRAIN_SECONDS = 30.0


class TcpServer:
    def __init__(
        self, admission: Admission, poller: Poller, arrivals: Arrivals, max_connections: int
    ) -> None:
        self.acceptor = Acceptor(poller, max_connections, self._record_excess)
        self.early_dials = EarlyDials(admission, poller, self.acceptor.free_places)
        self.inspection: Inspection | None = None
        self._admission = admission
        self._arrivals = arrivals
        self._connections: set[Connection] = set()

    def serve(self, listener: socket.socket) -> None:
        self.acceptor.serve(listener, self._handle)

    async def drain(self, host_clients: Collection[TcpStream] = ()) -> None:
        """Deliver what the jail sent just before it ended, as the kernel would have."""
        self.acceptor.stop_all()
        await asyncio.sleep(0)
        clock = asyncio.get_running_loop().time
        began = progressed = clock()
        delivered_before, pause = 0, 0.001
        while receivers := self._unfinished_receivers(host_clients):
            delivered = sum(each.bytes_delivered() for each in receivers if each is not None)
            if delivered != delivered_before:
                delivered_before, progressed = delivered, clock()
            if clock() > min(progressed + _DRAIN_PATIENCE_SECONDS, began + _DRAIN_SECONDS):
                break
            await asyncio.sleep(pause)
            pause = min(2 * pause, 0.05)

    async def cut_all(self) -> None:
        self.acceptor.stop_all()
        await self.acceptor.cancel_all()

    def _unfinished_receivers(self, host_clients: Iterable[TcpStream]) -> list[TcpStream | None]:
        """None stands for a server that is not dialled yet."""
        servers = [each.carrier.server if each.carrier else None for each in self._connections]
        return [each for each in (*servers, *host_clients) if each is None or not each.is_finished]

    async def _handle(self, client: TcpStream) -> None:
        destination = _original_destination(client.socket)
        flow = self._arrivals.claim(client.socket, destination)
        early = self.early_dials.claim(destination)
        connection = Connection(self._admission, self.inspection, client, flow, early)
        self._connections.add(connection)
        try:
            await connection.serve()
        finally:
            self._connections.remove(connection)

    def _record_excess(self, connection: socket.socket, why: str) -> None:
        flow = self._arrivals.claim(connection, _original_destination(connection))
        self._admission.log.failed(OverLimit(why), flow.target)


def _original_destination(connection: socket.socket) -> tuple[Address, int]:
    address: Address
    try:
        if connection.family == socket.AF_INET:
            raw = connection.getsockopt(socket.IPPROTO_IP, _SO_ORIGINAL_DST, 16)
            address = IPv4Address(raw[4:8])
        else:
            raw = connection.getsockopt(socket.IPPROTO_IPV6, _SO_ORIGINAL_DST, 28)
            address = IPv6Address(raw[8:24])
    except OSError:  # not diverted, or already forgotten: it came to the listener's own address
        host, port = connection.getsockname()[:2]
        return ip_address(host), port
    return address, int.from_bytes(raw[2:4])
