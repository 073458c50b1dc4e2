"""Reads the packets that nftables rejects, and reports through NFLOG."""

from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

from netjail.wire import WireError, netlink

_PROTOCOLS = {1: "icmp", 6: "tcp", 17: "udp", 58: "icmp"}
_IPV6_OPTIONS = (0, 43, 60)
_IPV6_FRAGMENT = 44


class Packet(NamedTuple):
    protocol: str | None
    address: IPv4Address | IPv6Address
    port: int | None
    source_port: int | None = None


def parse_datagram(datagram: bytes) -> list[Packet]:
    """The destination of each packet in one netlink datagram, which always arrives whole."""
    return [parse_packet(packet) for packet in netlink.logged_packets(datagram)]


def parse_packet(packet: bytes) -> Packet:
    address: IPv4Address | IPv6Address
    if len(packet) >= 20 and packet[0] >> 4 == 4:
        address, number = IPv4Address(packet[16:20]), packet[9]
        is_later_fragment = int.from_bytes(packet[6:8]) & 0x1FFF
        payload = b"" if is_later_fragment else packet[(packet[0] & 0xF) * 4 :]
    elif len(packet) >= 40 and packet[0] >> 4 == 6:
        address = IPv6Address(packet[24:40])
        number, payload = _skip_extensions(packet[6], packet[40:])
    else:
        raise WireError("not an IP packet")
    protocol = _PROTOCOLS.get(number)
    if protocol not in ("tcp", "udp") or len(payload) < 4:
        return Packet(protocol, address, None)
    return Packet(protocol, address, int.from_bytes(payload[2:4]), int.from_bytes(payload[:2]))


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
