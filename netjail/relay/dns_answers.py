"""What the jail is told about a name. A blocked name goes no further than here."""

import asyncio
import os
import re
from collections.abc import Callable, Iterable, Sequence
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
from netjail.policy.decision import Reason, Target
from netjail.policy.names import BadName, parse_host
from netjail.policy.rules import LOOPBACKS
from netjail.relay.gate import Gate, Refused
from netjail.relay.resolver import Outage

_ADDRESS_TYPES: dict[RdataType, tuple[int, Callable[..., Rdata]]] = {
    RdataType.A: (4, A),
    RdataType.AAAA: (6, AAAA),
}
_PASSED_TYPES = (RdataType.SRV, RdataType.TXT, RdataType.MX)
_SERVICE_PREFIX = re.compile(r"^(?:_https?\._tcp|_[0-9]+\._https)\.")
_REVERSE_ZONES = (".in-addr.arpa", ".ip6.arpa")


class Answer(NamedTuple):
    rcode: Rcode
    records: Sequence[Rdata] = ()


class DnsAnswers:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        # dnspython imports a type when it first meets it, and by then nothing may be imported.
        for kind in (*_PASSED_TYPES, RdataType.CNAME, RdataType.NS, RdataType.SOA):
            dns.rdata.get_rdata_class(IN, kind)  # type: ignore[no-untyped-call]
        self._own_names = ("localhost", os.uname().nodename.lower())

    async def answer(self, text: str, kind: RdataType) -> Answer:
        try:
            return await self._answer(text, kind)
        except Refused:
            return Answer(NXDOMAIN)
        except Outage:
            return Answer(SERVFAIL)

    async def _answer(self, text: str, kind: RdataType) -> Answer:
        if text == ".":  # resolvers probe the root to see whether a server is there
            return Answer(NOERROR)
        name = self._name(text)
        if name in self._own_names or name.endswith(".localhost"):
            return Answer(NOERROR, _records((each[0] for each in LOOPBACKS), kind))
        if name.endswith(_REVERSE_ZONES):
            return Answer(NXDOMAIN)
        if kind in _ADDRESS_TYPES:
            addresses = await self._addresses(name)
            return Answer(NOERROR, _records(addresses, kind)) if addresses else Answer(NXDOMAIN)
        # Clients ask these of their own accord. HTTPS and SVCB would offer QUIC and hide the SNI.
        host = _SERVICE_PREFIX.sub("", name)
        if host != name and self._gate.allows_name(Target("dns", host)):
            return Answer(NOERROR)
        decision = self._gate.check_name(Target("dns", name))
        if kind not in _PASSED_TYPES:
            return Answer(NOERROR)
        self._gate.record(Target("dns", name), decision)
        return _records_in(await self._gate.resolver.reply(name, kind), kind)

    async def _addresses(self, name: str) -> Sequence[Address]:
        gate, target = self._gate, Target("dns", name)
        if gate.proxies.is_named(name):  # for tools whose own settings name it
            return self._stand_in(target)
        is_proxied = gate.proxies.may_carry(name)
        decision = gate.check_name(target)
        try:
            addresses = await gate.resolve(target, is_proxied)
        except (Outage, asyncio.CancelledError) as failure:  # the name has left all the same
            gate.record(target, decision, error=str(failure))
            raise
        gate.record(target, decision)
        # Many agents refuse private addresses themselves, so real ones are given where they can be.
        if all(classify(address) is AddressClass.PUBLIC for address in addresses):
            gate.book.remember(name, addresses)
            if addresses or not is_proxied:
                return addresses
        return self._stand_in(target)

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
