import pytest
from hypothesis import given
from hypothesis import strategies as st

from netjail.wire import WireError
from netjail.wire.chunked import ChunkedBody
from tests.unit.wire.inputs import assert_split_makes_no_difference, damaged, with_pieces

bodies = st.builds(
    lambda chunks, trailer: (
        b"".join(b"%x;a=b\r\n%s\r\n" % (len(chunk), chunk) for chunk in chunks)
        + b"0\r\n%s\r\n" % trailer
    ),
    st.lists(st.binary(min_size=1, max_size=20), max_size=3),
    st.sampled_from([b"", b"Digest: x\r\n"]),
)


def forwarded(pieces):
    body, buffer, passed = ChunkedBody(), b"", b""
    for piece in pieces:
        buffer += piece
        size = body.scan(buffer)
        passed, buffer = passed + buffer[:size], buffer[size:]
    return passed, body.done


@given(bodies)
def test_stops_exactly_at_the_next_request(body):
    assert forwarded([body + b"GET / HTTP/1.1\r\n"]) == (body, True)


@given(with_pieces(damaged(bodies)))
def test_splitting_makes_no_difference(case):
    assert_split_makes_no_difference(forwarded, *case)


@pytest.mark.parametrize(
    "body",
    [
        b"1\nx",
        b"0x1\r\n",
        b"-1\r\n",
        b"1;a\rb\r\n",
        b"1\r\nxy\r\n",
        b"0\r\nHost: b\r\n",
        b"1" * 9000,
    ],
    ids=lambda body: repr(body[:20]),
)
def test_refuses(body):
    with pytest.raises(WireError):
        forwarded([body])
