"""Carries connections from the host's loopback to the jail's ports, listed or found listening."""

import asyncio
import errno
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from ipaddress import ip_address

from netjail.audit.recorder import Recorder
from netjail.errors import SetupError
from netjail.net import dialler
from netjail.net.acceptor import Acceptor
from netjail.net.pump import bridge
from netjail.net.tcp_stream import TcpStream
from netjail.policy.addresses import DNS_PORT, JAIL_IPV4, RELAY_PORT
from netjail.policy.plan import ANY_FREE_PORT, AUTO, FIRST_UNPRIVILEGED_PORT, Publication
from netjail.wire import netlink

# A server in the jail may listen on any one of these.
_JAIL_ADDRESSES = tuple(map(ip_address, ("127.0.0.1", "::1", JAIL_IPV4)))

MAX_PORTS = 64
POLL_SECONDS = 0.2


class Publisher:
    def __init__(
        self, socket_in_jail: dialler.NewSocket, acceptor: Acceptor, recorder: Recorder
    ) -> None:
        self._socket_in_jail = socket_in_jail
        self._acceptor = acceptor
        self._recorder = recorder
        self.published: dict[Publication, list[socket.socket]] = {}
        self.clients: set[TcpStream] = set()

    def publish(self, wanted: Publication) -> Publication:
        if wanted in self.published:
            return wanted
        if wanted == AUTO:
            raise SetupError(
                "auto is chosen at launch; name a port, or restart with --publish auto"
            )
        if wanted.jail_port in (DNS_PORT, RELAY_PORT):
            raise SetupError(f"cannot publish port {wanted.jail_port}: it is netjail's own")
        try:
            listeners = _listen_on_loopback(wanted.host_port)
        except OSError as error:
            raise SetupError(
                f"cannot publish on the host's port {wanted.host_port}: {error.strerror}; "
                f"choose another, or 0:{wanted.jail_port} for any free one"
            ) from None
        publication = wanted._replace(host_port=listeners[0].getsockname()[1])
        self.published[publication] = listeners
        for listener in listeners:
            self._acceptor.serve(listener, partial(self._carry, publication.jail_port))
        self._recorder.note("publish", **publication._asdict())
        return publication

    def withdraw(self, publication: Publication) -> None:
        for listener in self.published.pop(publication):
            self._acceptor.stop(listener)

    async def _carry(self, port: int, client: TcpStream) -> None:
        connect = partial(
            dialler.connect, client.poller, port=port, new_socket=self._socket_in_jail
        )
        try:
            server, _ = await dialler.race(partial(connect, each) for each in _JAIL_ADDRESSES)
        except (OSError, SetupError):
            await client.reset()
            return
        self.clients.add(client)
        try:
            await bridge(client, server)
        finally:
            self.clients.remove(client)
            server.close()


def _listen_on_loopback(port: int) -> list[socket.socket]:
    listeners = [socket.create_server((b"127.0.0.1", port), backlog=socket.SOMAXCONN)]
    try:
        address = (b"::1", listeners[0].getsockname()[1])
        listeners.append(socket.create_server(address, family=socket.AF_INET6))
    except OSError as error:
        if error.errno not in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):  # a host without IPv6
            raise
    for listener in listeners:
        listener.setblocking(False)
    return listeners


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
