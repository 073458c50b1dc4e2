"""The host's hosts file, and the resolver files that the jail sees in place of the host's."""

import os
import re
from ipaddress import ip_address

from netjail.linux.system_files import read_system_file
from netjail.policy.addresses import Address

# No search list: it would turn one lookup into several for names that nobody meant.
_RESOLV_CONF = "nameserver 127.0.0.1\nsearch .\noptions timeout:15 attempts:1\n"


def parse_hosts(text: str) -> dict[str, list[Address]]:
    hosts: dict[str, list[Address]] = {}
    for line in text.splitlines():
        try:
            address_text, *names = line.partition("#")[0].split()
            address = ip_address(address_text)
        except ValueError:
            continue  # as the C library does
        for name in names:
            hosts.setdefault(name.lower().removesuffix("."), []).append(address)
    return hosts


def jail_files() -> dict[str, str]:
    hostname = os.uname().nodename
    # Other sources of names talk to the host's daemons, which the jail cannot reach.
    other_databases = re.sub(r"(?m)^\s*hosts:.*\n?", "", read_system_file("/etc/nsswitch.conf"))
    return {
        "/etc/resolv.conf": _RESOLV_CONF,
        "/etc/hosts": f"127.0.0.1 localhost\n::1 localhost ip6-localhost\n127.0.0.1 {hostname}\n",
        "/etc/nsswitch.conf": f"hosts: files dns\n{other_databases}",
    }
