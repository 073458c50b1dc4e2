"""A UDP socket that is connected to one server, so that the kernel lets nobody else answer."""

import errno
import socket
import struct
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from select import EPOLLIN
from typing import Any, NamedTuple

from netjail.net.poller import Callback, Poller
from netjail.net.tcp_stream import SO_MEMINFO
from netjail.policy.addresses import Address

MAX_DATAGRAM_BYTES = 65_535
RECEIVE_BUFFER_BYTES = 4 * 1024 * 1024  # the kernel cuts it to net.core.rmem_max
HEADER_BYTES = {4: 28, 6: 48}  # IP's and UDP's, by IP version
_BATCH = 64
_LOOK_SECONDS = 1.0
_DISCARD_PORT = 9
_IP_MTU_DISCOVER, _IP_MTU, _IPV6_MTU_DISCOVER, _IPV6_MTU, _PMTUDISC_DO = 10, 14, 23, 24, 2
_UDP_SEGMENT, _UDP_GRO = 103, 104
_ANCILLARY_BYTES = socket.CMSG_SPACE(4)
_DROPS = struct.Struct("32xI")  # SK_MEMINFO_DROPS


def dropped_by(listener: socket.socket) -> int:
    """How many datagrams have found its queue full."""
    return int(_DROPS.unpack(listener.getsockopt(socket.SOL_SOCKET, SO_MEMINFO, _DROPS.size))[0])


class Batch(NamedTuple):
    """Datagrams that the kernel has joined, which takes one system call to pass them all on."""

    data: bytes
    size_of_each: int | None  # None for a single one

    def datagrams(self) -> list[bytes]:
        size = self.size_of_each or MAX_DATAGRAM_BYTES
        return [self.data[start : start + size] for start in range(0, len(self.data), size)]

    def first_bytes(self) -> bytes:
        """One of each datagram."""
        return self.data[:: self.size_of_each or MAX_DATAGRAM_BYTES]

    def send(self, sender: socket.socket, receiver: Any) -> int:
        if self.size_of_each is None:
            return sender.sendto(self.data, receiver)
        split = socket.IPPROTO_UDP, _UDP_SEGMENT, self.size_of_each.to_bytes(2, sys.byteorder)
        return sender.sendmsg([self.data], [split], 0, receiver)


class DatagramSocket:
    """A connected socket keeps its first source address, so it is made anew when that changes."""

    def __init__(self, poller: Poller, address: Address, port: int) -> None:
        self.address = address
        self.on_readable: Callback | None = None
        self.on_writable: Callback | None = None
        self._poller = poller
        self._port = port
        self._socket = _connected(address, port)
        self._may_fragment = True
        self._on_path: Callable[[int | None], None] = lambda largest: None
        self._looked_at = self._answered_at = time.monotonic()

    def forbid_fragments(self) -> None:
        """A datagram that is too long for the path is dropped."""
        self._may_fragment = False
        self._socket.setsockopt(socket.IPPROTO_IP, _IP_MTU_DISCOVER, _PMTUDISC_DO)
        if self.address.version == 6:
            self._socket.setsockopt(socket.IPPROTO_IPV6, _IPV6_MTU_DISCOVER, _PMTUDISC_DO)

    def listen(
        self,
        on_answers: Callable[[Batch], None],
        on_refusal: Callback,
        on_path: Callable[[int | None], None],
    ) -> None:
        """`on_refusal` is called when the server says that its port is closed.

        `on_path` is told now and then how much one unfragmented datagram can hold.
        """

        def read() -> None:
            try:
                for _ in range(_BATCH):
                    on_answers(self._receive())
            except ConnectionRefusedError:
                on_refusal()
            except OSError as error:
                if error.errno == errno.EMSGSIZE:  # a router has said so
                    on_path(largest_datagram_to(self.address))

        self.on_readable, self._on_path = read, on_path
        self._watch()
        on_path(_largest_on(self._socket, self.address))

    def send(self, datagram: bytes) -> int:
        """Returns how many bytes went. As on any network, a datagram may be dropped."""
        if (now := time.monotonic()) > self._looked_at + _LOOK_SECONDS:
            # While the server answers, the old address works, and a new one could confuse it.
            self._follow_route(may_move=now > self._answered_at + _LOOK_SECONDS)
        try:
            return self._socket.send(datagram)
        except BlockingIOError:
            return 0
        except OSError as error:  # which may be about an earlier datagram
            self._follow_route(may_move=error.errno not in (errno.EMSGSIZE, errno.ECONNREFUSED))
        try:
            return self._socket.send(datagram)
        except OSError:
            return 0

    def close(self) -> None:
        self._let_socket_go()
        self.on_readable = None
        self._on_path = lambda largest: None

    def _follow_route(self, may_move: bool) -> None:
        self._looked_at = time.monotonic()
        try:
            fresh = _connected(self.address, self._port)
        except OSError:  # there is no way just now
            return
        self._on_path(_largest_on(fresh, self.address))
        if not may_move or fresh.getsockname()[0] == self._socket.getsockname()[0]:
            fresh.close()
            return
        if self.on_readable:
            self.on_readable()
        self._let_socket_go()
        self._socket = fresh
        if not self._may_fragment:
            self.forbid_fragments()
        self._watch()

    def _watch(self) -> None:
        self._poller.epoll.register(self._socket, EPOLLIN)
        self._poller.streams[self._socket.fileno()] = self

    def _let_socket_go(self) -> None:
        if self._poller.streams.pop(self._socket.fileno(), None):
            self._poller.epoll.unregister(self._socket)
        self._socket.close()

    def _receive(self) -> Batch:
        data, ancillary, _, _ = self._socket.recvmsg(MAX_DATAGRAM_BYTES, _ANCILLARY_BYTES)
        self._answered_at = time.monotonic()
        return Batch(data, int.from_bytes(ancillary[0][2], sys.byteorder) if ancillary else None)


def largest_datagram_to(address: Address) -> int | None:
    """That needs no fragments, as far as the kernel knows. It sends nothing. None if no route."""
    with suppress(OSError), _connected(address, _DISCARD_PORT) as probe:
        return _largest_on(probe, address)
    return None


def _largest_on(connected: socket.socket, address: Address) -> int | None:
    option = (
        (socket.IPPROTO_IP, _IP_MTU) if address.version == 4 else (socket.IPPROTO_IPV6, _IPV6_MTU)
    )
    with suppress(OSError):
        return connected.getsockopt(*option) - HEADER_BYTES[address.version]
    return None


def _connected(address: Address, port: int) -> socket.socket:
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    connected = socket.socket(family, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
    try:
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
        connected.setsockopt(socket.IPPROTO_UDP, _UDP_GRO, 1)
        connected.connect((str(address), port))
    except OSError:
        connected.close()
        raise
    return connected
