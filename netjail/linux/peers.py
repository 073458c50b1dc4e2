"""Who is at the other end of a Unix socket, as the kernel tells it."""

import socket
import struct
from typing import NamedTuple


class Peer(NamedTuple):
    pid: int
    uid: int


def peer_of(connection: socket.socket) -> Peer:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return Peer(*struct.unpack("=iI4x", credentials))
