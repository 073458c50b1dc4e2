import ssl
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from netjail.wire import WireError
from netjail.wire.tls import ClientHello, ClientHelloReader
from tests.unit.wire.inputs import assert_split_makes_no_difference, damaged, with_pieces


def vector(size, content):
    return len(content).to_bytes(size) + content


def sni(*names):
    return b"\0\0" + vector(2, vector(2, b"".join(b"\0" + vector(2, name) for name in names)))


def padding(size):
    return b"\0\x15" + vector(2, bytes(size))


def hello(*extensions, record_size=2**14):
    body = b"\3\3" + bytes(32) + b"\0" + vector(2, b"\x13\1") + b"\1\0"
    message = b"\1" + vector(3, body + vector(2, b"".join(extensions)))
    starts = range(0, len(message), record_size)
    return b"".join(b"\x16\3\1" + vector(2, message[at : at + record_size]) for at in starts)


def read(pieces):
    reader = ClientHelloReader()
    return next(filter(None, map(reader.feed, pieces)), None)


def openssl_hello(name):
    context, sent = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    context.set_alpn_protocols(["h2", "http/1.1"])
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    return sent.read()


names = st.from_regex(rb"[a-z]{1,9}\.example", fullmatch=True)
hellos = st.builds(
    lambda name, pad, size: hello(padding(pad), sni(name), record_size=size),
    names,
    st.integers(0, 40),
    st.integers(1, 200),
)


def test_reads_what_openssl_sends():
    expected = ClientHello(b"api.example.com", (b"h2", b"http/1.1"))
    assert read([openssl_hello("api.example.com")]) == expected


def test_scapy_reads_the_same_name():
    from scapy.layers.tls.extensions import TLS_Ext_ServerName
    from scapy.layers.tls.record import TLS

    for data in (openssl_hello("api.example.com"), hello(padding(3000), sni(b"b.example"))):
        [entry] = TLS(data)[TLS_Ext_ServerName].servernames
        assert read([data]).server_name == entry.servername


@given(names, st.integers(1, 200))
def test_the_name_is_found_in_any_number_of_records(name, record_size):
    data = hello(padding(50), sni(name), record_size=record_size)
    assert read([data]).server_name == name
    assert read([data[:-1]]) is None


@given(with_pieces(damaged(hellos) | st.binary(max_size=60)))
def test_splitting_makes_no_difference(case):
    assert_split_makes_no_difference(read, *case)


def test_a_hello_may_offer_64_protocols_and_no_more():
    def offering(count):
        return hello(b"\0\x10" + vector(2, vector(2, vector(1, b"h2") * count)))

    assert len(read([offering(64)]).protocols) == 64
    with pytest.raises(WireError, match="protocols"):
        read([offering(65)])


def test_no_sni_is_not_an_error():
    assert read([hello(padding(1))]) == ClientHello(None)


@pytest.mark.parametrize(
    "data",
    [
        hello(sni(b"a.example", b"b.example")),
        hello(sni(b"a.example"), sni(b"b.example")),
        hello(sni(b"")),
        hello(sni("é.example".encode())),
        hello(padding(20_000), record_size=1),
        b"\x16\3\1\0\0",
        b"\x16\3\1\0\4\1\xff\xff\xff",
        hello(sni(b"a.example"), record_size=10)[:15] + b"\x17\3\3\0\1x",
    ],
    ids=["two names", "two SNIs", "empty", "UTF-8", "endless", "no data", "huge", "interleaved"],
)
def test_refuses(data):
    with pytest.raises(WireError):
        read([data])
