"""Puts each question to the policy and records the answer. The stub and the relay share it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from netjail.audit.events import Event
from netjail.audit.explain import explain
from netjail.audit.recorder import Recorder
from netjail.policy.addresses import Address, AddressClass, classify, unwrapped
from netjail.policy.decision import (
    Decision,
    Reason,
    Rulebook,
    Target,
    block,
    decide,
    is_ignored,
    needs_inspection,
    treatment,
)
from netjail.policy.names import BadName
from netjail.policy.proxy import Proxies, Proxy
from netjail.relay.address_book import AddressBook
from netjail.relay.memory import OverLimit
from netjail.relay.own_addresses import OwnAddresses
from netjail.relay.plain_http import SlowHandshake
from netjail.relay.resolver import Outage, Resolver
from netjail.wire import WireError

if TYPE_CHECKING:
    from netjail.inspect.inspector import Inspector

# Behind a proxy the local resolver often knows no outside name, and may not even answer.
PROXIED_LOOKUP_SECONDS = 2.0
MAX_ADDRESSES = 32
MAX_VETTED = 256
_CACHED_DECISIONS = 256
_STATUSES: dict[str, int] = {Reason.MALFORMED: 400, Reason.PROXY_DOWN: 502}


class Refused(Exception):
    """Already recorded. What is left is to tell the program."""

    def __init__(self, event: Event) -> None:
        self.event = event

    def as_http(self) -> tuple[int, str]:
        return _STATUSES.get(str(self.event.reason), 403), f"netjail: {explain(self.event)}\n"


class Gate:
    def __init__(
        self,
        rulebook: Rulebook,
        max_names: int,
        proxies: Proxies,
        recorder: Recorder,
        hosts_file: Mapping[str, Sequence[Address]],
    ) -> None:
        self.rulebook = rulebook
        self.proxies = proxies
        self.recorder = recorder
        # Apart, so that names of the jail's choosing cannot hold up those that the policy lists.
        self._for_listed_names = Resolver(hosts_file, "try again later")
        self._for_other_names = Resolver(hosts_file, "give the name a rule of its own")
        self.inspector: Inspector | None = None
        self.book = AddressBook()
        self.proxy_endpoints: set[tuple[Address, int]] = set()
        self._own_addresses = OwnAddresses()
        self._max_names = max_names
        self._chosen_names: set[str] = set()  # by the jail, as no rule spells them out
        self._looked_up: set[str] = set()  # on record

    @property
    def rulebook(self) -> Rulebook:
        return self._rulebook

    @rulebook.setter
    def rulebook(self, rulebook: Rulebook) -> None:
        self._rulebook = rulebook
        self._decide = lru_cache(_CACHED_DECISIONS)(partial(decide, rulebook))  # it is pure
        self.treatment = lru_cache(_CACHED_DECISIONS)(partial(treatment, rulebook))

    def decide(self, target: Target) -> Decision:
        if target.address is not None and target.address in self._own_addresses:
            target = target._replace(is_own_address=True)
        decision = self._decide(target)
        return block(Reason.PROXY_PORT) if decision.passes and self.is_proxy(target) else decision

    def inspects(self, target: Target) -> bool:
        return self.inspector is not None and needs_inspection(self.rulebook, target)

    def allows_name(self, target: Target) -> bool:
        return target.host is not None and self.decide(target._replace(address=None)).passes

    def check(self, target: Target) -> Decision:
        decision = self.decide(target)
        if not decision.passes:
            raise self.refusal(target, decision)
        return decision

    def check_name(self, target: Target) -> Decision:
        """Decide on the name alone, before it is resolved. The address is only for the record."""
        assert target.host is not None
        decision = self.decide(target._replace(address=None))
        if not decision.passes:
            raise self.refusal(target, decision)
        if decision.is_open_ended and target.host not in self._chosen_names:
            if len(self._chosen_names) >= self._max_names:
                detail = f"{self._max_names:,} names through wildcards; raise limits.names"
                raise self.refusal(target, Reason.LIMIT, detail)
            self._chosen_names.add(target.host)
        return decision

    async def resolve(self, target: Target, is_proxied: bool = False) -> list[Address]:
        """The addresses of the target's name that may be dialled; none if it does not exist."""
        name = str(target.host)
        self.check_name(target)
        if name not in self._looked_up:  # the client brought an address of its own
            await self.record_lookup(target)
        addresses = await self._look_up(name, is_proxied)
        if is_proxied and len(addresses) > MAX_VETTED:
            raise OverLimit(f"the name has more than {MAX_VETTED} addresses to vet for the proxy")
        vetted = addresses[: MAX_VETTED if is_proxied else MAX_ADDRESSES]
        decisions = {each: self.decide(target._replace(address=each)) for each in vetted}
        refused = [address for address, decision in decisions.items() if not decision.passes]
        # A proxy picks its own address, so there one bad address spoils the name.
        if refused and (is_proxied or len(refused) == len(decisions)):
            raise self.refusal(target._replace(address=refused[0]), decisions[refused[0]])
        return [address for address in decisions if address not in refused][:MAX_ADDRESSES]

    async def record_lookup(self, target: Target) -> Decision:
        """Before the name leaves."""
        await self.recorder.until_room()
        decision = self.check_name(target)  # only now: it may have been denied meanwhile
        self.record(Target("dns", target.host), decision)
        self._looked_up.add(str(target.host))
        return decision

    def record_outage(self, target: Target, decision: Decision, outage: Outage) -> None:
        """It follows the lookup's own line, so it counts for nothing."""
        self.record(Target("dns", target.host), decision, count=0, error=str(outage))

    def resolver_for(self, name: str) -> Resolver:
        is_listed = any(rule.host == name for rule in self.rulebook.allow.matching(name, None))
        return self._for_listed_names if is_listed else self._for_other_names

    async def find_proxy(self, proxy: Proxy) -> Sequence[Address]:
        """Its addresses, which are exempt from the address classes and closed to every rule."""
        host = proxy.host
        addresses = (
            await self._for_listed_names.addresses(host) if isinstance(host, str) else [host]
        )
        self.proxy_endpoints.update((unwrapped(address), proxy.port) for address in addresses)
        return addresses

    def is_proxy(self, target: Target) -> bool:
        if not self.proxies.all:
            return False
        if any((target.host, target.port) == (each.host, each.port) for each in self.proxies.all):
            return True
        return target.address is not None and any(
            address == unwrapped(target.address)
            or (self.is_this_host(address) and self.is_this_host(target.address))
            for address, port in self.proxy_endpoints
            if port == target.port
        )

    def is_this_host(self, address: Address) -> bool:
        return classify(address) is AddressClass.THIS_HOST or address in self._own_addresses

    def refusal(self, target: Target, why: Decision | Reason, detail: object = "") -> Refused:
        decision = block(why) if isinstance(why, Reason) else why
        return Refused(self.record(target, decision, detail=str(detail)))

    @contextmanager
    def refusing_bad_input(self, target: Callable[[], Target]) -> Iterator[None]:
        try:
            yield
        except (WireError, BadName) as error:
            raise self.refusal(target(), Reason.MALFORMED, error) from None
        except SlowHandshake:
            raise self.refusal(target(), Reason.TIMEOUT) from None
        except OverLimit as error:
            raise self.refusal(target(), Reason.LIMIT, error) from None

    def record(
        self,
        target: Target,
        decision: Decision,
        ignored: bool = False,
        count: int = 1,
        **details: object,
    ) -> Event:
        """Raises Refused if the target passes but the log could not take the line."""
        ignored |= not decision.is_by_rule and is_ignored(self.rulebook, target)
        event = self.recorder.decision(target, decision, count, ignored=ignored, **details)
        if decision.passes and self.recorder.has_failed:
            raise self.refusal(target, Reason.LIMIT, "the log cannot be written")
        return event

    async def _look_up(self, name: str, is_proxied: bool) -> Sequence[Address]:
        if not is_proxied:
            return await self.resolver_for(name).addresses(name)
        try:
            return await self.resolver_for(name).addresses(name, PROXIED_LOOKUP_SECONDS)
        except Outage:
            return []  # the proxy's to resolve, and to vet
