"""All that the supervisor serves to one jail, wired to that jail's sockets."""

import asyncio
import socket
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from ipaddress import ip_address
from itertools import chain
from typing import TYPE_CHECKING, Any

from netjail.audit.recorder import Recorder
from netjail.host import ruleset
from netjail.host.control import WHY_NAME
from netjail.host.jail_files import JailFiles
from netjail.host.jail_handle import JailHandle
from netjail.host.keeper_requests import KeeperRequests
from netjail.host.why import ask_outer_jail, unpublished
from netjail.jail.messages import HELD_GROUP, REJECTED_GROUP, JailSpec
from netjail.linux.caller import Ids
from netjail.linux.processes import Procfs, SocketOwners
from netjail.linux.system_files import loopback_addresses
from netjail.net.errors import Outage, OverLimit
from netjail.net.memory import Memory
from netjail.net.own_addresses import OwnAddresses
from netjail.net.poller import Poller
from netjail.net.socket_tables import SocketTables
from netjail.policy import paths
from netjail.policy.addresses import DNS_PORT, RELAY_PORT, Address
from netjail.policy.decision import Rulebook, services_in
from netjail.policy.plan import AUTO, Plan
from netjail.policy.proxy import Proxies
from netjail.relay.admission import Admission
from netjail.relay.arrivals import Arrivals
from netjail.relay.dns.server import DnsServer
from netjail.relay.lookups import Lookups
from netjail.relay.marked_packets import MarkedPackets
from netjail.relay.neighbours import set_neighbours_apart
from netjail.relay.programs import Programs
from netjail.relay.publisher import Publisher, follow_listeners
from netjail.relay.rejected_packets import RejectedPackets
from netjail.relay.tcp.connection import Inspection
from netjail.relay.tcp.held_connects import HeldConnects
from netjail.relay.tcp.server import TcpServer
from netjail.relay.why import RecentRefusals
from netjail.wire import netlink
from netjail.wire.packets import Fate

if TYPE_CHECKING:
    from netjail.relay.udp.server import UdpServer

_MAX_BUDGETS_SHOWN = 100


