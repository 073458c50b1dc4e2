"""The jail's name server, on UDP and TCP. Queries to any resolver address arrive here."""

import asyncio
import socket
import time
from contextlib import suppress
from typing import Any

import dns.flags
import dns.message
import dns.rdataclass
import dns.rrset
from dns.exception import DNSException, TooBig
from dns.rcode import FORMERR, NOERROR, SERVFAIL, Rcode
from dns.rdatatype import RdataType
from dns.rdtypes.ANY.CNAME import CNAME

from netjail.net.acceptor import Acceptor
from netjail.net.errors import OverLimit
from netjail.net.poller import Poller
from netjail.net.socket_tables import ends_of
from netjail.net.tcp_stream import TcpStream
from netjail.net.time_limits import time_limit
from netjail.policy.target import Source, Target
from netjail.relay.admission import Admission
from netjail.relay.dns.answers import Answer, DnsAnswers, OnAddresses
from netjail.relay.programs import Programs
from netjail.relay.refusals import Refused
from netjail.wire import WireError
from netjail.wire.packets import Ends

MAX_QUERY_BYTES = 1500
MAX_UDP_QUERIES = 2048  # waiting at once; more than both resolvers let wait
MAX_TCP_CLIENTS = 128
TCP_IDLE_SECONDS = 30.0
_TTL_SECONDS = 5
_HEADER_BYTES = 12
_UDP_REPLY_BYTES = 512
_TCP_REPLY_BYTES = 65535
_MAX_CACHED_REPLIES = 1024
_REPLY_CACHE_SECONDS = 0.5
_BATCH = 8


class DnsServer:
    def __init__(
        self, admission: Admission, poller: Poller, programs: Programs, on_addresses: OnAddresses
    ) -> None:
        self._programs = programs
        self._log = admission.log
        self._answers = DnsAnswers(admission, poller.turns, on_addresses)
        self._turns = poller.turns
        self._acceptor = Acceptor(poller, MAX_TCP_CLIENTS, lambda *_: self._record_excess())
        self._udp_sockets: list[socket.socket] = []
        self._queries: set[asyncio.Task[None]] = set()
        # Keyed by the query without its id, so a repeated lookup is not even parsed.
        self._replies: dict[bytes, tuple[float, bytes]] = {}

    def serve(self, udp: socket.socket, tcp: socket.socket) -> None:
        self._udp_sockets.append(udp)
        asyncio.get_running_loop().add_reader(udp.fileno(), self._read_datagrams, udp)
        self._acceptor.serve(tcp, self._serve_tcp)

    def forget_replies(self) -> None:
        """Call when the rules have changed."""
        self._answers.forget()
        self._replies.clear()

    async def drain(self) -> None:
        """Put on record the queries that were sent without waiting for an answer."""
        self._acceptor.stop_all()
        for udp in self._udp_sockets:
            while self._read_datagrams(udp):
                await asyncio.sleep(0)
        await self._turns.until_idle()
        for query in self._queries:
            query.cancel()
        await asyncio.gather(*self._queries, return_exceptions=True)
        await self._acceptor.cancel_all()
        self._answers.completions.record_all()

    def _read_datagrams(self, udp: socket.socket) -> bool:
        """Returns whether more may be waiting."""
        for _ in range(_BATCH):
            try:
                query, client = udp.recvfrom(MAX_QUERY_BYTES)
            except OSError:
                return False
            expires, reply = self._replies.get(query[2:], (0.0, b""))
            if expires > time.monotonic() and not self._answers.completions.are_held:
                _send(udp, query[:2] + reply, client)
            elif len(self._queries) < MAX_UDP_QUERIES:
                task = asyncio.create_task(self._serve_datagram(udp, query, client))
                self._queries.add(task)
                task.add_done_callback(self._queries.discard)
            else:
                self._record_excess()
                _send(udp, _bare_reply(query, SERVFAIL), client)
        return True

    async def _serve_datagram(self, udp: socket.socket, query: bytes, client: Any) -> None:
        ends = ends_of(socket.IPPROTO_UDP, client, udp.getsockname())
        reply = await self._reply(query, _UDP_REPLY_BYTES, ends)
        _send(udp, reply, client)
        if reply and reply[3] & 0xF == NOERROR:  # never a refusal: each of those is recorded
            if len(self._replies) >= _MAX_CACHED_REPLIES:
                self._replies.clear()
            self._replies[query[2:]] = time.monotonic() + _REPLY_CACHE_SECONDS, reply[2:]

    async def _serve_tcp(self, client: TcpStream) -> None:
        with suppress(OSError, Refused), self._log.refusals(lambda: Target("dns")):
            peer, own = client.socket.getpeername(), client.socket.getsockname()
            ends = ends_of(socket.IPPROTO_TCP, peer, own)
            while (query := await _read_framed(client)) is not None:
                reply = await self._reply(query, _TCP_REPLY_BYTES, ends)
                async with time_limit(TCP_IDLE_SECONDS):
                    await client.send(len(reply).to_bytes(2) + reply)

    async def _reply(self, wire: bytes, max_size: int, ends: Ends) -> bytes:
        await self._turns.take()
        search, query = self._programs.behind_redirected(ends), _parse_query(wire)
        if search.is_under_way and not (query and self._answers.is_open(query.question[0].name)):
            await search.until_over()  # only a refusal waits for its program's name
        source = Source(process=search.process)
        if query is None:
            self._log.failed(WireError("not a plain DNS query"), Target("dns", source=source))
            return _bare_reply(wire, FORMERR)
        question = query.question[0]
        answer = await self._answers.answer(question.name.to_text(), question.rdtype, source)
        return _response_within(max_size, query, answer)

    def _record_excess(self) -> None:
        self._log.failed(OverLimit("too many lookups at once"), Target("dns"))


