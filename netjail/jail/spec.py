"""The plain-data description of a jail, and the addresses that every jail has."""

from typing import NamedTuple

# The IPv4 address is from a range that no rule can open, so it hides nothing that users need.
JAIL_IPV4 = "192.0.0.2"
JAIL_IPV6 = "fd6e:6574:6a61:696c::2"
RELAY_PORT = 4  # unassigned, so no program in the jail wants it
DNS_PORT = 53
NFLOG_GROUP = 1


class JailSpec(NamedTuple):
    program: str
    command: list[str]
    environment: dict[str, str]
    uid: int
    gid: int
    groups: list[int] | None  # None: the caller's own ids, unchanged
    files: dict[str, str]  # path: the text that the jail sees there
    read_only: list[str]
    host_sockets: list[str]
    open_sockets: list[str]
    nested_sandboxes: bool
    has_terminal: bool
