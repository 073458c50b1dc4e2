"""All that the supervisor serves to one jail, wired to that jail's sockets."""

import socket

from netjail.audit.recorder import Recorder
from netjail.jail.launch import Jail
from netjail.jail.resolver_files import parse_hosts, read_system_file
from netjail.jail.sockets import loopback_addresses
from netjail.jail.spec import DNS_PORT, RELAY_PORT
from netjail.policy.model import Policy, rulebook_of
from netjail.relay.dns_stub import DnsStub
from netjail.relay.gate import Gate
from netjail.relay.rejections import Rejections
from netjail.relay.resolver import Resolver
from netjail.relay.server import Relay
from netjail.relay.stream import Poller


class Network:
    def __init__(self, jail: Jail, policy: Policy, recorder: Recorder) -> None:
        self._jail = jail
        resolver = Resolver(parse_hosts(read_system_file("/etc/hosts")))
        gate = Gate(rulebook_of(policy), recorder, resolver)
        poller = Poller()
        self._stub = DnsStub(gate, poller)
        self._relay = Relay(gate, poller, policy.limits.connections)
        self._rejections = Rejections(gate, jail.open_nflog())
        for address in loopback_addresses():
            udp = jail.listen(address, DNS_PORT, socket.SOCK_DGRAM)
            self._stub.serve(udp, jail.listen(address, DNS_PORT))
            self._relay.serve(jail.listen(address, RELAY_PORT))

    async def finish(self) -> None:
        """Call when nothing runs in the jail any more."""
        await self._stub.drain()
        await self._relay.drain()
        self._rejections.finish(self._jail.rejected_packets())
