"""The plain-data description of a jail, and the addresses that every jail has."""

from typing import NamedTuple

# The IPv4 address is from a range that no rule can open, so it hides nothing that users need.
JAIL_IPV4 = "192.0.0.2"
JAIL_IPV6 = "fd6e:6574:6a61:696c::2"
RELAY_PORT = 4  # unassigned, so no program in the jail wants it
DNS_PORT = 53
NFLOG_GROUP = 1


class JailSpec(NamedTuple):
    command: list[str]
    environment: dict[str, str]
    files: dict[str, str]  # path: the text that the jail sees there
    has_terminal: bool
