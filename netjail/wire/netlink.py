"""The netlink messages that pyroute2 has no class for, or whose class would be slow to import."""

import socket
import struct
from collections.abc import Iterator
from ipaddress import IPv4Network, IPv6Network, ip_address

from netjail.wire import WireError
from netjail.wire.packets import Ends

NETLINK_SOCK_DIAG = 4
NETLINK_NETFILTER = 12

_HEADER = struct.Struct("=IHH8x")  # length, kind and flags; no sequence number or port is needed
_ATTRIBUTE = struct.Struct("=HH")  # length and kind
_NLM_F_REQUEST = 0x1
_NLM_F_ACK = 0x4
_NLM_F_DUMP = 0x300
_NLM_F_CREATE_OR_REPLACE = 0x500
_NLA_F_NESTED = 0x8000

_NFULNL_MSG_PACKET = 0x400
_NFULNL_MSG_CONFIG = 0x401
_NFULA_CFG_CMD = 1
_NFULA_CFG_MODE = 2
_NFULA_PAYLOAD = 9
_NFULNL_CFG_CMD_BIND = 1
_NFULNL_COPY_PACKET = 2
_NETFILTER_HEADER = struct.Struct("!BxH")  # family and group

_IPCTNL_MSG_CT_NEW = 0x100
_IPCTNL_MSG_CT_GET = 0x101
_CTA_TUPLE_ORIG, _CTA_TUPLE_REPLY = 1 | _NLA_F_NESTED, 2 | _NLA_F_NESTED
_CTA_TIMEOUT = 7
_CTA_TUPLE_IP, _CTA_TUPLE_PROTO = 1 | _NLA_F_NESTED, 2 | _NLA_F_NESTED
_CTA_IP_SOURCE_AND_DESTINATION = {4: (1, 2), 6: (3, 4)}
_CTA_PROTO_NUM, _CTA_PROTO_SRC_PORT, _CTA_PROTO_DST_PORT = 1, 2, 3

_RTM_NEWROUTE = 24
_RTM_DELROUTE = 25
_RTM_GETROUTE = 26
_RTA_DST, _RTA_OIF, _RTA_METRICS = 1, 4, 8
_RTAX_MTU = 2
_RT_TABLE_MAIN, _RTPROT_STATIC, _RT_SCOPE_LINK, _RTN_UNICAST = 254, 4, 253, 1
_ROUTE_TYPE_AT = _HEADER.size + 7

_SOCK_DIAG_BY_FAMILY = 20
_TCP_LISTEN = 10
_SOCKET_ID = struct.Struct("!HH16s16s4xq")  # ports, addresses, interface and cookie
_NO_COOKIE = -1
_INODE = struct.Struct("=68xI")


def error_in(reply: bytes) -> int:
    """The errno in an acknowledgement, or 0."""
    return -int(struct.unpack_from("=i", reply, _HEADER.size)[0])


def nflog_subscription(group: int, bytes_of_each_packet: int) -> bytes:
    body = _NETFILTER_HEADER.pack(socket.AF_UNSPEC, group)
    body += _attribute(_NFULA_CFG_CMD, bytes([_NFULNL_CFG_CMD_BIND]))
    body += _attribute(
        _NFULA_CFG_MODE, struct.pack("!IBx", bytes_of_each_packet, _NFULNL_COPY_PACKET)
    )
    return _message(_NFULNL_MSG_CONFIG, _NLM_F_ACK, body)


def logged_packets(datagram: bytes) -> Iterator[bytes]:
    for kind, message in _records(datagram, _HEADER):
        if kind == _NFULNL_MSG_PACKET:
            attributes = _records(message[_NETFILTER_HEADER.size :], _ATTRIBUTE)
            yield from (value for name, value in attributes if name == _NFULA_PAYLOAD)


def route_question(packed_address: bytes) -> bytes:
    family = socket.AF_INET if len(packed_address) == 4 else socket.AF_INET6
    body = struct.pack("=BB10x", family, 8 * len(packed_address))
    return _message(_RTM_GETROUTE, 0, body + _attribute(_RTA_DST, packed_address))


def route_type_in(reply: bytes) -> int | None:
    """None if the reply is an error."""
    _, kind, _ = _HEADER.unpack_from(reply)
    return reply[_ROUTE_TYPE_AT] if kind == _RTM_NEWROUTE else None


def route_with_mtu(network: IPv4Network | IPv6Network, link: int, mtu: int) -> bytes:
    metrics = _attribute(_RTA_METRICS, _attribute(_RTAX_MTU, struct.pack("=I", mtu)))
    flags = _NLM_F_ACK | _NLM_F_CREATE_OR_REPLACE
    return _message(_RTM_NEWROUTE, flags, _route(network, link) + metrics)


def route_removal(network: IPv4Network | IPv6Network, link: int) -> bytes:
    return _message(_RTM_DELROUTE, _NLM_F_ACK, _route(network, link))


