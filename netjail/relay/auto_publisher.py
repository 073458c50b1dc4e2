"""Publishes the ports that the jail listens on, for as long as it does."""

import asyncio
import socket
import struct
from collections.abc import Callable
from contextlib import suppress

from netjail.errors import SetupError
from netjail.policy.publication import ANY_FREE_PORT, Publication
from netjail.relay.publisher import Publisher
from netjail.wire.nflog import netlink_messages

MAX_PORTS = 64
POLL_SECONDS = 0.2
NETLINK_SOCK_DIAG = 4
_FIRST_UNPRIVILEGED_PORT = 1024
_SOCK_DIAG_BY_FAMILY = 20
_DUMP_REQUEST = 0x301
_LISTENING = 1 << 10


async def follow_listeners(
    diagnostics: socket.socket, publisher: Publisher, own_ports: Callable[[], set[int]]
) -> None:
    followed: dict[int, Publication] = {}
    while True:
        listening = await _listening_ports(diagnostics) - own_ports()
        for port in followed.keys() - listening:
            publisher.withdraw(followed.pop(port))
        fresh = listening - {publication.jail_port for publication in publisher.published}
        for port in sorted(fresh)[: MAX_PORTS - len(followed)]:
            # The same number if it can be had, since an OAuth callback names it.
            for host_port in [port] * (port >= _FIRST_UNPRIVILEGED_PORT) + [ANY_FREE_PORT]:
                with suppress(SetupError):
                    followed[port] = publisher.publish(Publication(host_port, port))
                    break
        await asyncio.sleep(POLL_SECONDS)


async def _listening_ports(diagnostics: socket.socket) -> set[int]:
    ports = set()
    for family in (socket.AF_INET, socket.AF_INET6):
        request = struct.pack("=BB2xI48x", family, socket.IPPROTO_TCP, _LISTENING)
        header = struct.pack("=IHH8x", 16 + len(request), _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST)
        diagnostics.send(header + request)
        with suppress(BlockingIOError):  # the kernel answers at once, so this is the end
            while True:
                for kind, body in netlink_messages(diagnostics.recv(65536)):
                    if kind == _SOCK_DIAG_BY_FAMILY:
                        ports.add(int.from_bytes(body[4:6]))
                await asyncio.sleep(0)  # the jail chooses how many there are
    return ports
