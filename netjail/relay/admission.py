"""Puts each connection, lookup and request to the policy. Nothing else makes a Grant.

Each `admit` method puts what passes on record before it returns. The other methods only check.
Whatever does not pass raises Refused, which the caller's `DecisionLog.refusals` puts on record.
"""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace
from itertools import islice

from netjail.audit.recorder import Recorder
from netjail.net.errors import Outage, OverLimit
from netjail.policy.addresses import Address, AddressClass
from netjail.policy.cases import (
    RequestFacts,
    decide_greeting,
    decide_request,
    decide_unresolved,
    host_changed,
    may_use_search_list,
    means_the_same_to_a_proxy,
    no_vetted_address,
    over_budget,
    too_many_names,
)
from netjail.policy.decision import Rulebook, decide, proxy_may_resolve
from netjail.policy.flow import Flow
from netjail.policy.proxy import Proxy
from netjail.policy.route import MAX_NAMES_TRIED
from netjail.policy.rules import WEB_PORTS
from netjail.policy.target import UNKNOWN_SOURCE, Decision, Source, Target
from netjail.relay.address_book import AddressBook
from netjail.relay.grant import CheckedRequest, Grant
from netjail.relay.ledger import Ledger
from netjail.relay.lookups import Lookups
from netjail.relay.questions import Questions
from netjail.relay.refusals import DecisionLog, Refused

MAX_ADDRESSES = 32
MAX_VETTED_FOR_A_PROXY = 256


