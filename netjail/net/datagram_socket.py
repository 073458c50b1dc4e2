"""A UDP socket that is connected to one server, so that the kernel lets nobody else answer."""

import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from select import EPOLLIN
from typing import Any, NamedTuple

from netjail.net.poller import Callback, Poller
from netjail.net.tcp_stream import SO_MEMINFO
from netjail.policy.addresses import Address

MAX_DATAGRAM_BYTES = 65_535
RECEIVE_BUFFER_BYTES = 4 * 1024 * 1024  # the kernel cuts it to net.core.rmem_max
_BATCH = 64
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
    def __init__(self, poller: Poller, address: Address, port: int) -> None:
        family = socket.AF_INET if address.version == 4 else socket.AF_INET6
        self._socket = socket.socket(family, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        try:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
            self._socket.setsockopt(socket.IPPROTO_UDP, _UDP_GRO, 1)
            self._socket.connect((str(address), port))
        except OSError:
            self._socket.close()
            raise
        self.address = address
        self.on_readable: Callback | None = None
        self.on_writable: Callback | None = None
        self._poller = poller

    def listen(self, on_answers: Callable[[Batch], None], on_refusal: Callback) -> None:
        """`on_refusal` is called when the server says that its port is closed."""

        def read() -> None:
            with suppress(OSError):
                try:
                    for _ in range(_BATCH):
                        on_answers(self._receive())
                except ConnectionRefusedError:
                    on_refusal()

        self.on_readable = read
        self._poller.epoll.register(self._socket, EPOLLIN)
        self._poller.streams[self._socket.fileno()] = self

    def send(self, datagram: bytes) -> int:
        """Returns how many bytes went. As on any network, a datagram may be dropped."""
        try:
            return self._socket.send(datagram)
        except OSError:
            return 0

    def close(self) -> None:
        if self._poller.streams.pop(self._socket.fileno(), None):
            self._poller.epoll.unregister(self._socket)
        self.on_readable = None
        self._socket.close()

    def _receive(self) -> Batch:
        data, ancillary, _, _ = self._socket.recvmsg(MAX_DATAGRAM_BYTES, _ANCILLARY_BYTES)
        return Batch(data, int.from_bytes(ancillary[0][2], sys.byteorder) if ancillary else None)
