import pytest
from hypothesis import given
from hypothesis import strategies as st

from netjail.wire.tls import RetryReader
from tests.unit.wire.inputs import assert_split_makes_no_difference, damaged, with_pieces

RETRY_RANDOM = bytes.fromhex("CF21AD74E59A6111BE1D8C021E65B891C2A211167ABB8C5E079E09E2C8A8339C")
WARNING = b"\x15\3\3\0\2\1\x70"


def server_hello(random, record_size=99):
    message = b"\2\0\0\x26\3\3" + random + b"\0\x13\1\0"
    pieces = (message[at : at + record_size] for at in range(0, len(message), record_size))
    return b"".join(b"\x16\3\3" + len(piece).to_bytes(2) + piece for piece in pieces)


def read(pieces):
    reader = RetryReader()
    return next((found for found in map(reader.feed, pieces) if found is not None), None)


CASES = [
    (server_hello(RETRY_RANDOM), True),
    (server_hello(RETRY_RANDOM, record_size=1), True),
    (WARNING + server_hello(RETRY_RANDOM), True),
    (server_hello(bytes(32)), False),
    (b"SSH-2.0-x\r\n", False),
    (server_hello(RETRY_RANDOM)[:40], None),
]


@pytest.mark.parametrize(("data", "expected"), CASES, ids=range(len(CASES)))
def test_a_retry_is_told_from_anything_else(data, expected):
    assert read([data]) is expected


@given(with_pieces(damaged(st.sampled_from([data for data, _ in CASES]))))
def test_the_split_makes_no_difference(case):
    assert_split_makes_no_difference(read, *case)