class Admission:
    def __init__(
        self,
        rulebook: Rulebook,
        max_names: int,
        recorder: Recorder,
        lookups: Lookups,
        own_addresses: Container[Address],
    ) -> None:
        self.rulebook = rulebook  # replaced whole when the rules change
        self.log = DecisionLog(recorder, lambda: self.rulebook)
        self.questions = Questions(recorder, lambda: self.rulebook)
        self.book = AddressBook()
        self.ledger = Ledger(self.log, lambda: self.rulebook)
        self.lookups = lookups
        self._own_addresses = own_addresses
        self._max_names = max_names
        self._chosen_names: set[str] = set()  # by the jail, as no rule spells them out
        self._names_on_record: set[str] = set()

    def new_flow(self, address: Address, port: int, source: Source = UNKNOWN_SOURCE) -> Flow:
        """All that is known of a connection to this address before it has said anything."""
        if name := self.book.stood_in_for(address):
            return Flow(port, looked_up=(name,), source=source)
        # On a web port the client must give a name itself, so the latest is enough for the log.
        names = islice(self.book.names(address), 1 if port in WEB_PORTS else MAX_NAMES_TRIED)
        return Flow(port, address, address in self._own_addresses, tuple(names), source=source)

    def with_address(self, target: Target, address: Address | None) -> Target:
        """The same question about one address, with what this machine knows of it just now."""
        is_own_address = address is not None and address in self._own_addresses
        return target._replace(address=address, is_own_address=is_own_address)

    async def admit(self, flow: Flow) -> Grant:
        """For a connection. The client chose its address, so that is never trusted by itself."""
        grant = await self._grant(flow)
        self.log.passed(grant.target, grant.decision, grant.proxy)
        return grant

    async def admit_early(self, flow: Flow) -> Grant:
        """For dialling what a connection is expected to be. No byte may be sent under it."""
        grant = await self._grant(flow)
        self.log.dialling(grant)
        return grant

    async def grant_other_addresses(self, grant: Grant) -> Grant:
        """For a connection that is on record, and whose first address is slow or dead."""
        addresses = await self._resolve(grant.target, is_proxied=False)
        others = [address for address in addresses if address not in grant.addresses]
        return Grant(grant.target, grant.decision, others)

    async def admit_lookup(self, lookup: Target) -> Grant:
        await self.log.recorder.until_room()
        grant = self._lookup_grant(lookup)  # only now: it may have been denied during the wait
        self.log.passed(grant.target, grant.decision)
        self._names_on_record.add(str(lookup.host))
        return grant

    async def admit_reverse_lookup(self, target: Target, given: Address) -> Grant:
        """For the name of an address, or a stand-in, that the jail was given for the target."""
        await self.log.recorder.until_room()
        name, real = str(target.host), [given]
        if self.book.stood_in_for(given):
            real = await self._resolve(target, self.rulebook.proxies.may_carry(name))
        grant = replace(self._lookup_grant(target), addresses=real[:1])
        if real:
            self.log.passed(self.with_address(target, real[0]), grant.decision)
        return grant

    def admit_request(self, checked: CheckedRequest) -> None:
        """For an inspected request. Its connection has a grant already."""
        if checked.rulebook is not self.rulebook:  # they changed while a handler waited
            checked = self.check_request(checked.facts)
        self.log.passed(checked.facts.target, checked.decision)

    def admit_greeting(self, admitted: Target, greeted: Target) -> None:
        """For a name in the first bytes on an opaque port."""
        if decision := decide_greeting(self.rulebook, admitted, greeted):
            self.log.passed(greeted, _required(greeted, decision))

    def admit_further_name(self, admitted: Target, named: Target) -> None:
        """For one more QUIC hello on an association, whose server's address is settled."""
        if admitted.host is None:
            self.admit_greeting(admitted, named)
        elif named.host and self._is_from_our_answer(named):
            self.log.passed(named, self.check(named))
        else:
            raise Refused(named, host_changed("a later ClientHello differs from the first"))

    def check(self, target: Target) -> Decision:
        return _required(target, decide(self.rulebook, target))

    def check_request(self, request: RequestFacts) -> CheckedRequest:
        decision = _required(*decide_request(self.rulebook, request))
        return CheckedRequest(request, decision, self.rulebook)

    def check_name(self, target: Target) -> Decision:
        """Decide on the name alone, before it is resolved. The address is only for the record."""
        assert target.host is not None
        decision = _required(target, decide(self.rulebook, target.name_only))
        if decision.is_open_ended:
            self._count_name(target)
        return decision

    def defer(self, lookup: Target) -> None:
        """For a name that is not looked up yet, because its connection will be asked about."""
        if self._count_name(lookup):
            self.log.recorder.deferred(lookup)

    def vetted(
        self, target: Target, addresses: Sequence[Address], is_proxied: bool
    ) -> list[Address]:
        """Those of a name's addresses that the policy allows. Raises Refused if it allows none."""
        if is_proxied and len(addresses) > MAX_VETTED_FOR_A_PROXY:
            raise OverLimit(
                f"the name has more than {MAX_VETTED_FOR_A_PROXY} addresses to vet for the proxy"
            )
        allowed, refusals = [], []
        for address in addresses if is_proxied else addresses[:MAX_ADDRESSES]:
            resolved = self.with_address(target, address)
            decision = decide(self.rulebook, resolved)
            if decision.passes:
                allowed.append(address)
            else:
                refusals.append((resolved, decision))
        # A proxy picks its own address, so there one bad address spoils the name.
        if refusals and (is_proxied or not allowed):
            raise Refused(*refusals[0])
        return allowed[:MAX_ADDRESSES]

    async def find_proxy(self, proxy: Proxy) -> Sequence[Address]:
        """Its addresses. They are exempt from the address classes, and closed to every rule."""
        addresses = await self.lookups.proxy_addresses(proxy)
        places = [
            self.with_address(Target("tcp", port=proxy.port), address) for address in addresses
        ]
        self.rulebook = self.rulebook._replace(proxies=self.rulebook.proxies.found_at(places))
        return addresses

    def _count_name(self, target: Target) -> bool:
        """Returns whether it is new."""
        if target.host in self._chosen_names:
            return False
        if len(self._chosen_names) >= self._max_names:
            raise Refused(target, too_many_names(self._max_names))
        self._chosen_names.add(str(target.host))
        return True

    async def _grant(self, flow: Flow) -> Grant:
        assert flow.is_identified
        await self.log.recorder.until_room()
        target = self.with_address(flow.target, flow.address)
        grant = await self._by_name(target) if flow.name else self._by_address(target)
        for budget in self.ledger.budgets_of(grant.target):
            if budget.sent >= budget.limit:
                raise Refused(grant.target, over_budget(budget.rule, budget.limit))
        return grant

    def _by_address(self, target: Target) -> Grant:
        decision = self.check(target)
        assert target.address is not None  # with neither a name nor an address, nothing passes
        if target.address_class is not AddressClass.THIS_HOST:
            return Grant(target, decision, [target.address], self.rulebook.proxies.route(target))
        # For localhost, the host's server may be on either family.
        listed = [network[0] for network in decision.rule.networks] if decision.rule else []
        addresses = list(dict.fromkeys([target.address, *listed]))
        return Grant(target, decision, self.vetted(target, addresses, is_proxied=False))

    async def _by_name(self, target: Target) -> Grant:
        """The client's own address will do if we gave it for this name. Otherwise we look it up."""
        decision = self.check_name(target)
        is_proxied = self.rulebook.proxies.route(target.name_only) is not None
        if target.address and not is_proxied and self._is_from_our_answer(target):
            return Grant(target, decision, [target.address], may_have_other_addresses=True)
        try:
            addresses = await self._resolve(target, is_proxied)
        except Outage as outage:
            # The policy allows it, so it is logged as allowed. Its dial then fails.
            self.log.outage(target.lookup, decision, outage)
            return Grant(target.name_only, decision, addresses=(), outage=outage)
        return self._by_resolved_name(target, addresses)

    def _is_from_our_answer(self, target: Target) -> bool:
        """Whether our DNS gave the jail this address for this name, and it still passes."""
        was_given = target.address is not None and self.book.gave(str(target.host), target.address)
        return was_given and decide(self.rulebook, target).passes

    def _by_resolved_name(self, target: Target, vetted: Sequence[Address]) -> Grant:
        decision = self.check_name(target)  # again: the rules may have changed during the lookup
        resolved = self.with_address(target, vetted[0] if vetted else None)
        proxy = self.rulebook.proxies.route(resolved)
        if proxy and not proxy_may_resolve(self.rulebook, target):
            return self._pinned(target.name_only, decision, vetted, proxy)
        if proxy and not vetted:
            _required(resolved, decide_unresolved(resolved, decision, proxy))
        return Grant(resolved, decision, vetted, proxy)

    def _pinned(
        self, target: Target, decision: Decision, vetted: Sequence[Address], proxy: Proxy
    ) -> Grant:
        addresses = [
            address
            for address in vetted
            if means_the_same_to_a_proxy(self.rulebook, self.with_address(target, address))
        ]
        if not addresses:
            raise Refused(target, no_vetted_address())
        resolved = self.with_address(target, addresses[0])
        return Grant(resolved, decision, addresses, proxy, is_pinned=True)

    async def _resolve(self, target: Target, is_proxied: bool) -> list[Address]:
        try:
            if target.host in self._names_on_record:
                grant = self._lookup_grant(target.lookup)
            else:  # the client brought an address of its own
                grant = await self.admit_lookup(target.lookup)
        except Refused as refusal:  # it is the connection that the log should name
            raise Refused(target, refusal.decision) from None
        found = await self.lookups.host(grant, is_proxied)
        return self.vetted(target, found.addresses, is_proxied)

    def _lookup_grant(self, lookup: Target) -> Grant:
        def may_search(search_list: Callable[[], Iterable[str]]) -> bool:
            """By the rules of that moment, since the lookup may wait before it is made."""
            return may_use_search_list(self.rulebook, str(lookup.host), search_list)

        return Grant(lookup, self.check_name(lookup), may_search=may_search)


def _required(target: Target, decision: Decision) -> Decision:
    if not decision.passes:
        raise Refused(target, decision)
    return decision
