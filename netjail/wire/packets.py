"""IP packets in the jail: those that NFLOG reports, and those that a raw socket sends.

A held SYN is both. It is read from its report, and written anew to let its connection go on.
"""

import socket
import struct
from enum import IntEnum
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

from netjail.wire import WireError

_HOP_LIMIT = 64
_UDP_HEADER_BYTES = 8

_PROTOCOLS = {1: "icmp", 6: "tcp", 17: "udp", 58: "icmp"}
_IPV6_OPTIONS = (0, 43, 60)
_IPV6_FRAGMENT = 44
_ICMP_HEADER_BYTES = 8

_Address = IPv4Address | IPv6Address

_MIN_HEADER_BYTES = 20
_CHECKSUM_AT = 16


class Ends(NamedTuple):
    """Of a TCP connection or of a UDP exchange."""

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


def ip_packet(ends: Ends, before_checksum: bytes, after_checksum: bytes) -> bytes:
    """From a TCP or UDP header, in two parts."""
    addresses = ends.source.packed + ends.address.packed
    size = len(before_checksum) + 2 + len(after_checksum)
    pseudo_header = addresses + struct.pack("!HH", ends.transport, size)
    checksum = _checksum(pseudo_header + before_checksum + after_checksum)
    if ends.address.version == 4:  # the kernel fills in the length and the checksum
        start = struct.pack("!B7xBB2x", 0x45, _HOP_LIMIT, ends.transport)
    else:
        start = struct.pack("!B3xHBB", 0x60, size, ends.transport, _HOP_LIMIT)
    return start + addresses + before_checksum + checksum + after_checksum


def empty_datagram(ends: Ends) -> bytes:
    return ip_packet(ends, struct.pack("!HHH", ends.source_port, ends.port, _UDP_HEADER_BYTES), b"")


def _checksum(data: bytes) -> bytes:
    """RFC 1071. Adding 16-bit words with their carries is taking the remainder by 0xFFFF.

    It is never written as 0, which in UDP would mean that there is none.
    """
    return (0xFFFF - int.from_bytes(data) % 0xFFFF).to_bytes(2)


class Packet(NamedTuple):
    protocol: str | None
    address: _Address
    port: int | None
    source_port: int | None = None  # for an ICMP error, the port that it speaks for


def parse_packet(packet: bytes) -> Packet:
    _, address, number, payload = split_packet(packet)
    protocol = _PROTOCOLS.get(number)
    if protocol == "icmp" and address.is_loopback:  # an error, which quotes the packet it is about
        *_, quoted = split_packet(payload[_ICMP_HEADER_BYTES:])
        return Packet(protocol, address, None, int.from_bytes(quoted[2:4]))
    if protocol not in ("tcp", "udp") or len(payload) < 4:
        return Packet(protocol, address, None)
    return Packet(protocol, address, int.from_bytes(payload[2:4]), int.from_bytes(payload[:2]))


def ends_in(packet: bytes) -> Ends | None:
    """None unless it is TCP or UDP, and has its ports."""
    source, address, number, payload = split_packet(packet)
    if _PROTOCOLS.get(number) not in ("tcp", "udp") or len(payload) < 4:
        return None
    return Ends(number, source, int.from_bytes(payload[:2]), address, int.from_bytes(payload[2:4]))


def split_packet(packet: bytes) -> tuple[_Address, _Address, int, bytes]:
    """The source, the destination, the protocol's number and the payload."""
    if len(packet) >= 20 and packet[0] >> 4 == 4:
        is_later_fragment = int.from_bytes(packet[6:8]) & 0x1FFF
        payload = b"" if is_later_fragment else packet[(packet[0] & 0xF) * 4 :]
        return IPv4Address(packet[12:16]), IPv4Address(packet[16:20]), packet[9], payload
    if len(packet) >= 40 and packet[0] >> 4 == 6:
        number, payload = _skip_extensions(packet[6], packet[40:])
        return IPv6Address(packet[8:24]), IPv6Address(packet[24:40]), number, payload
    raise WireError("not an IP packet")


def _skip_extensions(number: int, payload: bytes) -> tuple[int, bytes]:
    while len(payload) >= 8:
        if number in _IPV6_OPTIONS:
            number, payload = payload[0], payload[(payload[1] + 1) * 8 :]
        elif number == _IPV6_FRAGMENT:
            is_later_fragment = int.from_bytes(payload[2:4]) >> 3
            number, payload = payload[0], b"" if is_later_fragment else payload[8:]
        else:
            break
    return number, payload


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
