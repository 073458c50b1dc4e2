from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from netjail.wire import WireError
from netjail.wire.quic_hellos import MAX_BYTES, MAX_CONNECTIONS, QuicHellos
from netjail.wire.quic_initial import MAX_FRAMES, MAX_PACKETS, VERSIONS, initial_keys
from tests.unit.wire.inputs import damaged
from tests.unit.wire.quic import ACK, FIRST_ID, V1, V2, crypto, handshake_packet, hello, initial

NAME, OTHER = b"a.example", b"b.example"
HELLO = hello(NAME)
FIRST = initial(crypto(HELLO))


def read(*datagrams):
    """The names so far, and whether anything is unaccounted for."""
    hellos = QuicHellos()
    names = [each.server_name for datagram in datagrams for each in hellos.feed(datagram)]
    return names, hellos.are_whole


@pytest.mark.parametrize(
    ("version", "keys"),
    [
        (
            V1,
            "1f369613dd76d5467730efcbe3b1a22d fa044b2f42a3fd3b46fb255c "
            "9f50449e04a0e810283a1e9933adedd2",
        ),
        (
            V2,
            "8b1a0bc121284290a29e0971b5cd045d 91f73e2351d8fa91660e909f "
            "45b95e15235d6f45a6b19cbcb0294ba9",
        ),
    ],
    ids=["RFC 9001 A.1", "RFC 9369 A.1"],
)
def test_the_keys_are_those_of_the_test_vectors(version, keys):
    assert [key.hex() for key in initial_keys(VERSIONS[version], FIRST_ID)] == keys.split()


@given(st.sampled_from([V1, V2]), st.sets(st.integers(1, len(HELLO) - 1), max_size=6), st.data())
def test_a_hello_may_be_split_reordered_and_repeated(version, cuts, data):
    pieces = [crypto(HELLO[a:b], a) for a, b in pairwise([0, *sorted(cuts), len(HELLO)])]
    *early, last = data.draw(st.permutations(pieces))
    datagrams = [initial(b"\1\0" + piece + ACK, version) for piece in early * 2]
    assert not datagrams or read(*datagrams) == ([], False)
    assert read(*datagrams, initial(last, version), *datagrams) == ([NAME], True)


@pytest.mark.parametrize(
    ("later", "names"),
    [
        (initial(ACK, to=b"servers id", packet_number=1) + handshake_packet(), []),
        (initial(ACK, V2, to=b"servers id", packet_number=1), []),
        (initial(crypto(hello(OTHER)), first_id=b"after a retry"), [OTHER]),
        (initial(crypto(hello(OTHER), len(HELLO)), to=b"servers id"), [OTHER]),
        (handshake_packet() + initial(crypto(hello(OTHER)), first_id=b"new"), [OTHER]),
        (handshake_packet() + b"\x40 a short header", []),
    ],
    ids=["ack", "other version", "retry", "second hello", "behind a packet", "no initial"],
)
def test_every_later_hello_is_seen(later, names):
    assert read(FIRST, later) == ([NAME, *names], True)


@pytest.mark.parametrize(
    "padding",
    [b"\xc8\x13", b"\xc8", b"\xc8" * 300 + b"\x13", bytes(300) + b"\xc8\x13", b"\xff" * 300],
    ids=["scone", "half of it", "as firefox pads", "as picoquic pads", "ones"],
)
def test_padding_may_follow_the_packets(padding):
    assert read(FIRST + padding, handshake_packet() + padding) == ([NAME], True)


@pytest.mark.parametrize("version", ["6f7dc0fd", "ef7dc0fd"])
def test_a_scone_packet_passes_and_hides_nothing(version):
    scone = bytes.fromhex(f"ff{version}01aa00")
    later = initial(crypto(hello(OTHER)), first_id=b"new")
    assert read(FIRST, scone + b"\x40 data", scone + later) == ([NAME, OTHER], True)


def test_packet_numbers_go_on_past_their_low_byte():
    assert read(FIRST, *(initial(ACK, packet_number=n) for n in range(100, 600, 100)))[1]


@pytest.mark.parametrize(
    "later", [initial(crypto(b"\1", len(HELLO) + 9)), initial(ACK, first_id=b"new")]
)
def test_whatever_belongs_to_no_hello_is_unaccounted_for(later):
    assert read(FIRST, later) == ([NAME], False)


@pytest.mark.parametrize(
    ("datagrams", "message"),
    [
        ([b""], "does not open"),
        ([b"\x40" + bytes(1200)], "does not open"),
        ([handshake_packet()], "does not open"),
        ([FIRST, FIRST[:1] + b"\xff\0\0\x1d" + FIRST[5:]], "not QUIC version"),
        ([FIRST + b"\xff\xff\0\0\x1d" + FIRST[5:]], "not QUIC version"),
        ([FIRST + b"\xc8\x13" + FIRST], "not QUIC version"),
        ([FIRST[:-1] + bytes([FIRST[-1] ^ 1])], "cannot be read"),
        ([FIRST, initial(ACK, first_id=b"unknown", to=b"servers id")], "cannot be read"),
        ([initial(crypto(HELLO), size=0)], "too short a datagram"),
        ([FIRST, initial(crypto(hello(OTHER)))], "disagree"),
        ([initial(crypto(HELLO * 3))], "third"),
        ([initial(crypto(b"\2" + HELLO[1:]))], "not a ClientHello"),
        ([initial(crypto(HELLO) + b"\x08\0\0")], "may not"),
        ([initial(crypto(b"x", MAX_BYTES))], "too long"),
        ([initial(ACK * (MAX_FRAMES + 1))], "frames"),
        ([FIRST + handshake_packet() * MAX_PACKETS], "packets"),
        ([initial(ACK, first_id=bytes([n])) for n in range(MAX_CONNECTIONS + 1)], "connections"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_refused(datagrams, message):
    with pytest.raises(WireError, match=message):
        read(*datagrams)


@given(damaged(st.just(FIRST)) | damaged(st.just(crypto(HELLO) + ACK)).map(initial))
def test_raises_only_its_own_error(datagram):
    with suppress(WireError):
        names, are_whole = read(datagram)
        assert names or not are_whole
