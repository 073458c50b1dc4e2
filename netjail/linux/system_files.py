"""What this machine's own files say."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address

_MAX_HOSTS_BYTES = 32 * 1024 * 1024


def read_system_file(path: str) -> str:
    """The text, or none if this system goes without the file."""
    try:
        with open(path, encoding="utf-8", errors="surrogateescape") as file:
            return file.read()
    except (FileNotFoundError, PermissionError):
        return ""


def id_ranges(kind: str) -> list[range]:
    """The uids or gids that exist in this process's user namespace."""
    with open(f"/proc/self/{kind}_map") as file:
        rows = [[int(word) for word in line.split()] for line in file]
    return [range(first, first + count) for first, _, count in rows]


def loopback_addresses() -> list[str]:
    """Those of a new network namespace: it has IPv6 unless the kernel was booted without."""
    return ["127.0.0.1", "::1"] if os.path.exists("/proc/sys/net/ipv6") else ["127.0.0.1"]


def hosts_file() -> str:
    """Read during a run too, so a pipe or a device in its place must not go on for ever."""
    try:
        with open(os.open("/etc/hosts", os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
            size = min(os.fstat(file.fileno()).st_size, _MAX_HOSTS_BYTES)  # theirs is 0
            return file.read(size).decode(errors="surrogateescape")
    except (FileNotFoundError, PermissionError):
        return ""


def hosts_entries(text: str) -> Iterator[tuple[IPv4Address | IPv6Address, list[str]]]:
    for line in text.splitlines():
        with suppress(ValueError):  # passed over, as the C library does
            address, *names = line.partition("#")[0].split()
            yield ip_address(address), [name.lower().removesuffix(".") for name in names]


def search_domains() -> list[str]:
    """Every domain with which the C library might complete a name."""
    lines = re.findall(r"(?m)^(?:search|domain)[ \t](.*)", read_system_file("/etc/resolv.conf"))
    lines += [os.environ.get("LOCALDOMAIN", ""), os.uname().nodename.partition(".")[2]]
    return [domain.strip(".") for domain in " ".join(lines).lower().split()]
