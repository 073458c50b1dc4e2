import struct
from contextlib import suppress
from ipaddress import ip_address

from hypothesis import given
from hypothesis import strategies as st

from netjail.wire import WireError, netlink
from netjail.wire.packets import Packet, ends_in, parse_packet
from tests.unit.wire.inputs import damaged

PORTS = struct.pack("!HH", 40000, 443)
V4, V6 = ip_address("10.0.0.5"), ip_address("fd12::7")


def ipv4(protocol, offset=0):
    return b"\x45" + bytes(5) + struct.pack("!HBB6x", offset, 64, protocol) + V4.packed + PORTS


def ipv6(next_header, payload):
    return b"\x60" + bytes(5) + bytes([next_header]) + bytes(17) + V6.packed + payload


PACKETS = {
    ipv4(6): Packet("tcp", V4, 443, 40000),
    ipv4(1): Packet("icmp", V4, None),
    ipv4(17, offset=3): Packet("udp", V4, None),
    ipv4(132): Packet(None, V4, None),
    ipv6(17, PORTS): Packet("udp", V6, 443, 40000),
    ipv6(60, b"\6" + bytes(7) + PORTS): Packet("tcp", V6, 443, 40000),
    ipv6(44, b"\x11\0\0\x08" + bytes(4) + PORTS): Packet("udp", V6, None),
}


def datagram(packets):
    bodies = (bytes(4) + struct.pack("=HH", 4 + len(packet), 9) + packet for packet in packets)
    return b"".join(struct.pack("=IH10x", 16 + len(body), 0x400) + body for body in bodies)


def parse_datagram(data):
    return [parse_packet(packet) for packet in netlink.logged_packets(data)]


batches = st.lists(st.sampled_from(list(PACKETS)), max_size=4)


@given(batches)
def test_batching_makes_no_difference(packets):
    singly = [found for packet in packets for found in parse_datagram(datagram([packet]))]
    assert parse_datagram(datagram(packets)) == singly == [PACKETS[each] for each in packets]


def test_only_a_packet_with_ports_has_ends():
    for packet, parsed in PACKETS.items():
        ends = ends_in(packet)
        assert (ends and (ends.address, ends.port, ends.source_port)) == (
            parsed.port and parsed[1:]
        )


@given(damaged(batches.map(datagram)) | st.binary(max_size=80))
def test_raises_only_its_own_error(data):
    with suppress(WireError):
        assert all(isinstance(packet, Packet) for packet in parse_datagram(data))
