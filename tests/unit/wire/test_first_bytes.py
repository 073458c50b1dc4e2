import pytest
from hypothesis import given
from hypothesis import strategies as st

from netjail.wire import WireError
from netjail.wire.first_bytes import GreetingReader
from netjail.wire.http import MAX_HEAD_BYTES
from tests.unit.wire.inputs import assert_split_makes_no_difference, damaged, with_pieces
from tests.unit.wire.test_client_hello import hello, padding, sni


def read(pieces):
    return next(filter(None, map(GreetingReader().feed, pieces)), None)


GREETINGS = {
    "tls": (hello(sni(b"a.test"), record_size=20), ("tls", [b"a.test"])),
    "tls with no name": (hello(padding(1)), ("tls", [])),
    "http": (b"GET / HTTP/1.1\r\nHost: a.test:81\r\n\r\n", ("http", [b"a.test:81"])),
    "sloppy http": (b"\r\n\nget / HTTP/1.0\nhOST:a\nHost: b\n\n", ("http", [b"a", b"b"])),
    "ssh": (b"SSH-2.0-OpenSSH_9.2\r\n", ("tcp", [])),
    "smtp": (b"EHLO a.test\r\n", ("tcp", [])),
    "postgresql": (b"\0\0\0\x08\x04\xd2\x16\x2f", ("tcp", [])),
    "http/2": (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", ("tcp", [])),
    "almost tls": (b"\x16\0\0\0\x01\x02", ("tcp", [])),
    "undecided": (b"PING", None),
}


@pytest.mark.parametrize("kind", GREETINGS)
def test_a_greeting_gives_its_protocol_and_names(kind):
    data, expected = GREETINGS[kind]
    assert read([data]) == expected


@pytest.mark.parametrize("filler", [b"x", b"\n"])
def test_an_endless_start_is_not_held_for_ever(filler):
    assert read([filler * MAX_HEAD_BYTES]) == ("tcp", [])


def test_an_endless_head_is_refused():
    with pytest.raises(WireError):
        read([b"GET / HTTP/1.1\r\n", b"x" * MAX_HEAD_BYTES])


@given(with_pieces(damaged(st.sampled_from([data for data, _ in GREETINGS.values()]))))
def test_a_split_makes_no_difference(case):
    assert_split_makes_no_difference(read, *case)


def test_a_greeting_may_not_name_hosts_without_end():
    with pytest.raises(WireError, match="Host"):
        GreetingReader().feed(b"GET / HTTP/1.1\n" + b"host:a\n" * 5000 + b"\n")
