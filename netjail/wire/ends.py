"""The two ends of a TCP connection or of a UDP exchange."""

import socket
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple


class Ends(NamedTuple):
    transport: int  # IPPROTO_TCP or IPPROTO_UDP
    source: IPv4Address | IPv6Address
    source_port: int
    address: IPv4Address | IPv6Address
    port: int

    @property
    def family(self) -> int:
        return socket.AF_INET if self.address.version == 4 else socket.AF_INET6

    @property
    def swapped(self) -> "Ends":
        return Ends(self.transport, self.address, self.port, self.source, self.source_port)
