"""Asks the kernel about the jail's sockets. It answers at once, or the answer is unknown."""

import socket
from contextlib import suppress
from ipaddress import ip_address
from typing import Any

from netjail.wire import WireError, netlink
from netjail.wire.packets import Ends

_REPLY_BYTES = 4096
_SO_PEERNAME = 28


class SocketTables:
    def __init__(self, diagnostics: socket.socket, netfilter: socket.socket) -> None:
        """Both are netlink sockets of the jail's network namespace."""
        self._diagnostics = diagnostics
        self._netfilter = netfilter

    def inode(self, ends: Ends) -> int | None:
        """Of the socket that sent from `ends.source`, if it is still open."""
        with suppress(OSError, WireError):
            return netlink.inode_in(_ask(self._diagnostics, netlink.socket_question(ends)))
        return None

    def before_redirection(self, arrived: Ends) -> Ends | None:
        """The ends as the sender knows them. Redirection may change its own port too."""
        with suppress(OSError, WireError):
            question = netlink.conntrack_question(reply=arrived.swapped)
            return netlink.original_ends_in(_ask(self._netfilter, question))
        return None

    def keep_redirection(self, arrived: Ends, seconds: int) -> None:
        with suppress(OSError):
            _ask(self._netfilter, netlink.conntrack_renewal(arrived.swapped, seconds))


def ends_of(transport: int, peer: Any, own: Any) -> Ends:
    """From two addresses as the socket module gives them."""
    return Ends(transport, ip_address(peer[0]), peer[1], ip_address(own[0]), own[1])


def peer_name(connection: socket.socket) -> Any:
    """As `getpeername`, which fails once the peer has reset the connection."""
    with suppress(OSError):
        return connection.getpeername()
    size, address = (16, slice(4, 8)) if connection.family == socket.AF_INET else (28, slice(8, 24))
    raw = connection.getsockopt(socket.SOL_SOCKET, _SO_PEERNAME, size)
    return raw[address], int.from_bytes(raw[2:4])


def _ask(kernel: socket.socket, question: bytes) -> bytes:
    kernel.send(question)
    return kernel.recv(_REPLY_BYTES)