def _parse_query(wire: bytes) -> dns.message.Message | None:
    is_plain_query = len(wire) >= _HEADER_BYTES and not wire[2] & 0xF8  # RFC 1035 4.1.1
    if not is_plain_query or wire[4:6] != b"\0\1":
        return None
    try:
        query = dns.message.from_wire(wire[:MAX_QUERY_BYTES], question_only=True)
    except DNSException:
        return None
    return query if query.question[0].rdclass == dns.rdataclass.IN else None


def _response_within(max_size: int, query: dns.message.Message, answer: Answer) -> bytes:
    """A truncated one keeps what fits, since musl before 1.2.4 never asks again over TCP."""
    records = answer.records
    while True:
        response = _response(query, answer._replace(records=records))
        if len(records) < len(answer.records):
            response.flags |= dns.flags.TC
        with suppress(TooBig):
            return response.to_wire(max_size=max_size, want_shuffle=False)
        records = records[: len(records) // 2]


def _response(query: dns.message.Message, answer: Answer) -> dns.message.Message:
    response = dns.message.make_response(query, recursion_available=True)
    response.set_rcode(answer.rcode)
    owner = query.question[0].name
    # An alias with no records behind it would make some resolvers ask for its target.
    if answer.records and answer.canonical_name:
        alias, owner = owner, answer.canonical_name
        link = CNAME(dns.rdataclass.IN, RdataType.CNAME, owner)  # type: ignore[no-untyped-call]
        response.answer.append(dns.rrset.from_rdata(alias, _TTL_SECONDS, link))
    if answer.records:
        response.answer.append(dns.rrset.from_rdata_list(owner, _TTL_SECONDS, answer.records))
    return response


def _bare_reply(query: bytes, rcode: Rcode) -> bytes:
    if len(query) < _HEADER_BYTES or query[2] & 0x80:  # answering an answer could loop for ever
        return b""
    return query[:2] + (dns.flags.QR | dns.flags.RA | rcode).to_bytes(2) + bytes(8)


def _send(udp: socket.socket, reply: bytes, client: Any) -> None:
    if reply:
        with suppress(OSError):
            udp.sendto(reply, client)


async def _read_framed(client: TcpStream) -> bytes | None:
    async with time_limit(TCP_IDLE_SECONDS):
        while len(client.buffer) < (end := 2 + int.from_bytes(client.buffer[:2])):
            if not await client.fill():
                return None
    return client.buffer.take(end)[2:]
