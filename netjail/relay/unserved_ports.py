"""Notices when a program tries the jail's loopback for a server that is on the host's."""

import time

from netjail.linux.listeners import listening_ports
from netjail.policy.decision import is_ignored
from netjail.policy.precedence import address_rule
from netjail.policy.rules import LOOPBACKS, UDP
from netjail.policy.target import Target
from netjail.relay.admission import Admission

_CACHE_SECONDS = 1.0


class UnservedPorts:
    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self._noted: set[tuple[str, int, bool]] = set()
        self._on_host: dict[str, tuple[float, set[int]]] = {}

    def on_try(self, protocol: str, port: int) -> None:
        rulebook = self._admission.rulebook
        target = Target(protocol, None, LOOPBACKS[0][0], port)
        if protocol == UDP and address_rule(rulebook.allow, target):
            return  # it was the relay that said so
        is_heeded = not is_ignored(rulebook, target)
        is_on_host = is_heeded and port in self._host_ports(protocol)
        is_for_learn = rulebook.is_audit and protocol == "tcp"
        if (is_on_host or is_for_learn) and (protocol, port, is_on_host) not in self._noted:
            self._noted.add((protocol, port, is_on_host))
            self._admission.records.recorder.note(
                "unserved", jail_port=port, transport=protocol, on_host=is_on_host
            )

    def _host_ports(self, protocol: str) -> set[int]:
        expires, ports = self._on_host.get(protocol, (0.0, set()))
        if expires < time.monotonic():
            ports = listening_ports(protocol)
            self._on_host[protocol] = time.monotonic() + _CACHE_SECONDS, ports
        return ports
