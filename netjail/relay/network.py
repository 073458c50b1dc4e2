"""All that the supervisor serves to one jail, wired to that jail's sockets."""

import asyncio
import socket
from contextlib import ExitStack, suppress
from ipaddress import ip_network

from netjail.audit.recorder import Recorder
from netjail.control import WHY_NAME
from netjail.jail import ruleset
from netjail.jail.launch import Jail
from netjail.jail.resolver_files import parse_hosts, read_system_file
from netjail.jail.sockets import loopback_addresses
from netjail.jail.spec import DNS_PORT, RELAY_PORT, JailSpec
from netjail.policy.decision import Rulebook
from netjail.policy.plan import Plan
from netjail.policy.proxy import Proxies
from netjail.policy.publication import AUTO
from netjail.policy.rules import Rule
from netjail.relay.auto_publisher import NETLINK_SOCK_DIAG, follow_listeners
from netjail.relay.dns_stub import DnsStub
from netjail.relay.gate import Gate
from netjail.relay.memory import Memory, OverLimit
from netjail.relay.publisher import Publisher
from netjail.relay.refusals import RecentRefusals
from netjail.relay.rejections import Rejections
from netjail.relay.resolver import Outage
from netjail.relay.server import Relay
from netjail.relay.stream import Poller


class Network:
    def __init__(self, jail: Jail, plan: Plan, proxies: Proxies, recorder: Recorder) -> None:
        self._jail = jail
        self._plan = plan
        hosts_file = parse_hosts(read_system_file("/etc/hosts"))
        self.gate = Gate(plan.rulebook, plan.max_names, proxies, recorder, hosts_file)
        poller = Poller(Memory(plan.max_connections))
        self._stub = DnsStub(self.gate, poller)
        self._relay = Relay(self.gate, poller, plan.max_connections)
        self._loopback_ports: set[tuple[str, int]] = set()
        self._tasks: list[asyncio.Task[None]] = []
        self.refusals = RecentRefusals(self.gate)
        self.publisher = Publisher(jail, self._relay.acceptor, recorder)

    async def build(self, spec: JailSpec) -> None:
        jail = self._jail
        if self._plan.inspected_hosts:
            from netjail.inspect.inspector import Inspector  # no other policy pays for the import

            self.gate.inspector = Inspector(self.gate, self._plan, spec)
            spec = self.gate.inspector.spec
        jail.describe(spec)
        for proxy in self.gate.proxies.all:
            with suppress(Outage, OverLimit):  # each connection tries again, and says why not
                await self.gate.find_proxy(proxy)
        rules = self._address_rules(self.gate.rulebook)
        opened = (network for rule in rules for network in rule.networks)
        jail.build(ruleset.render(opened, self.gate.rulebook.is_audit))
        self._rejections = Rejections(self.gate, jail.open_nflog())
        for address in loopback_addresses():
            udp = jail.listen(address, DNS_PORT, socket.SOCK_DGRAM)
            self._stub.serve(udp, jail.listen(address, DNS_PORT))
            self._relay.serve(jail.listen(address, RELAY_PORT))
        self._take_loopback_ports(rules)
        why = self.refusals.serve(jail.listen_abstract(WHY_NAME), self._rejections.read_batch)
        self._tasks.append(asyncio.create_task(why))

    def publish(self) -> None:
        for publication in self._plan.publish:
            if publication != AUTO:
                self.publisher.publish(publication)
        if AUTO in self._plan.publish:
            diagnostics = self._jail.new_socket(
                socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_SOCK_DIAG
            )
            follower = follow_listeners(diagnostics, self.publisher, self._own_ports)
            self._tasks.append(asyncio.create_task(follower))

    def prepare_for(self, rulebook: Rulebook) -> None:
        """The part of a change that can fail. It only steers: the gate still has the last word."""
        rules = self._address_rules(rulebook)
        self._take_loopback_ports(rules)
        self._jail.load_ruleset(ruleset.render_opened(x for rule in rules for x in rule.networks))

    def switch_to(self, rulebook: Rulebook) -> int:
        """Returns how many open connections were cut."""
        before, self.gate.rulebook = self.gate.rulebook, rulebook
        self._stub.forget_replies()
        return self._relay.cut_denied(before)

    async def finish(self) -> None:
        """Call when nothing runs in the jail any more."""
        for task in self._tasks:
            task.cancel()
        await self._stub.drain()
        if not self.gate.recorder.has_failed:
            await self._relay.drain(self.publisher.clients)
        await self._relay.cut_all()
        self._rejections.finish(self._jail.rejected_packets())

    def _address_rules(self, rulebook: Rulebook) -> list[Rule]:
        """The policy's, and the like for the proxy, since tools may name it by its address."""
        rules = [rule for rule in rulebook.allow.rules if rule.networks]
        for address, port in self.gate.proxy_endpoints:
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
        with ExitStack() as taken:  # all of them or none
            fresh = wanted - self._loopback_ports
            listeners = [taken.enter_context(self._jail.listen(*each)) for each in fresh]
            taken.pop_all()
        for listener in listeners:
            self._relay.serve(listener)
        self._loopback_ports |= fresh

    def _own_ports(self) -> set[int]:
        return {DNS_PORT, RELAY_PORT, *(port for _, port in self._loopback_ports)}
