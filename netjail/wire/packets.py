"""Writes the IP packets that are sent from a raw socket in the jail."""

import struct

from netjail.wire.ends import Ends

_HOP_LIMIT = 64
_UDP_HEADER_BYTES = 8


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
