import pytest
from hypothesis import given
from hypothesis import strategies as st

from netjail.wire import WireError
from netjail.wire.http import Framing, HeadReader, parse_request, parse_response, without_tunnels
from tests.unit.wire.inputs import assert_split_makes_no_difference, damaged, with_pieces


def head(*lines):
    return "".join(f"{line}\r\n" for line in (*lines, "")).encode()


def head_of(pieces):
    reader, buffer = HeadReader(), bytearray()
    for piece in pieces:
        buffer += piece
        if found := reader.take(buffer):
            return found
    return None


fields = st.lists(
    st.sampled_from(
        ["Host: a.example", "Content-Length: 5", "Transfer-Encoding: chunked", "Upgrade: h2c", "A:"]
    ),
    max_size=4,
)


def heads(first_line):
    return damaged(fields.map(lambda lines: head(first_line, *lines) + b"body"))


@given(with_pieces(heads("POST /a HTTP/1.1") | st.binary(max_size=40)))
def test_splitting_a_request_makes_no_difference(case):
    def read(pieces):
        return (found := head_of(pieces)) and without_tunnels(parse_request(found))

    assert_split_makes_no_difference(read, *case)


@given(with_pieces(heads("HTTP/1.1 200 OK")))
def test_splitting_a_response_makes_no_difference(case):
    def read(pieces):
        return (found := head_of(pieces)) and parse_response(found, b"GET")

    assert_split_makes_no_difference(read, *case)


@pytest.mark.parametrize(
    "lines",
    [
        ["Host: a", "Host: b"],
        [],
        ["Host: a", "Content-Length: 1", "Transfer-Encoding: chunked"],
        ["Host: a", "Content-Length: 1", "Content-Length: 1"],
        ["Host: a", "Content-Length: 1, 1"],
        ["Host: a", "Content-Length: +1"],
        ["Host: a", "Transfer-Encoding: gzip, chunked"],
        ["Host: a", "X: y", " Host: b"],
        ["Host: a", "X: y\nZ: w"],
        ["Host: a", "X: y\rHost: b"],
        ["Host : a"],
        ["Host: é.example"],
    ],
    ids=repr,
)
def test_an_ambiguous_request_is_refused(lines):
    with pytest.raises(WireError):
        parse_request(head("POST / HTTP/1.1", *lines))


def test_an_endless_head_is_refused():
    with pytest.raises(WireError, match="too long"):
        head_of([b"GET / HTTP/1.1\r\n", *[b"A: b\r\n" * 1000] * 11])


@pytest.mark.parametrize(
    ("method", "lines", "body"),
    [
        (b"GET", ["HTTP/1.1 200 OK", "Content-Length: 7"], 7),
        (b"HEAD", ["HTTP/1.1 200 OK", "Content-Length: 7"], 0),
        (b"GET", ["HTTP/1.1 304", "Content-Length: 7"], 0),
        (b"GET", ["HTTP/1.1 200 OK", "Transfer-Encoding: gzip, Chunked"], Framing.CHUNKED),
        (b"GET", ["HTTP/1.0 200 OK"], Framing.UNTIL_CLOSE),
    ],
)
def test_response_framing(method, lines, body):
    assert parse_response(head(*lines), method).body == body


def test_an_upgrade_to_http2_is_dropped_and_a_websocket_kept():
    plain = ["GET / HTTP/1.1", "Host: a"]
    assert without_tunnels(parse_request(head(*plain, "UPGRADE: H2C"))).raw == head(*plain)
    websocket = head(*plain, "Upgrade: websocket")
    assert without_tunnels(parse_request(websocket)).raw == websocket
