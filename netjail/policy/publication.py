"""An entry of `publish`: a port of the jail, and where it appears on the host's loopback."""

from collections.abc import Iterable
from typing import NamedTuple

from netjail.errors import PolicyError
from netjail.policy.names import parse_port
from netjail.policy.rules import Rule

ANY_FREE_PORT = 0
FIRST_UNPRIVILEGED_PORT = 1024


class Publication(NamedTuple):
    host_port: int
    jail_port: int

    def __str__(self) -> str:
        return "auto" if self == AUTO else f"{self.host_port}:{self.jail_port}"


AUTO = Publication(ANY_FREE_PORT, 0)  # whatever the jail listens on


def parse_publication(entry: object) -> Publication:
    if isinstance(entry, Publication):
        return entry
    if str(entry).strip().lower() == "auto":
        return AUTO
    ports = str(entry).split(":")
    if len(ports) > 2 or not isinstance(entry, str | int):
        raise ValueError("write PORT, HOSTPORT:PORT or auto; it always goes on the host's loopback")
    return Publication(parse_port(ports[0].strip(), ANY_FREE_PORT), parse_port(ports[-1].strip()))


def check_publications(publications: Iterable[Publication], allow: Iterable[Rule]) -> None:
    for publication in publications:
        for rule in allow:
            if rule.is_loopback and not rule.is_udp and rule.lists_port(publication.jail_port):
                raise PolicyError(
                    f"{rule.origin or 'allow'}: {rule} takes the jail's port "
                    f"{publication.jail_port}, so it cannot be published too; drop one of the two"
                )
