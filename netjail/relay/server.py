"""Takes the TCP connections that the ruleset diverts."""

import asyncio
import socket
from collections.abc import Collection
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any

from netjail.policy.addresses import Address
from netjail.policy.decision import Reason, Rulebook
from netjail.relay.acceptor import Acceptor
from netjail.relay.connection import Connection
from netjail.relay.gate import Gate
from netjail.relay.stream import Poller, Stream

_SO_ORIGINAL_DST = 80
_DRAIN_PATIENCE_SECONDS = 1.0
_DRAIN_SECONDS = 30.0


class Relay:
    def __init__(self, gate: Gate, poller: Poller, max_connections: int) -> None:
        self._gate = gate
        self.acceptor = Acceptor(poller, max_connections, self._record_excess)
        self._connections: dict[Connection, asyncio.Task[Any] | None] = {}

    def serve(self, listener: socket.socket) -> None:
        self.acceptor.serve(listener, self._handle)

    def cut_denied(self, before: Rulebook) -> int:
        """Reset the connections that a deny rule now covers. Returns how many."""
        cut = 0
        for connection, task in self._connections.items():
            upstream = connection.upstream
            if task and not task.cancelling() and upstream and upstream.cut_if_denied(before):
                task.cancel()
                cut += 1
        return cut

    async def drain(self, host_clients: Collection[Stream] = ()) -> None:
        """Deliver what the jail sent just before it ended, as the kernel would have."""
        self.acceptor.stop_all()
        await asyncio.sleep(0)
        clock = asyncio.get_running_loop().time
        began = progressed = clock()
        sent, pause = 0, 0.001
        while uploads := [
            *(each.server for each in self._connections if each.is_uploading),
            *(each for each in host_clients if not each.is_finished),
        ]:
            if sent != (sent := sum(server.bytes_delivered() for server in uploads if server)):
                progressed = clock()
            if clock() > min(progressed + _DRAIN_PATIENCE_SECONDS, began + _DRAIN_SECONDS):
                break
            await asyncio.sleep(pause)
            pause = min(2 * pause, 0.05)

    async def cut_all(self) -> None:
        self.acceptor.stop_all()
        await self.acceptor.cancel_all()

    async def _handle(self, client: Stream) -> None:
        target = self._gate.book.target("tcp", *_original_destination(client.socket))
        connection = Connection(self._gate, client, target)
        self._connections[connection] = asyncio.current_task()
        try:
            await connection.serve()
        finally:
            del self._connections[connection]

    def _record_excess(self, connection: socket.socket, why: str) -> None:
        target = self._gate.book.target("tcp", *_original_destination(connection))
        self._gate.refusal(target, Reason.LIMIT, why)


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
