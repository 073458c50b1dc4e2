from ipaddress import ip_address

import pytest
from scapy.layers.inet import IP, TCP
from scapy.layers.inet6 import IPv6, IPv6ExtHdrDestOpt

from netjail.wire import WireError
from netjail.wire.packets import parse_syn

HEADERS = {
    4: IP(src="192.0.0.2", dst="93.184.215.10"),
    6: IPv6(src="fd12::2", dst="2606:2800:220:1::10"),
}
SYN = TCP(sport=40000, dport=443, seq=7, flags="S", options=[("MSS", 1460), ("WScale", 7)])


@pytest.mark.parametrize("version", HEADERS)
def test_a_syn_is_written_again_with_its_checksum_and_without_its_data(version):
    unfinished = SYN.copy()
    unfinished.chksum = 1234
    syn = parse_syn(bytes(HEADERS[version] / unfinished / b"early data"))
    assert (syn.address, syn.port) == (ip_address(HEADERS[version].dst), 443)
    size = len(HEADERS[version])
    assert syn.as_packet()[size:] == bytes(HEADERS[version] / SYN)[size:]


def test_extension_headers_are_left_out():
    extended = parse_syn(bytes(HEADERS[6] / IPv6ExtHdrDestOpt() / SYN))
    assert extended.as_packet() == bytes(HEADERS[6] / SYN)


@pytest.mark.parametrize("size", [0, 30, 42])
def test_one_that_is_cut_short_is_an_error(size):
    with pytest.raises(WireError):
        parse_syn(bytes(HEADERS[4] / SYN)[:size])
