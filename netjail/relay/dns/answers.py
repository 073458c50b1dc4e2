"""What the jail is told about a name. A blocked name goes no further than here."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from ipaddress import ip_address
from itertools import islice
from typing import NamedTuple

import dns.message
import dns.name
import dns.rdata
import dns.reversename
from dns.exception import DNSException
from dns.rcode import NOERROR, NXDOMAIN, SERVFAIL, Rcode
from dns.rdata import Rdata
from dns.rdataclass import IN
from dns.rdatatype import RdataType
from dns.rdtypes.ANY.PTR import PTR
from dns.rdtypes.IN.A import A
from dns.rdtypes.IN.AAAA import AAAA

from netjail.net.errors import Outage, OverLimit
from netjail.net.host import Host
from netjail.net.poller import Turns
from netjail.policy.addresses import Address, AddressClass, classify
from netjail.policy.asking import is_deferred
from netjail.policy.cases import decide_address_as_name, leads_to_the_jail_itself
from netjail.policy.comparison import PortRange, treatment
from netjail.policy.decision import decide
from netjail.policy.names import BadName, parse_host
from netjail.policy.rules import LOOPBACKS
from netjail.policy.target import UNKNOWN_SOURCE, Reason, Source, Target
from netjail.relay.admission import MAX_ADDRESSES, Admission
from netjail.relay.grant import Grant
from netjail.relay.refusals import Refused

_ADDRESS_TYPES: dict[RdataType, tuple[int, Callable[..., Rdata]]] = {
    RdataType.A: (4, A),
    RdataType.AAAA: (6, AAAA),
}
_PASSED_TYPES = (RdataType.SRV, RdataType.TXT, RdataType.MX, RdataType.CNAME)
_SERVICE_PREFIX = re.compile(r"^(?:_https?\._tcp|_[0-9]+\._https)\.")
_MAX_NEIGHBOURS = 8
_CACHED_TREATMENTS = 256
_SEARCH_SECONDS = 2.0
_MAX_HELD = 256
_MAX_DOMAIN_LABELS = 8

# Given a name, the addresses that the jail is about to get for it, and the real ones.
OnAddresses = Callable[[str, Sequence[Address], Sequence[Address]], None]


class Answer(NamedTuple):
    rcode: Rcode
    records: Sequence[Rdata] = ()
    canonical_name: dns.name.Name | None = None  # whose records they are, if not the question's


class DnsAnswers:
    def __init__(
        self, admission: Admission, turns: Turns, on_addresses: OnAddresses = lambda *_: None
    ) -> None:
        self._on_addresses = on_addresses
        self._admission = admission
        self._turns = turns
        # dnspython imports a type when it first meets it, and by then nothing may be imported.
        for kind in (*_PASSED_TYPES, RdataType.NS, RdataType.SOA):
            dns.rdata.get_rdata_class(IN, kind)  # type: ignore[no-untyped-call]
        self.completions = Completions(admission)
        self._treatment = lru_cache(_CACHED_TREATMENTS)(self._work_out_treatment)

    def forget(self) -> None:
        """Call when the rules have changed."""
        self._treatment.cache_clear()

    def is_open(self, name: dns.name.Name) -> bool:
        """Whether a connection may follow its lookup. It decides nothing."""
        try:
            host = _target_of(name.to_text()).host
        except (Refused, BadName):
            return False
        return host is not None and self._may_be_reached(host)

    async def answer(self, text: str, kind: RdataType, source: Source = UNKNOWN_SOURCE) -> Answer:
        if text == ".":  # resolvers probe the root to see whether a server is there
            return Answer(NOERROR)
        target = Target("dns", text[:255], source=source)
        try:
            target = _target_of(text)._replace(source=source)
            self.completions.drop_those_of(target.host)
            return await self._answer(target, kind)
        except Refused as refusal:
            await self.completions.record_or_hold(refusal)
            return Answer(NXDOMAIN)
        except BadName as error:
            self._admission.log.failed(error, target)
            return Answer(NXDOMAIN)
        except OverLimit as error:  # the name may well exist, so the program should try again
            self._admission.log.failed(error, target)
            return Answer(SERVFAIL)
        except Outage:
            return Answer(SERVFAIL)

    async def _answer(self, target: Target, kind: RdataType) -> Answer:
        admission, name = self._admission, target.host
        if name is None:
            target = admission.with_address(target, target.address)
            raise Refused(target, decide_address_as_name(admission.rulebook, target))
        if name in ("localhost", os.uname().nodename.lower()) or name.endswith(".localhost"):
            return Answer(NOERROR, _records((each[0] for each in LOOPBACKS), kind))
        if kind not in _PASSED_TYPES and is_deferred(admission.rulebook, name):
            admission.defer(target)
            return Answer(NOERROR, _records(self._stand_in(name), kind))
        if kind in _ADDRESS_TYPES:
            addresses, canonical_name = await self._host(target)
            alias_of = None if canonical_name.lower() == name else _dns_name(canonical_name)
            return Answer(NOERROR if addresses else NXDOMAIN, _records(addresses, kind), alias_of)
        address = _address_reversed_in(name) if kind == RdataType.PTR else None
        if address and (given_for := self._allowed_name_at(address)):
            return await self._reverse(target._replace(host=given_for), address)
        # Clients ask these of their own accord. HTTPS and SVCB would offer QUIC and hide the SNI.
        host = _SERVICE_PREFIX.sub("", name)
        if host != name and self._may_be_reached(host):
            return Answer(NOERROR)
        if kind not in _PASSED_TYPES:
            admission.check_name(target)
            return Answer(NOERROR)
        async with self._admitted(target) as grant:
            reply = await admission.lookups.reply(grant, kind)
        await self._turns.take(is_long=True)
        return _records_in(reply, kind)

    def _may_be_reached(self, name: str) -> bool:
        rulebook = self._admission.rulebook
        return decide(rulebook, Target("dns", name)).passes or is_deferred(rulebook, name)

    async def _host(self, lookup: Target) -> Host:
        admission, name = self._admission, str(lookup.host)
        if admission.rulebook.proxies.is_named(name):  # for tools whose own settings name it
            return Host(self._stand_in(name))
        is_proxied = admission.rulebook.proxies.may_carry(name)
        async with self._admitted(lookup) as grant:
            found = await admission.lookups.host(grant, is_proxied)
        if leads_to_the_jail_itself(admission.rulebook, found.addresses):
            return found._replace(addresses=found.addresses[:MAX_ADDRESSES])
        vetted = admission.vetted(grant.target, found.addresses, is_proxied)
        await self._turns.take()
        shown = self._as_shown(name, vetted, is_proxied)
        self._on_addresses(name, shown, vetted)
        return found._replace(addresses=shown)

    def _as_shown(
        self, name: str, addresses: Sequence[Address], is_proxied: bool
    ) -> Sequence[Address]:
        if is_proxied and not addresses:  # only the proxy can tell whether the name exists
            return self._stand_in(name)
        # Many agents refuse private addresses themselves, so real ones are given where they can be.
        is_public = all(classify(address) is AddressClass.PUBLIC for address in addresses)
        if not is_public or self._shares_address_with_other_rules(name, addresses):
            return self._stand_in(name)
        self._admission.book.remember(name, addresses)
        return addresses

    def _allowed_name_at(self, address: Address) -> str | None:
        book = self._admission.book
        name = book.stood_in_for(address) or next(iter(book.names(address)), None)
        return (
            name if name and decide(self._admission.rulebook, Target("dns", name)).passes else None
        )

    async def _reverse(self, lookup: Target, given: Address) -> Answer:
        grant = await self._admission.admit_reverse_lookup(lookup, given)
        found = _dns_name(await self._admission.lookups.name_at(grant)) if grant.addresses else None
        if found is None:
            return Answer(NXDOMAIN)
        return Answer(NOERROR, [PTR(IN, RdataType.PTR, found)])  # type: ignore[no-untyped-call]

    @asynccontextmanager
    async def _admitted(self, lookup: Target) -> AsyncIterator[Grant]:
        grant = await self._admission.admit_lookup(lookup)
        try:
            yield grant
        except Outage as outage:
            self._admission.log.outage(lookup, grant.decision, outage)
            raise

    def _shares_address_with_other_rules(self, name: str, addresses: Sequence[Address]) -> bool:
        """Whether an address was given for another name that the policy treats differently.

        A browser sends a name's requests down any HTTP/2 connection to the same address.
        Unless they were set apart, such names are all alike, so the latest few speak for the rest.
        """
        if any(address in self._admission.book.set_apart for address in addresses):
            return True
        neighbours = {
            other
            for address in addresses
            for other in islice(self._admission.book.names(address), _MAX_NEIGHBOURS)
        }
        return any(self._treatment(other) != self._treatment(name) for other in neighbours - {name})

    def _work_out_treatment(self, name: str) -> list[PortRange]:
        return treatment(self._admission.rulebook, name)

    def _stand_in(self, name: str) -> Sequence[Address]:
        if address := self._admission.book.stand_in(name):
            return [address]
        raise OverLimit("every stand-in address is taken")


class Completions:
    """Holds back the refusal of an allowed name with one of the host's search domains behind it.

    A jail that sees the host's resolv.conf, as it can while that is being replaced, asks for those
    on its way to the name itself. If that question follows, the program meant no other name.
    """

    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self._held: dict[Refused, tuple[str, asyncio.TimerHandle]] = {}

    @property
    def are_held(self) -> bool:
        return bool(self._held)

    async def record_or_hold(self, refusal: Refused) -> None:
        stem = None
        try:
            if refusal.decision.reason is Reason.NOT_ALLOWED and len(self._held) < _MAX_HELD:
                stem = await self._allowed_stem(str(refusal.target.host))
        finally:  # also if the jail ends meanwhile
            if stem:
                loop = asyncio.get_running_loop()
                self._held[refusal] = stem, loop.call_later(_SEARCH_SECONDS, self._record, refusal)
            else:
                self._admission.log.refused(refusal)

    def drop_those_of(self, name: str | None) -> None:
        for refusal in [each for each, (stem, _) in self._held.items() if stem == name]:
            self._held.pop(refusal)[1].cancel()

    def record_all(self) -> None:
        for refusal in tuple(self._held):
            self._record(refusal)

    def _record(self, refusal: Refused) -> None:
        self._held.pop(refusal)[1].cancel()
        self._admission.log.refused(refusal)

    async def _allowed_stem(self, name: str) -> str | None:
        allow = self._admission.rulebook.allow
        stems = {name.rsplit(".", labels)[0] for labels in range(1, _MAX_DOMAIN_LABELS + 1)}
        stems = {stem for stem in stems if any(allow.matching(stem, None))}
        for domain in await self._admission.lookups.search_list() if stems else ():
            if (stem := name.removesuffix(f".{domain}")) != name and stem in stems:
                return stem
        return None


def _target_of(text: str) -> Target:
    host = parse_host(text)
    return Target("dns", host) if isinstance(host, str) else Target("dns", None, host)


def _address_reversed_in(name: str) -> Address | None:
    with suppress(DNSException, ValueError):
        return ip_address(dns.reversename.to_address(dns.name.from_text(name)))
    return None


def _dns_name(text: str) -> dns.name.Name | None:
    """None unless the resolver gave a proper host name."""
    with suppress(BadName):
        if isinstance(host := parse_host(text), str):
            return dns.name.from_text(host)
    return None


def _records_in(reply: bytes, kind: RdataType) -> Answer:
    try:
        message = dns.message.from_wire(reply)
    except DNSException:
        return Answer(SERVFAIL)
    records = [record for rrset in message.answer if rrset.rdtype == kind for record in rrset]
    return Answer(message.rcode(), [record for record in records if record.rdclass == IN])


def _records(addresses: Iterable[Address], kind: RdataType) -> list[Rdata]:
    if kind not in _ADDRESS_TYPES:
        return []
    version, record = _ADDRESS_TYPES[kind]
    return [record(IN, kind, str(each)) for each in addresses if each.version == version]
