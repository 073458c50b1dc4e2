"""Carries connections from the host's loopback to a port in the jail."""

import errno
import socket
from functools import partial
from ipaddress import ip_address

from netjail.audit.recorder import Recorder
from netjail.errors import SetupError
from netjail.net import dialler
from netjail.net.acceptor import Acceptor
from netjail.net.pump import bridge
from netjail.net.tcp_stream import TcpStream
from netjail.policy.addresses import DNS_PORT, JAIL_IPV4, RELAY_PORT
from netjail.policy.publication import AUTO, Publication

# A server in the jail may listen on any one of these.
_JAIL_ADDRESSES = tuple(map(ip_address, ("127.0.0.1", "::1", JAIL_IPV4)))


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
