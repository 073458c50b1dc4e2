"""Publishes the ports that the jail listens on, for as long as it does."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress

from netjail.errors import SetupError
from netjail.policy.publication import ANY_FREE_PORT, FIRST_UNPRIVILEGED_PORT, Publication
from netjail.relay.publisher import Publisher
from netjail.wire import netlink

MAX_PORTS = 64
POLL_SECONDS = 0.2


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
            is_privileged = port < FIRST_UNPRIVILEGED_PORT
            for host_port in [ANY_FREE_PORT] if is_privileged else [port, ANY_FREE_PORT]:
                with suppress(SetupError):
                    followed[port] = publisher.publish(Publication(host_port, port))
                    break
        await asyncio.sleep(POLL_SECONDS)


async def _listening_ports(diagnostics: socket.socket) -> set[int]:
    ports: set[int] = set()
    for family in (socket.AF_INET, socket.AF_INET6):
        diagnostics.send(netlink.listeners_question(family))
        with suppress(BlockingIOError):  # the kernel answers at once, so this is the end
            while True:
                ports.update(port for _, port in netlink.listeners_in(diagnostics.recv(65536)))
                await asyncio.sleep(0)  # the jail chooses how many there are
    return ports
