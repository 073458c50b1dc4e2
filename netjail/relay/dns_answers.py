"""What the jail is told about a name. A blocked name goes no further than here."""

import os
from collections.abc import Callable, Iterable, Sequence
from ipaddress import ip_address
from typing import NamedTuple

from dns.rcode import NOERROR, NXDOMAIN, SERVFAIL, Rcode
from dns.rdata import Rdata
from dns.rdataclass import IN
from dns.rdatatype import RdataType
from dns.rdtypes.IN.A import A
from dns.rdtypes.IN.AAAA import AAAA

from netjail.policy.addresses import Address
from netjail.policy.decision import Reason, Target
from netjail.policy.names import BadName, parse_host
from netjail.relay.gate import Gate, Refused
from netjail.relay.resolver import Outage

_ADDRESS_TYPES: dict[RdataType, tuple[int, Callable[..., Rdata]]] = {
    RdataType.A: (4, A),
    RdataType.AAAA: (6, AAAA),
}
_LOOPBACKS = (ip_address("127.0.0.1"), ip_address("::1"))
_REVERSE_ZONES = (".in-addr.arpa", ".ip6.arpa")


class Answer(NamedTuple):
    rcode: Rcode
    records: Sequence[Rdata] = ()


class DnsAnswers:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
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
            return Answer(NOERROR, _records(_LOOPBACKS, kind))
        if name.endswith(_REVERSE_ZONES):
            return Answer(NXDOMAIN)
        target = Target("dns", name)
        if kind not in _ADDRESS_TYPES:
            # HTTPS and SVCB records would offer QUIC and hide the SNI.
            if not self._gate.allows_name(Target("dns", _service_host(name))):
                self._gate.check_name(target)
            return Answer(NOERROR)
        addresses = await self._gate.resolve(target)
        self._gate.book.remember(name, addresses)
        self._gate.recorder.decision(target, self._gate.check_name(target))
        return Answer(NOERROR, _records(addresses, kind)) if addresses else Answer(NXDOMAIN)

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


def _service_host(name: str) -> str:
    """example.com for _http._tcp.example.com."""
    while name.startswith("_") and "." in name:
        name = name.partition(".")[2]
    return name


def _records(addresses: Iterable[Address], kind: RdataType) -> list[Rdata]:
    if kind not in _ADDRESS_TYPES:
        return []
    version, record = _ADDRESS_TYPES[kind]
    return [record(IN, kind, str(each)) for each in addresses if each.version == version]