def _route(network: IPv4Network | IPv6Network, link: int) -> bytes:
    family = socket.AF_INET if network.version == 4 else socket.AF_INET6
    kind = _RT_TABLE_MAIN, _RTPROT_STATIC, _RT_SCOPE_LINK, _RTN_UNICAST
    body = struct.pack("=BB2x4B4x", family, network.prefixlen, *kind)
    body += _attribute(_RTA_DST, network.network_address.packed)
    return body + _attribute(_RTA_OIF, struct.pack("=I", link))


def listeners_question(family: int) -> bytes:
    body = struct.pack("=BB2xI48x", family, socket.IPPROTO_TCP, 1 << _TCP_LISTEN)
    return _message(_SOCK_DIAG_BY_FAMILY, _NLM_F_DUMP, body)


def listeners_in(datagram: bytes) -> Iterator[tuple[bytes, int]]:
    """The address of each, padded to 16 bytes, and its port."""
    for kind, body in _records(datagram, _HEADER):
        if kind == _SOCK_DIAG_BY_FAMILY:
            yield body[8:24], int.from_bytes(body[4:6])


def socket_question(ends: Ends) -> bytes:
    if ends.transport == socket.IPPROTO_UDP:  # for which the kernel takes them the other way round
        ends = ends.swapped
    identity = _SOCKET_ID.pack(
        ends.source_port, ends.port, ends.source.packed, ends.address.packed, _NO_COOKIE
    )
    body = struct.pack("=BB6x", ends.family, ends.transport) + identity
    return _message(_SOCK_DIAG_BY_FAMILY, 0, body)


def inode_in(reply: bytes) -> int | None:
    """None if the reply is an error."""
    body = dict(_records(reply, _HEADER)).get(_SOCK_DIAG_BY_FAMILY)
    return int(_INODE.unpack_from(body)[0]) if body else None


def conntrack_question(reply: Ends) -> bytes:
    """For the entry whose answers travel between these ends."""
    return _message(_IPCTNL_MSG_CT_GET, 0, _entry_for(reply))


def conntrack_renewal(reply: Ends, seconds: int) -> bytes:
    """Keeps that entry for so long, or until its next packet sets the usual time again."""
    timeout = _attribute(_CTA_TIMEOUT, seconds.to_bytes(4))
    return _message(_IPCTNL_MSG_CT_NEW, _NLM_F_ACK, _entry_for(reply) + timeout)


def _entry_for(reply: Ends) -> bytes:
    source, destination = _CTA_IP_SOURCE_AND_DESTINATION[reply.address.version]
    addresses = _attribute(source, reply.source.packed)
    addresses += _attribute(destination, reply.address.packed)
    ports = _attribute(_CTA_PROTO_NUM, bytes([reply.transport]))
    ports += _attribute(_CTA_PROTO_SRC_PORT, reply.source_port.to_bytes(2))
    ports += _attribute(_CTA_PROTO_DST_PORT, reply.port.to_bytes(2))
    ends = _attribute(_CTA_TUPLE_IP, addresses) + _attribute(_CTA_TUPLE_PROTO, ports)
    return _NETFILTER_HEADER.pack(reply.family, 0) + _attribute(_CTA_TUPLE_REPLY, ends)


def original_ends_in(reply: bytes) -> Ends | None:
    """None if the reply is an error."""
    if not (entry := dict(_records(reply, _HEADER)).get(_IPCTNL_MSG_CT_NEW)):
        return None
    original = _attributes(_attributes(entry[_NETFILTER_HEADER.size :])[_CTA_TUPLE_ORIG])
    source, address = map(ip_address, _attributes(original[_CTA_TUPLE_IP]).values())
    ports = _attributes(original[_CTA_TUPLE_PROTO])
    return Ends(
        ports[_CTA_PROTO_NUM][0],
        source,
        int.from_bytes(ports[_CTA_PROTO_SRC_PORT]),
        address,
        int.from_bytes(ports[_CTA_PROTO_DST_PORT]),
    )


def _message(kind: int, flags: int, body: bytes) -> bytes:
    return _HEADER.pack(_HEADER.size + len(body), kind, _NLM_F_REQUEST | flags) + body


def _attribute(kind: int, value: bytes) -> bytes:
    attribute = _ATTRIBUTE.pack(_ATTRIBUTE.size + len(value), kind) + value
    return attribute.ljust(_aligned(len(attribute)), b"\0")


def _attributes(data: bytes) -> dict[int, bytes]:
    return dict(_records(data, _ATTRIBUTE))


def _records(data: bytes, header: struct.Struct) -> Iterator[tuple[int, bytes]]:
    """The kind and the body of each message, or of each attribute."""
    at = 0
    while at + header.size <= len(data):
        length, kind, *_ = header.unpack_from(data, at)
        if not header.size <= length <= len(data) - at:
            raise WireError("a netlink record has an impossible length")
        yield kind, data[at + header.size : at + length]
        at += _aligned(length)


def _aligned(size: int) -> int:
    return (size + 3) & ~3
