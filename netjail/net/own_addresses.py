"""Asks the kernel whether an address is this machine's. Interfaces come and go during a run."""

import errno
import socket

from netjail.linux.steps import Step, step
from netjail.policy.addresses import Address, unwrapped
from netjail.wire import netlink

_DELIVERED_HERE = (2, 3, 4)  # RTN_LOCAL, RTN_BROADCAST, RTN_ANYCAST
_COULD_NOT_LOOK = (errno.ENOMEM, errno.ENOBUFS)


class OwnAddresses:
    def __init__(self) -> None:
        with step(Step.LINKS):
            self._kernel = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)

    def __contains__(self, address: object) -> bool:
        if not isinstance(address, Address):
            return False
        self._kernel.send(netlink.route_question(unwrapped(address).packed))
        reply = self._kernel.recv(4096)
        if (route_type := netlink.route_type_in(reply)) is not None:
            return route_type in _DELIVERED_HERE
        return netlink.error_in(reply) in _COULD_NOT_LOOK  # any other means that there is no route
