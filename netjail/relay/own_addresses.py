"""Asks the kernel whether an address is this machine's. Interfaces come and go during a run."""

import errno
import socket
import struct

from netjail.jail.steps import Step, step
from netjail.policy.addresses import Address, unwrapped

_RTM_NEWROUTE = 24
_RTM_GETROUTE = 26
_RTA_DST = 1
_DELIVERED_HERE = (2, 3, 4)  # RTN_LOCAL, RTN_BROADCAST, RTN_ANYCAST
_COULD_NOT_LOOK = (errno.ENOMEM, errno.ENOBUFS)


class OwnAddresses:
    def __init__(self) -> None:
        with step(Step.LINKS):
            self._kernel = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)

    def __contains__(self, address: Address) -> bool:
        packed = unwrapped(address).packed
        family = socket.AF_INET if len(packed) == 4 else socket.AF_INET6
        body = struct.pack("=BB10xHH", family, 8 * len(packed), 4 + len(packed), _RTA_DST) + packed
        self._kernel.send(struct.pack("=IHHII", 16 + len(body), _RTM_GETROUTE, 1, 0, 0) + body)
        kind, error, route_type = struct.unpack_from("=4xH10xi3xB", self._kernel.recv(4096))
        if kind == _RTM_NEWROUTE:
            return route_type in _DELIVERED_HERE
        return -error in _COULD_NOT_LOOK  # any other error means that no route leads there
