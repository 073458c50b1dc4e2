"""Each target takes any bytes, and raises only if a parser breaks its contract."""

import asyncio
import posixpath
import re
from contextlib import suppress
from urllib.parse import unquote

import dns.flags
import dns.message
import dns.rcode
import dns.rrset

from netjail.audit import events
from netjail.audit.reports import row_of
from netjail.config.editing import with_entries
from netjail.config.model import parse_policy
from netjail.errors import PolicyError
from netjail.linux.system_files import hosts_entries
from netjail.policy.addresses import endpoint
from netjail.policy.names import BadName, parse_authority
from netjail.policy.paths import BadPath, checked_path, may_match, surely_matches
from netjail.policy.rules import parse_rule
from netjail.relay.dns import server as dns_server
from netjail.relay.inspect.scrubber import Escaped, Messages, Scrubber, grpc_size, websocket_size
from netjail.wire import WireError, http2, netlink, packets, proxy_http
from netjail.wire.first_bytes import GreetingReader
from netjail.wire.git_index import tracked_paths
from netjail.wire.http import parse_request, parse_response, without_tunnels
from netjail.wire.packets import parse_syn
from netjail.wire.quic_hellos import QuicHellos
from tests.fuzz import services
from tests.fuzz.registry import TARGETS, target
from tests.unit.inspect import test_data_frames
from tests.unit.relay.rig import Rig, rulebook_for
from tests.unit.wire import (
    quic,
    test_chunked,
    test_client_hello,
    test_http,
    test_http2,
    test_nflog,
    test_server_hello,
)

__all__ = ["TARGETS", "services"]
_PASSED_TYPES = ("TXT", "MX", "SRV", "CNAME")
_RULEBOOK = rulebook_for(allow=["a.example", "*.b.example"])
_HELLO = test_client_hello.hello(test_client_hello.sni(b"a.example"), record_size=40)
_REQUEST = (
    b"POST http://a.example/b HTTP/1.1\r\nHost: a\r\nUpgrade: h2c\r\nContent-Length: 1\r\n\r\n"
)


def _in_two(data):
    cut = sum(data) % (len(data) + 1)
    return [data[:cut], data[cut:]]


def _same_when_split(read, data):
    def outcome(pieces):
        try:
            return read(pieces)
        except WireError:
            return WireError

    assert outcome([data]) == outcome(_in_two(data))


@target(_HELLO, test_client_hello.openssl_hello("a.example"))
def client_hello(data):
    _same_when_split(test_client_hello.read, data)


