"""Two network namespaces and the one link between them, and the links of further nodes."""

import fcntl
import socket
import struct
import subprocess

from . import kernel
from .addresses import GATEWAY, HOST
from .programs import find

HOST_LINK = "to-world"
WORLD_LINK = "to-host"

# Once a tunnel driver is loaded, the kernel puts its fallback device in every new namespace.
FALLBACK_TUNNELS = {
    "erspan0",
    "gre0",
    "gretap0",
    "ip6_vti0",
    "ip6gre0",
    "ip6tnl0",
    "ip_vti0",
    "sit0",
    "tunl0",
}
SIOCGIFFLAGS, IFF_UP = 0x8913, 1


class NotSealed(RuntimeError):
    """The lab saw a link that it did not make."""


def links() -> list[str]:
    """This thread's links, without fallback tunnels that are down and so carry nothing."""
    names = [name for _, name in socket.if_nameindex()]
    return [name for name in names if name not in FALLBACK_TUNNELS or _is_up(name)]


def _is_up(link: str) -> bool:
    request = struct.Struct("16sH22x")
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        answer = fcntl.ioctl(handle, SIOCGIFFLAGS, request.pack(link.encode(), 0))
    return bool(request.unpack(answer)[1] & IFF_UP)


def check_links(*expected: str) -> None:
    others = set(links()) - {"lo", *expected}
    if others:
        raise NotSealed(f"the lab will not run beside other links: {sorted(others)}")


def ip(namespace: int, *commands: str, pass_fds: tuple[int, ...] = ()) -> None:
    with kernel.in_network(namespace), kernel.passing_on_capabilities():
        script = "\n".join(commands).encode()
        subprocess.run([find("ip"), "-batch", "-"], input=script, pass_fds=pass_fds, check=True)


def _new_namespace() -> int:
    kernel.unshare(kernel.CLONE_NEWNET)
    check_links()
    # Duplicate address detection would hold up IPv6 for a second.
    _set("ipv6/conf/default/accept_dad", 0)
    return kernel.current_network()


def _set(sysctl: str, value: int) -> None:
    with open(f"/proc/sys/net/{sysctl}", "w") as file:
        file.write(str(value))


def build() -> tuple[int, int]:
    """Return the host and world namespaces, leaving the caller in the host."""
    world = _new_namespace()
    _set("ipv4/ip_unprivileged_port_start", 0)
    host = _new_namespace()
    ip(
        host,
        f"link add {HOST_LINK} type veth peer name {WORLD_LINK} netns /proc/self/fd/{world}",
        pass_fds=(world,),
    )
    for namespace, link, machine in (world, WORLD_LINK, GATEWAY), (host, HOST_LINK, HOST):
        ip(
            namespace,
            "link set lo up",
            f"link set {link} up",
            f"address add {machine.v4}/24 dev {link}",
            f"address add {machine.v6}/64 dev {link} nodad",
        )
        with kernel.in_network(namespace):
            check_links(link)
    ip(host, *(f"route add default via {address}" for address in GATEWAY))
    # An address that nobody has stays silent, as a dead one does.
    ip(world, "route add blackhole 0.0.0.0/0", "route add blackhole ::/0")
    return host, world


def add_node(world: int, link: str, address: str, gateway: str) -> int:
    """Return a new namespace whose one link leads to the world, which routes between nodes."""
    with kernel.in_network(world):  # which brings this thread back afterwards
        node = _new_namespace()
    ip(
        world,
        f"link add {link} type veth peer name {HOST_LINK} netns /proc/self/fd/{node}",
        f"link set {link} up",
        f"address add {gateway}/24 dev {link}",
        pass_fds=(node,),
    )
    with kernel.in_network(world):
        _set(f"ipv4/conf/{link}/forwarding", 1)
    ip(
        node,
        "link set lo up",
        f"link set {HOST_LINK} up",
        f"address add {address}/24 dev {HOST_LINK}",
        f"route add default via {gateway}",
    )
    with kernel.in_network(node):
        check_links(HOST_LINK)
    return node