class Network:
    def __init__(self, jail: JailHandle, plan: Plan, proxies: Proxies, recorder: Recorder) -> None:
        self._jail = jail
        self._keeper = KeeperRequests(jail)
        self._plan = plan
        self._recorder = recorder
        rulebook = plan.rulebook._replace(proxies=proxies)
        own_addresses = OwnAddresses()
        lookups = Lookups(own_addresses)
        self._admission = Admission(rulebook, plan.max_names, recorder, lookups, own_addresses)
        self._poller = Poller(Memory(plan.max_connections))
        self._inspection: Inspection | None = None
        self._loopback_ports: set[tuple[str, int, socket.SocketKind]] = set()
        self._udp: UdpServer | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self.questions = self._admission.questions
        self.refusals = RecentRefusals(self._admission, self._poller.turns)

    @property
    def rulebook(self) -> Rulebook:
        return self._admission.rulebook

    def set_up_inspection(
        self, files: JailFiles, environment: Mapping[str, str], ids: Ids
    ) -> tuple[dict[str, str], dict[str, str]]:
        """Returns the files and the variables with which the jail trusts its CA."""
        if not self._plan.inspected_hosts:
            return {}, {}
        from netjail.relay.inspect.inspector import Inspector  # no other policy pays for the import
        from netjail.relay.inspect.root_files import RootFiles

        hosts, jail_id = self._plan.inspected_hosts, self._recorder.jail_id
        view = files.view
        roots = RootFiles(view.resolver, view.layout.shows, view.sight(), environment, ids)
        services = services_in(self.rulebook)
        inspector = Inspector(hosts, files.secrets.vault, jail_id, roots, services)
        self._inspection = inspector
        return inspector.files, inspector.variables

    async def build(self, spec: JailSpec, closed: list[str]) -> None:
        """`closed` is what `netjail why` says beyond the refusals."""
        jail = self._jail
        _prepare_paths(self.rulebook)
        for proxy in self.rulebook.proxies.all:
            with suppress(Outage, OverLimit):  # each connection tries again, and says why not
                await self._admission.find_proxy(proxy)
        jail.build(spec, ruleset.render(self.rulebook))
        self._make_servers()
        for address in loopback_addresses():
            udp = jail.listen(address, DNS_PORT, socket.SOCK_DGRAM)
            self._dns.serve(udp, jail.listen(address, DNS_PORT))
            self._tcp.serve(jail.listen(address, RELAY_PORT))
            if self._udp:
                self._udp.serve(jail.listen(address, RELAY_PORT, socket.SOCK_DGRAM))
        await self._take_loopback_ports(self.rulebook)
        self._restrictions = closed
        for listener in jail.listen_abstract(WHY_NAME), *jail.why_listeners:
            why = self.refusals.serve(listener, self._rejected.read_batch, self._rest_of_why)
            self._tasks.append(asyncio.create_task(why))

    def publish(self) -> None:
        for publication in self._plan.publish:
            if publication != AUTO:
                self.publisher.publish(publication)
        if AUTO in self._plan.publish:
            diagnostics = self._netlink(netlink.NETLINK_SOCK_DIAG)
            follower = follow_listeners(diagnostics, self.publisher, self._own_ports)
            self._tasks.append(asyncio.create_task(follower))

    async def prepare_for(self, rulebook: Rulebook) -> None:
        """The part of a change that can fail. It only steers: admission still has the last word."""
        _prepare_paths(rulebook)
        await self._take_loopback_ports(rulebook)
        await self._keeper.load_ruleset(ruleset.render_opened(rulebook))

    def switch_to(self, rulebook: Rulebook) -> int:
        """Returns how many open connections were cut."""
        before, self._admission.rulebook = self.rulebook, rulebook
        self._admission.lookups.forget()
        set_neighbours_apart(self._admission)
        self._dns.forget_replies()
        self.questions.review()
        if self._udp:
            self._udp.follow_change()
        return self._admission.ledger.follow_change(before)

    def traffic(self) -> dict[str, Any]:
        """The bytes so far, those of open connections included."""
        ledger = self._admission.ledger
        return {
            "sent": ledger.sent,
            "received": ledger.received,
            "budgets": [
                {"rule": each.rule and str(each.rule), "sent": each.sent, "limit": each.limit}
                for each in ledger.budgets[:_MAX_BUDGETS_SHOWN]
            ],
        }

    def catch_up(self) -> None:
        """Put on record what the kernel has rejected so far, and every folded repeat."""
        self._rejected.read_batch()
        self._recorder.flush()

    async def finish(self) -> None:
        """Call when nothing runs in the jail any more."""
        for task in self._tasks:
            task.cancel()
        await self._held.finish()
        self.questions.close()
        await self._dns.drain()
        if self._udp:
            await self._udp.finish(self._jail.diverted_associations())
        if not self._recorder.has_failed:
            await self._tcp.drain(self.publisher.clients)
        await self._tcp.cut_all()
        self._arrivals.finish()
        await self._rejected.finish(self._jail.rejected_packets())

    def _make_servers(self) -> None:
        jail, admission, poller = self._jail, self._admission, self._poller
        tables = SocketTables(
            self._netlink(netlink.NETLINK_SOCK_DIAG), self._netlink(netlink.NETLINK_NETFILTER)
        )
        programs = Programs(tables, SocketOwners(Procfs(jail.open_proc())), poller.turns)
        self._arrivals = arrivals = Arrivals(admission, programs)
        marked = MarkedPackets(self._marking_sockets())
        self._dns = DnsServer(admission, poller, programs, self._on_addresses)
        self._tcp = TcpServer(admission, poller, arrivals, self._plan.max_connections)
        self._tcp.inspection = self._inspection
        self.publisher = Publisher(self._keeper.new_socket, self._tcp.acceptor, self._recorder)
        rejected, held = jail.open_nflog(REJECTED_GROUP), jail.open_nflog(HELD_GROUP)
        self._rejected = RejectedPackets(admission, programs, rejected, marked)
        self._held = HeldConnects(
            admission, arrivals, self._tcp.early_dials, poller.turns, held, marked
        )

        if self.rulebook.carries_udp:
            from netjail.relay.udp.server import UdpServer  # no other policy pays for the import

            routing = self._netlink(socket.NETLINK_ROUTE)
            self._udp = UdpServer(admission, poller, programs, arrivals, marked, routing)

    def _on_addresses(self, name: str, shown: Sequence[Address], real: Sequence[Address]) -> None:
        if self._udp:
            self._udp.follow_answer(name, shown, real)

    def _netlink(self, protocol: int) -> socket.socket:
        return self._jail.new_socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol)

    def _marking_sockets(self) -> dict[tuple[int, Fate], socket.socket]:
        families = {4: socket.AF_INET, 6: socket.AF_INET6}
        versions = [ip_address(address).version for address in loopback_addresses()]
        return {
            (version, fate): self._jail.new_marking_socket(families[version], fate)
            for version in versions
            for fate in Fate
        }

    async def _rest_of_why(self) -> list[str]:
        reachable = self._own_ports() | {each.jail_port for each in self.publisher.published}
        closed = [
            *unpublished(await self._keeper.listening_ports() - reachable),
            *self._restrictions,
        ]
        lines = ["", "This jail also closes these, unseen:", *closed] if closed else []
        if outer := await ask_outer_jail():
            lines += ["", "This jail runs inside another, which says:", outer]
        return lines

    async def _take_loopback_ports(self, rulebook: Rulebook) -> None:
        has_ipv6 = "::1" in loopback_addresses()
        udp_rules = (rule for rule in rulebook.allow.rules if rule.is_udp)
        wanted = {
            (str(network[0]), port, socket.SOCK_DGRAM if rule.is_udp else socket.SOCK_STREAM)
            for rule in chain(ruleset.address_rules(rulebook), udp_rules)
            if rule.is_loopback
            for network in rule.networks
            if network.version == 4 or has_ipv6
            for ports in rule.ports
            for port in ports
            if port not in (DNS_PORT, RELAY_PORT)
        }
        with ExitStack() as taken:  # all of them or none
            fresh = wanted - self._loopback_ports
            self._loopback_ports |= fresh  # at once, or `--publish auto` would publish them
            taken.callback(self._loopback_ports.difference_update, fresh)
            listeners = [taken.enter_context(await self._keeper.listen(*each)) for each in fresh]
            taken.pop_all()
        for listener in listeners:
            server = self._udp if listener.type == socket.SOCK_DGRAM else self._tcp
            assert server is not None  # a rule for UDP is refused where it was not set up
            server.serve(listener)

    def _own_ports(self) -> set[int]:
        taken = (port for _, port, kind in self._loopback_ports if kind == socket.SOCK_STREAM)
        return {DNS_PORT, RELAY_PORT, *taken}


def _prepare_paths(rulebook: Rulebook) -> None:
    for each in rulebook.with_ceiling:
        for rules in each.allow, each.deny, each.ignore:
            paths.prepare(pattern for rule in rules.rules for pattern in rule.paths)
