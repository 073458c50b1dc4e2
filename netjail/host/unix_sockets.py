"""The host's Unix sockets: which exist, and which the policy opens."""

import os
import re
import stat
from collections.abc import Iterator

from netjail.errors import PolicyError
from netjail.linux.paths import Found, Resolver
from netjail.text import printable, quoted

# These may name sockets that were bound in another network namespace.
_VARIABLES = ("SSH_AUTH_SOCK", "TMUX", "DOCKER_HOST", "CONTAINER_HOST", "DBUS_SESSION_BUS_ADDRESS")
_LXD = r"(?<![^/._-])lxd(?![^/._-])"  # as a word: three letters turn up in random names
_WAYS_OUT = {
    rf"docker|containerd|podman|crio|buildkit|{_LXD}|incus|libvirt": "start containers or machines",
    r"dbus|/bus$|systemd|snapd": "ask the host's services to act for it",
    r"tmux|screen|\.X11-unix": "type commands",
    r"nscd": "look up any name",
}


def existing() -> list[str]:
    with open("/proc/net/unix", "rb") as file:
        rows = [os.fsdecode(line.removesuffix(b"\n")).split(None, 7) for line in file][1:]
    bound = {row[7] for row in rows if len(row) == 8 and not row[7].startswith("@")}
    named = (re.search(r"/(?!/)[^,;]*", os.environ.get(name, "")) for name in _VARIABLES)
    return sorted(set(map(os.path.realpath, [*bound, *(match[0] for match in named if match)])))


def find_listed(entry: str, resolver: Resolver) -> tuple[str, Found]:
    """The path that an entry of `unix_sockets` stands for, and the socket there."""
    path, label = os.path.expanduser(os.path.expandvars(entry)), f"unix_sockets {quoted(entry)}"
    if unset := re.search(r"\$\{?(\w+)", path):
        problem = f"the variable {unset[1]} is not set; set it"
    elif not os.path.isabs(path) or not (found := resolver.find(path)).mode:
        problem = f"{quoted(path)} does not exist; start its server first"
    elif not stat.S_ISSOCK(found.mode):
        problem = f"{quoted(path)} is not a socket; name the socket itself"
    else:
        resolver.refuse_planted_link(found, label)
        return path, found
    raise PolicyError(f"{label}: {problem}, or remove the entry")


def socket_warnings(paths: list[str]) -> Iterator[str]:
    for path in paths:
        for pattern, power in _WAYS_OUT.items():
            if any(re.search(pattern, each) for each in (path, os.path.realpath(path))):
                yield (
                    f"WARNING: {printable(path)} is a way out: through it the command can "
                    f"{power} outside the jail, where the policy does not apply"
                )
                break
