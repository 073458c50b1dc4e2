"""All that the supervisor serves to one jail, wired to that jail's sockets."""

import socket
from contextlib import suppress
from ipaddress import ip_network

from netjail.audit.recorder import Recorder
from netjail.jail import ruleset
from netjail.jail.launch import Jail
from netjail.jail.resolver_files import parse_hosts, read_system_file
from netjail.jail.sockets import loopback_addresses
from netjail.jail.spec import DNS_PORT, RELAY_PORT, JailSpec
from netjail.policy.plan import Plan
from netjail.policy.proxy import Proxies
from netjail.policy.rules import Rule
from netjail.relay.dns_stub import DnsStub
from netjail.relay.gate import Gate
from netjail.relay.publisher import Publisher
from netjail.relay.rejections import Rejections
from netjail.relay.resolver import Outage, Resolver
from netjail.relay.server import Relay
from netjail.relay.stream import Poller


class Network:
    def __init__(self, jail: Jail, plan: Plan, proxies: Proxies, recorder: Recorder) -> None:
        self._jail = jail
        self._plan = plan
        resolver = Resolver(parse_hosts(read_system_file("/etc/hosts")))
        self._gate = Gate(plan.rulebook, plan.max_names, proxies, recorder, resolver)
        poller = Poller()
        self._stub = DnsStub(self._gate, poller)
        self._relay = Relay(self._gate, poller, plan.max_connections)
        self._loopback_ports: set[tuple[str, int]] = set()
        self.publisher = Publisher(jail, self._relay.acceptor, recorder)

    async def build(self, spec: JailSpec) -> None:
        jail = self._jail
        if self._plan.inspected_hosts:
            from netjail.inspect.inspector import Inspector  # no other policy pays for the import

            self._gate.inspector = Inspector(self._gate, self._plan, spec)
            spec = self._gate.inspector.spec
        for proxy in self._gate.proxies.all:
            with suppress(Outage):  # each connection tries again, and says that it is down
                await self._gate.find_proxy(proxy)
        rules = self._address_rules()
        opened = (network for rule in rules for network in rule.networks)
        jail.build(spec, ruleset.render(opened, self._gate.rulebook.is_audit))
        self._rejections = Rejections(self._gate, jail.open_nflog())
        for address in loopback_addresses():
            udp = jail.listen(address, DNS_PORT, socket.SOCK_DGRAM)
            self._stub.serve(udp, jail.listen(address, DNS_PORT))
            self._relay.serve(jail.listen(address, RELAY_PORT))
        self._take_loopback_ports(rules)

    async def finish(self) -> None:
        """Call when nothing runs in the jail any more."""
        await self._stub.drain()
        await self._relay.drain(self.publisher.clients)
        self._rejections.finish(self._jail.rejected_packets())

    def _address_rules(self) -> list[Rule]:
        """The policy's, and the like for the proxy, since tools may name it by its address."""
        rules = [rule for rule in self._gate.rulebook.allow.rules if rule.networks]
        for address, port in self._gate.proxy_endpoints:
            rules.append(Rule(str(address), (ip_network(address),), (range(port, port + 1),)))
        return rules

    def _take_loopback_ports(self, rules: list[Rule]) -> None:
        has_ipv6 = "::1" in loopback_addresses()
        wanted = {
            (str(network[0]), port)
            for rule in rules
            if rule.is_loopback
            for network in rule.networks
            if network.version == 4 or has_ipv6
            for ports in rule.ports
            for port in ports
            if port not in (DNS_PORT, RELAY_PORT)
        }
        for address, port in wanted - self._loopback_ports:
            self._relay.serve(self._jail.listen(address, port))
            self._loopback_ports.add((address, port))
