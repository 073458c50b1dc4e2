"""Reads the packets that nftables reports through NFLOG."""

from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

from netjail.wire import WireError
from netjail.wire.ends import Ends

_PROTOCOLS = {1: "icmp", 6: "tcp", 17: "udp", 58: "icmp"}
_IPV6_OPTIONS = (0, 43, 60)
_IPV6_FRAGMENT = 44
_ICMP_HEADER_BYTES = 8

_Address = IPv4Address | IPv6Address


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
