"""Gives the jail's routes the MTU of the host's, so that its own kernel says EMSGSIZE.

The relay cannot tell whether a datagram's sender forbade fragments. The sender's kernel can, so it
is told ahead of time where that is possible: when a rule is made, and when a name is looked up.
"""

import fcntl
import socket
import struct
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import ip_network
from itertools import islice

from netjail.net.datagram_socket import HEADER_BYTES, largest_datagram_to
from netjail.policy.addresses import Address, Network
from netjail.policy.decision import Rulebook
from netjail.wire import netlink

_LINK_MTU = 1500
_MIN_IPV6_MTU = 1280
_MAX_ROUTES = 4096
_MAX_RULES = 256
_SIOCGIFINDEX = 0x8933
_LINK_REQUEST = struct.Struct("16si20x")


class PathMtus:
    def __init__(self, routing: socket.socket) -> None:
        """`routing` is a netlink socket of the jail's network namespace."""
        self._routing = routing
        answer = fcntl.ioctl(routing, _SIOCGIFINDEX, _LINK_REQUEST.pack(b"eth0", 0))
        self._link: int = _LINK_REQUEST.unpack(answer)[1]
        self._ranges: dict[Network, int] = {}
        self._hosts: dict[Network, int] = {}  # the oldest first

    def follow_rules(self, rulebook: Rulebook) -> None:
        rules = (rule for rule in rulebook.allow.rules if rule.is_udp and not rule.is_loopback)
        for network in islice((each for rule in rules for each in rule.networks), _MAX_RULES):
            self._set(network, largest_datagram_to(network[network.num_addresses // 2]))

    def follow_answer(self, shown: Sequence[Address], real: Sequence[Address]) -> None:
        """A stand-in leads to the first real address that has a route."""
        for address in shown:
            sizes = map(largest_datagram_to, [address] if address in real else real)
            self.follow(address, next(filter(None, sizes), None))

    def follow(self, shown: Address, largest: int | None) -> None:
        """`largest` is the most that one unfragmented datagram holds, on the host's own way."""
        if not shown.is_loopback:
            self._set(ip_network(shown), largest)

    def _set(self, network: Network, largest: int | None) -> None:
        if largest is None:
            return
        mtu = min(largest + HEADER_BYTES[network.version], _LINK_MTU)
        mtu = max(mtu, _MIN_IPV6_MTU) if network.version == 6 else mtu
        told = self._hosts if network.num_addresses == 1 else self._ranges
        # Within a narrowed range, a wide path needs a route of its own too.
        if told.get(network, None if self._ranges else _LINK_MTU) == mtu:
            return
        if self._ask(netlink.route_with_mtu(network, self._link, mtu)):
            told[network] = mtu
        if len(self._hosts) > _MAX_ROUTES:
            del self._hosts[oldest := next(iter(self._hosts))]
            self._ask(netlink.route_removal(oldest, self._link))

    def _ask(self, request: bytes) -> bool:
        with suppress(OSError):  # the host then fragments, as it would for most clients
            self._routing.send(request)
            return not netlink.error_in(self._routing.recv(4096))
        return False
