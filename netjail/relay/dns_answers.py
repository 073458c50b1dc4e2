"""What the jail is told about a name. A blocked name goes no further than here."""

import os
import re
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from itertools import islice
from typing import NamedTuple

import dns.message
import dns.rdata
from dns.exception import DNSException
from dns.rcode import NOERROR, NXDOMAIN, SERVFAIL, Rcode
from dns.rdata import Rdata
from dns.rdataclass import IN
from dns.rdatatype import RdataType
from dns.rdtypes.IN.A import A
from dns.rdtypes.IN.AAAA import AAAA

from netjail.policy.addresses import Address, AddressClass, classify
from netjail.policy.decision import Reason, Target, block
from netjail.policy.names import BadName, parse_host
from netjail.policy.rules import LOOPBACKS
from netjail.relay.gate import Gate, Refused
from netjail.relay.memory import OverLimit
from netjail.relay.resolver import Outage
from netjail.relay.turns import Turns

_ADDRESS_TYPES: dict[RdataType, tuple[int, Callable[..., Rdata]]] = {
    RdataType.A: (4, A),
    RdataType.AAAA: (6, AAAA),
}
_PASSED_TYPES = (RdataType.SRV, RdataType.TXT, RdataType.MX)
_SERVICE_PREFIX = re.compile(r"^(?:_https?\._tcp|_[0-9]+\._https)\.")
_REVERSE_ZONES = (".in-addr.arpa", ".ip6.arpa")
_AN_ADDRESS_REVERSED = re.compile(r"(?:[0-9]{1,3}\.){4}in-addr\.arpa|(?:[0-9a-f]\.){32}ip6\.arpa")
_MAX_NEIGHBOURS = 8


class Answer(NamedTuple):
    rcode: Rcode
    records: Sequence[Rdata] = ()


class DnsAnswers:
    def __init__(self, gate: Gate, turns: Turns) -> None:
        self._gate = gate
        self._turns = turns
        # dnspython imports a type when it first meets it, and by then nothing may be imported.
        for kind in (*_PASSED_TYPES, RdataType.CNAME, RdataType.NS, RdataType.SOA):
            dns.rdata.get_rdata_class(IN, kind)  # type: ignore[no-untyped-call]
        self._own_names = ("localhost", os.uname().nodename.lower())

    async def answer(self, text: str, kind: RdataType) -> Answer:
        try:
            return await self._answer(text, kind)
        except Refused:
            return Answer(NXDOMAIN)
        except OverLimit as error:  # the name may well exist, so the program should try again
            self._gate.refusal(Target("dns", self._name(text)), Reason.LIMIT, error)
            return Answer(SERVFAIL)
        except Outage:
            return Answer(SERVFAIL)

    async def _answer(self, text: str, kind: RdataType) -> Answer:
        if text == ".":  # resolvers probe the root to see whether a server is there
            return Answer(NOERROR)
        name = self._name(text)
        if name in self._own_names or name.endswith(".localhost"):
            return Answer(NOERROR, _records((each[0] for each in LOOPBACKS), kind))
        if name.endswith(_REVERSE_ZONES):
            # Programs ask for an address's name of their own accord, and do without it.
            is_routine = bool(_AN_ADDRESS_REVERSED.fullmatch(name))
            self._gate.record(Target("dns", name), block(Reason.UNSUPPORTED), ignored=is_routine)
            return Answer(NXDOMAIN)
        if kind in _ADDRESS_TYPES:
            addresses = await self._addresses(name)
            return Answer(NOERROR, _records(addresses, kind)) if addresses else Answer(NXDOMAIN)
        # Clients ask these of their own accord. HTTPS and SVCB would offer QUIC and hide the SNI.
        host = _SERVICE_PREFIX.sub("", name)
        if host != name and self._gate.allows_name(Target("dns", host)):
            return Answer(NOERROR)
        target = Target("dns", name)
        if kind not in _PASSED_TYPES:
            self._gate.check_name(target)
            return Answer(NOERROR)
        async with self._on_record(target):
            reply = await self._gate.resolver_for(name).reply(name, kind)
        await self._turns.take(is_long=True)
        return _records_in(reply, kind)

    @asynccontextmanager
    async def _on_record(self, target: Target) -> AsyncIterator[None]:
        decision = await self._gate.record_lookup(target)
        try:
            yield
        except Outage as outage:
            self._gate.record_outage(target, decision, outage)
            raise

    async def _addresses(self, name: str) -> Sequence[Address]:
        gate, target = self._gate, Target("dns", name)
        if gate.proxies.is_named(name):  # for tools whose own settings name it
            return self._stand_in(target)
        is_proxied = gate.proxies.may_carry(name)
        async with self._on_record(target):
            addresses = await gate.resolve(target, is_proxied)
        await self._turns.take()
        # Many agents refuse private addresses themselves, so real ones are given where they can be.
        is_public = all(classify(address) is AddressClass.PUBLIC for address in addresses)
        if is_public and not self._has_unlike_neighbour(name, addresses):
            gate.book.remember(name, addresses)
            if addresses or not is_proxied:
                return addresses
        return self._stand_in(target)

    def _has_unlike_neighbour(self, name: str, addresses: Sequence[Address]) -> bool:
        """A browser sends a name's requests down any HTTP/2 connection to the same address.

        Names that share an address are all alike, so the latest few speak for the rest.
        """
        gate = self._gate
        neighbours = {
            other
            for address in addresses
            for other in islice(gate.book.names(address), _MAX_NEIGHBOURS)
        }
        return any(gate.treatment(other) != gate.treatment(name) for other in neighbours - {name})

    def _stand_in(self, target: Target) -> Sequence[Address]:
        if address := self._gate.book.stand_in(str(target.host)):
            return [address]
        raise self._gate.refusal(target, Reason.LIMIT, "every stand-in address is taken")

    def _name(self, text: str) -> str:
        try:
            host = parse_host(text)
        except BadName as error:
            raise self._gate.refusal(Target("dns", text[:255]), Reason.MALFORMED, error) from None
        if isinstance(host, str):
            return host
        target = Target("dns", None, host)
        decision = self._gate.decide(target)
        raise self._gate.refusal(target, Reason.NO_NAME if decision.passes else decision)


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
