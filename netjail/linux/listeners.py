"""Which ports of a network namespace can be reached on its loopback."""

import socket
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from netjail.wire import WireError, netlink

_MAX_ROWS = 2048
_LISTENING = {"tcp": "0A", "udp": "07"}
_LOOPBACK_OR_ANY = {bytes([127, 0, 0, 1]) + bytes(12), bytes(15) + b"\1", bytes(16)}

_Listener = tuple[bytes, int]  # an address, padded to 16 bytes, and a port


def listening_ports(protocol: str) -> set[int]:
    """In our own namespace."""
    if protocol == "tcp":
        with (
            suppress(OSError),
            socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, netlink.NETLINK_SOCK_DIAG) as kernel,
        ):
            return listening_tcp_ports(kernel, "self")
    return _reachable(_from_proc(protocol, "self"))


def listening_tcp_ports(diagnostics: socket.socket, pid: int | str) -> set[int]:
    """In the namespace of that process. `diagnostics` is of the same, and is used up.

    /proc is the last resort: for it the kernel walks the whole machine's table, for 10 ms or more.
    """
    try:
        return _reachable(_from_diagnostics(diagnostics))
    except (OSError, WireError):  # it lacks the module tcp_diag
        return _reachable(_from_proc("tcp", pid))


def _reachable(listeners: Iterator[_Listener]) -> set[int]:
    rows = islice(listeners, 2 * _MAX_ROWS)
    return {port for address, port in rows if address in _LOOPBACK_OR_ANY}


def _from_diagnostics(kernel: socket.socket) -> Iterator[_Listener]:
    for family in socket.AF_INET, socket.AF_INET6:
        kernel.send(netlink.listeners_question(family))
        with suppress(BlockingIOError):  # the kernel answers at once, so this is the end
            while reply := kernel.recv(65536, socket.MSG_DONTWAIT):
                listeners = list(netlink.listeners_in(reply))
                if not listeners and (code := netlink.error_in(reply)):
                    raise OSError(code, "the kernel does not list its listeners")
                yield from listeners


def _from_proc(protocol: str, pid: int | str) -> Iterator[_Listener]:
    for table in protocol, f"{protocol}6":
        with suppress(OSError), open(f"/proc/{pid}/net/{table}") as rows:
            for row in islice(rows, 1, _MAX_ROWS):
                _, local, _, state, *_ = row.split()
                if state == _LISTENING[protocol]:
                    digits, _, port = local.partition(":")
                    words = (int(digits[at : at + 8], 16) for at in range(0, len(digits), 8))
                    address = b"".join(word.to_bytes(4, sys.byteorder) for word in words)
                    yield address.ljust(16, b"\0"), int(port, 16)
