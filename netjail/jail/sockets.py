"""The sockets that are made in the jail's network namespace and handed to the supervisor."""

import os
import socket
import struct

from netjail.jail.spec import NFLOG_GROUP
from netjail.jail.steps import Step, step

_BACKLOG = 4096
_NETLINK_NETFILTER = 12
_NFLOG_CONFIG = 4 << 8 | 1
_REQUEST_WITH_ACK = 5
_HEADERS_ONLY = 128  # bytes of each packet: enough for the addresses and ports


def loopback_addresses() -> list[str]:
    """Those of a new network namespace: it has IPv6 unless the kernel was booted without."""
    return ["127.0.0.1", "::1"] if os.path.exists("/proc/sys/net/ipv6") else ["127.0.0.1"]


def listen(address: str, port: int, kind: int) -> socket.socket:
    with step(f"listen on port {port} in the jail"):
        listener = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind)
        listener.bind((address, port))
        if kind == socket.SOCK_STREAM:
            listener.listen(_BACKLOG)
        return listener


def listen_abstract(name: str) -> socket.socket:
    with step("listen on a Unix socket in the jail"):
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(name)
        listener.listen()
        return listener


def new_socket(family: int, kind: int, protocol: int) -> socket.socket:
    with step("make a socket in the jail"):
        return socket.socket(family, kind, protocol)


def open_netfilter() -> socket.socket:
    return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_NETFILTER)


def open_nflog() -> socket.socket:
    attributes = (
        struct.pack("=HHB3x", 5, 1, 1)  # NFULA_CFG_CMD: bind
        + struct.pack("=HH", 10, 2)  # NFULA_CFG_MODE: copy the packet, up to a length
        + struct.pack("!IB3x", _HEADERS_ONLY, 2)
    )
    body = struct.pack("!BBH", socket.AF_UNSPEC, 0, NFLOG_GROUP) + attributes
    header = struct.pack("=IHHII", 16 + len(body), _NFLOG_CONFIG, _REQUEST_WITH_ACK, 0, 0)
    with step(Step.NFLOG):
        nflog = open_netfilter()
        nflog.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
        ask_kernel(nflog, header + body)
        return nflog


def ask_kernel(netlink: socket.socket, request: bytes) -> None:
    """Send a request that asks for an acknowledgement, and raise if it is a refusal."""
    netlink.send(request)
    if code := -struct.unpack_from("=i", netlink.recv(4096), 16)[0]:
        raise OSError(code, os.strerror(code))
