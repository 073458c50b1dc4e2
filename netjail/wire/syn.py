"""Reads the first packet of a TCP connection, and writes it anew so that it can be sent again."""

import socket
from enum import IntEnum
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

from netjail.wire import WireError
from netjail.wire.ends import Ends
from netjail.wire.nflog import split_packet
from netjail.wire.packets import ip_packet

_MIN_HEADER_BYTES = 20
_CHECKSUM_AT = 16


class Fate(IntEnum):
    """What the ruleset is to do with a SYN that is sent again. Each is a packet mark."""

    CONNECT = 1
    REFUSE = 2
    HOST_UNREACHABLE = 3
    NETWORK_UNREACHABLE = 4


class Syn(NamedTuple):
    source: IPv4Address | IPv6Address
    address: IPv4Address | IPv6Address
    header: bytes  # TCP's, with its options

    @property
    def port(self) -> int:
        return int.from_bytes(self.header[2:4])

    @property
    def ends(self) -> Ends:
        source_port = int.from_bytes(self.header[:2])
        return Ends(socket.IPPROTO_TCP, self.source, source_port, self.address, self.port)

    @property
    def identity(self) -> bytes:
        """The same for each retransmission: the address, both ports and the sequence number."""
        return self.address.packed + self.header[:8]

    def as_packet(self) -> bytes:
        """With no data, which a client sends again once it is connected."""
        return ip_packet(self.ends, self.header[:_CHECKSUM_AT], self.header[_CHECKSUM_AT + 2 :])


def parse_syn(packet: bytes) -> Syn:
    source, address, protocol, payload = split_packet(packet)
    size = 4 * (payload[12] >> 4) if len(payload) >= _MIN_HEADER_BYTES else 0
    if protocol != socket.IPPROTO_TCP or not _MIN_HEADER_BYTES <= size <= len(payload):
        raise WireError("a SYN is cut short")
    return Syn(source, address, payload[:size])