@target(_REQUEST, b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nContent-Length: 1\r\n\r\n")
def http_head(data):
    _same_when_split(test_http.head_of, data)
    with suppress(WireError):
        head = test_http.head_of([data]) or b"\r\n\r\n"
        with suppress(WireError):
            proxy_http.as_last(parse_response(head, b"GET"))
        request = without_tunnels(parse_request(head))
        assert proxy_http.as_for_origin(request).body == request.body


@target(b"3;a=b\r\nabc\r\n0\r\nDigest: x\r\n\r\n")
def chunked(data):
    _same_when_split(test_chunked.forwarded, data)


@target(_HELLO, _REQUEST, b"SSH-2.0-x\r\n")
def first_bytes(data):
    _same_when_split(
        lambda pieces: next(filter(None, map(GreetingReader().feed, pieces)), None), data
    )


@target(quic.initial(quic.crypto(quic.hello(b"a.example"))) + quic.handshake_packet())
def quic_datagram(data):
    with suppress(WireError):
        QuicHellos().feed(data)


@target(quic.crypto(quic.hello(b"a.example", size=0)) + quic.ACK + b"\x1c\0\0\1x")
def quic_frames(data):
    """Sealed here, since no fuzzer gets past the encryption. A repeat must change nothing."""
    hellos, datagrams = QuicHellos(), [quic.initial(part) for part in data.split(b"|")]
    with suppress(WireError):
        for datagram in datagrams:
            hellos.feed(datagram)
        are_whole = hellos.are_whole
        assert not any(map(hellos.feed, datagrams)) and hellos.are_whole == are_whole


@target(test_nflog.datagram(test_nflog.PACKETS))
def packet_log(data):
    with suppress(WireError):
        for packet in netlink.logged_packets(data):
            packets.parse_packet(packet)
            packets.ends_in(packet)


@target(bytes.fromhex("45000028" + "00" * 5 + "06" + "00" * 22 + "5002" + "00" * 6))
def syn(data):
    with suppress(WireError):
        first = parse_syn(data)
        assert parse_syn(first.as_packet()).identity == first.identity


@target(
    b"https://*.example.com:8000-8010",
    b"tcp://logs-*.example.com:*",
    b"[fd12::/64]:443",
    b"0xA9FEA9FE:80",
    "bü.example".encode(),
)
def names_and_rules(data):
    text = data.decode(errors="surrogateescape")
    with suppress(BadName):
        host, port = parse_authority(text)
        assert parse_authority(endpoint(host, port)) == (host, port)
    try:
        rule = parse_rule(text)
    except ValueError:
        return
    assert parse_rule(str(rule)) == rule


@target(
    b"mode: audit\nallow:\n  - a.example # c\n  - {host: b.example, ports: [22], private: true}\n",
    b"deny: &a [10.0.0.0/8]\nignore: *a\npublish: [0:80]\nproxy: http://u:p@c:1",
)
def policy(data):
    with suppress(PolicyError, UnicodeDecodeError):
        parse_policy(data.decode(), "p.yaml")
        with_entries(data.decode(), "p.yaml", "allow", {"new.example": "new"})


@target(b'{"event":"close","host":"a.example","port":443,"count":2,"sent":1}')
def log_line(data):
    if event := events.from_line(data):
        assert str(row_of(event)).isascii()


@target(b"/open/a%2Fb;c/%252e.x", b"/open/*/b")
def request_path(data):
    with suppress(BadPath):
        path = checked_path(data.decode("latin-1"))
        if surely_matches(["/open/**"], path):
            assert may_match(["/open/**"], path)
            assert posixpath.normpath(unquote(path) + "/x").startswith("/open/")


@target(test_data_frames.data(1, b"a") * 2 + test_data_frames.PING)
def data_frames(data):
    joined = test_data_frames.joined(_in_two(data))
    assert test_data_frames.meaning(joined) == test_data_frames.meaning(data)


@target(test_http2.PING + test_http2.HEAD_START + test_http2.HEAD_END)
def http2_batches(data):
    with suppress(WireError):
        size = http2.batch_size(data)
        assert http2.batch_size(data[:size]) == size <= len(data)


@target(*(data for data, _ in test_server_hello.CASES))
def server_hello(data):
    _same_when_split(test_server_hello.read, data)


@target(b"\0\0\0\0\x07-secret", b"\x81\x7e\0\x07-secret")
def scrubbed_messages(data):
    for size_of in grpc_size, websocket_size:
        whole, split = Messages(size_of), Messages(size_of)
        assert whole.ends_with(data) == [split.ends_with(piece) for piece in _in_two(data)][-1]
    scrubber = Scrubber({b"secret": b"XXXXXX"})
    scrubbed = b"".join(map(scrubber.feed, _in_two(data))) + scrubber.flush()
    assert scrubbed == data.replace(b"secret", b"XXXXXX")


@target(rb"a\/b+c= a%2Fb%2Bc%3D", rb"_a/b+c\u003d_ _a/b+c=_")
def scrubbed_escapes(data):
    swaps = {b"a/b+c=": b"XXXXXX", b"_a/b+c=.": b"YYYYYYYY"}
    scrubber = Scrubber(swaps, Escaped(swaps))
    scrubbed = b"".join(map(scrubber.feed, _in_two(data))) + scrubber.flush()
    assert scrubbed == scrubber.whole(data)


def _query(name, kind):
    return dns.message.make_query(name, kind, use_edns=0).to_wire()


def _reply(kind, *records):
    query = dns.message.make_query("a.example", kind, id=_PASSED_TYPES.index(kind))
    reply = dns.message.make_response(query)
    reply.answer.append(dns.rrset.from_text("a.example.", 5, "IN", kind, *records))
    return reply.to_wire()


async def _asked(query, reply=b""):
    """What the jail's name server says, and the names that it sent on."""
    rig = Rig(_RULEBOOK)

    async def resolvers_reply(grant, _):
        rig.zone.asked.append(grant.target.host)
        return reply

    rig.zone.reply = resolvers_reply
    if (question := dns_server._parse_query(query)) is None:
        return dns_server._bare_reply(query, dns.rcode.FORMERR), []
    asked = question.question[0]
    answer = await rig.dns.answer(asked.name.to_text(), asked.rdtype)
    return dns_server._response_within(512, question, answer), rig.zone.asked


@target(
    _query("a.example", "A"),
    _query("x.b.example", "TXT"),
    _query("_https._tcp.a.example", "SRV"),
    _query("10.215.184.93.in-addr.arpa", "PTR"),
    _query("evil.test", "AAAA"),
)
def dns_query(data):
    """Whatever the jail asks, only an allowed name leaves, and the reply is a short, sound one."""
    reply, sent_on = asyncio.run(_asked(data))
    assert all(re.fullmatch(r"a\.example|([\w-]+\.)+b\.example", x, re.ASCII) for x in sent_on)
    if reply:
        assert len(reply) <= 512 and reply[:2] == data[:2]
        assert dns.message.from_wire(reply).flags & dns.flags.QR


@target(
    _reply("TXT", '"a" "b"', "c" * 255),
    _reply("MX", "10 m.example."),
    _reply("SRV", "1 2 443 s.example."),
    _reply("CNAME", "c.example."),
)
def dns_reply(data):
    """Whatever a name server says, the jail gets only records of the type that it asked for."""
    kind = _PASSED_TYPES[sum(data[:2]) % len(_PASSED_TYPES)]  # the id, which is otherwise unused
    reply, _ = asyncio.run(_asked(_query("a.example", kind), data))
    assert len(reply) <= 512
    assert {each.rdtype.name for each in dns.message.from_wire(reply).answer} <= {kind}


@target(b"127.0.0.1 localhost\n::1 A.example. b # c\nfe80::1%lo x\n")
def hosts_file(data):
    for _, names in hosts_entries(data.decode(errors="surrogateescape")):
        assert not any("#" in name for name in names)


@target(
    b"DIRC\0\0\0\2\0\0\0\1" + bytes(61) + b"\4.env" + bytes(6),
    b"DIRC\0\0\0\4\0\0\0\1" + bytes(61) + b"\6\0keys/a\0",
)
def git_index(data):
    with suppress(ValueError):
        for name, path in tracked_paths(data, under=(b".env", b"keys")):
            assert path == name or path.startswith(name + b"/")
