"""The jail's links and routes. They exist so that programs try; they lead nowhere."""

import os
import socket
import sys
from contextlib import suppress
from importlib.util import find_spec, module_from_spec
from typing import Any

from netjail.jail.keeper import sockets
from netjail.linux import calls
from netjail.linux.steps import Step, step
from netjail.linux.system_files import loopback_addresses
from netjail.policy.addresses import JAIL_IPV4, JAIL_IPV6

# pyroute2's own __init__ imports every protocol that it knows, which would double netjail's
# start-up. This short-lived process needs three message classes, so it gets the package bare.
if "pyroute2" not in sys.modules and (_package := find_spec("pyroute2")):
    sys.modules["pyroute2"] = module_from_spec(_package)

from pyroute2.netlink import NLM_F_ACK, NLM_F_CREATE, NLM_F_REQUEST
from pyroute2.netlink.rtnl import (
    RTM_NEWADDR,
    RTM_NEWLINK,
    RTM_NEWROUTE,
    rt_proto,
    rt_scope,
    rt_type,
)
from pyroute2.netlink.rtnl.ifaddrmsg import IFA_F_NODAD, ifaddrmsg
from pyroute2.netlink.rtnl.ifinfmsg import IFF_UP, ifinfmsg
from pyroute2.netlink.rtnl.rtmsg import rtmsg

_MESSAGES = {RTM_NEWLINK: ifinfmsg, RTM_NEWADDR: ifaddrmsg, RTM_NEWROUTE: rtmsg}
_MAIN_TABLE = 254

# All are settings of the jail's own network namespace.
_SETTINGS = {
    # Every connection ends at one listener, so ports must be many and quickly free again.
    "ipv4/ip_local_port_range": "10000 64999",
    "ipv4/tcp_max_tw_buckets": "0",
    "ipv4/ip_unprivileged_port_start": "0",
    "ipv4/ping_group_range": f"{os.getegid()} {os.getegid()}",
}


def set_up() -> None:
    with step(Step.LINKS):
        _add_links()
    with step(Step.SETTINGS):
        for name, value in _SETTINGS.items():
            calls.write_setting(f"/proc/sys/net/{name}", value)
    # Nothing is lost on the way to the relay, and pacing, as BBR does it, only costs time.
    with suppress(PermissionError):  # the host allows only other algorithms, which are slower
        calls.write_setting("/proc/sys/net/ipv4/tcp_congestion_control", "reno")


def _add_links() -> None:
    # Both ends of the veth stay in the jail. A larger MTU would stall sockets with small buffers.
    peer = _attributes(VETH_INFO_PEER=_attributes(IFLA_IFNAME="nowhere"))
    veth = _attributes(IFLA_INFO_KIND="veth", IFLA_INFO_DATA=peer)
    _request(RTM_NEWLINK, **_attributes(IFLA_IFNAME="eth0", IFLA_LINKINFO=veth))
    has_ipv6 = "::1" in loopback_addresses()
    if has_ipv6:
        # A kernel booted with ipv6.disable_ipv6=1 starts each namespace with it switched off.
        calls.write_setting("/proc/sys/net/ipv6/conf/all/disable_ipv6", "0")
        calls.write_setting("/proc/sys/net/ipv6/conf/nowhere/disable_ipv6", "1")
        calls.write_setting("/proc/sys/net/ipv6/conf/eth0/addr_gen_mode", "1")  # no fe80::
    for name in ("lo", "nowhere", "eth0"):
        _request(RTM_NEWLINK, index=socket.if_nametoindex(name), flags=IFF_UP, change=IFF_UP)
    _add_address_and_route(socket.AF_INET, JAIL_IPV4, 32)
    if has_ipv6:
        _add_address_and_route(socket.AF_INET6, JAIL_IPV6, 128)


def _add_address_and_route(family: int, address: str, bits: int) -> None:
    eth0 = socket.if_nametoindex("eth0")
    own = _attributes(IFA_LOCAL=address, IFA_ADDRESS=address)
    _request(RTM_NEWADDR, family=family, index=eth0, prefixlen=bits, flags=IFA_F_NODAD, **own)
    default = {"type": rt_type["unicast"], "proto": rt_proto["static"], "scope": rt_scope["link"]}
    _request(RTM_NEWROUTE, family=family, table=_MAIN_TABLE, **default, **_attributes(RTA_OIF=eth0))


def _attributes(**values: object) -> dict[str, Any]:
    return {"attrs": [list(item) for item in values.items()]}


def _request(kind: int, **fields: object) -> None:
    message = _MESSAGES[kind]()
    message.update(fields)
    message["header"].update(type=kind, flags=NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE)
    message.encode()
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        sockets.ask_kernel(kernel, message.data)
