"""The jail's links and routes. They exist so that programs try; they lead nowhere."""

import os
import socket

from pyroute2 import IPRoute, NetlinkError

from netjail.jail import linux, sockets
from netjail.jail.spec import JAIL_IPV4, JAIL_IPV6
from netjail.jail.steps import Step, step

_IFA_F_NODAD = 2
_RT_SCOPE_LINK = 253

# All are settings of the jail's own network namespace.
_SETTINGS = {
    # Every connection ends at one listener, so ports must be many and quickly free again.
    "ipv4/ip_local_port_range": "10000 65000",
    "ipv4/tcp_max_tw_buckets": "0",
    "ipv4/ip_unprivileged_port_start": "0",
    "ipv4/ping_group_range": f"{os.getegid()} {os.getegid()}",
}


def set_up() -> None:
    with step(Step.LINKS):
        try:
            with IPRoute() as route:
                _add_links(route)
        except NetlinkError as error:
            raise OSError(error.code, os.strerror(error.code)) from None
    with step(Step.SETTINGS):
        for name, value in _SETTINGS.items():
            linux.write_setting(f"/proc/sys/net/{name}", value)


def _add_links(route: IPRoute) -> None:
    # Both ends of the veth stay in the jail.
    route.link("add", ifname="eth0", kind="veth", peer="nowhere")
    lo, eth0, nowhere = map(socket.if_nametoindex, ("lo", "eth0", "nowhere"))
    route.link("set", index=lo, state="up")
    has_ipv6 = "::1" in sockets.loopback_addresses()
    if has_ipv6:
        linux.write_setting("/proc/sys/net/ipv6/conf/nowhere/disable_ipv6", "1")
        linux.write_setting("/proc/sys/net/ipv6/conf/eth0/addr_gen_mode", "1")  # no fe80::
    route.link("set", index=nowhere, state="up")
    route.link("set", index=eth0, state="up")
    route.addr("add", index=eth0, address=JAIL_IPV4, prefixlen=32)
    route.route("add", dst="0.0.0.0/0", oif=eth0, scope=_RT_SCOPE_LINK)
    if has_ipv6:
        route.addr("add", index=eth0, address=JAIL_IPV6, prefixlen=128, flags=_IFA_F_NODAD)
        route.route("add", family=socket.AF_INET6, dst="::/0", oif=eth0)
