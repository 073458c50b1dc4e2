"""HTTP, plain and inside TLS, arrives as it was sent and ends as it was ended."""

import hashlib
import random
import select
from contextlib import suppress

import pytest

from netjail.net.time_limits import HANDSHAKE_SECONDS

pytest_plugins = ["tests.integration.both_ends"]

MIB = 1 << 20
CHUNKED = "Transfer-Encoding: chunked"


def head(*lines):
    return "\r\n".join([*lines, "", ""]).encode()


def request(method, *headers, version="1.1"):
    return head(f"{method} /page?q=1 HTTP/{version}", "Host: spare.example.com", *headers)


def response(*headers, status="200 OK", version="1.1"):
    return head(f"HTTP/{version} {status}", *headers)


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


GET = request("GET")
OK = response("Content-Length: 2") + b"ok"
LAST_CHUNK = chunk(b"")
TOO_LARGE = response("Content-Length: 2", "Connection: close", status="413 Too Large") + b"no"
UPGRADE = ("Connection: Upgrade", "Upgrade: websocket")
SWITCHING = response(*UPGRADE, status="101 Switching Protocols")


def expect_another_exchange(client, server):
    client.tell(server, GET)
    server.tell(client, OK)


def test_headers_keep_their_case_order_and_spacing(begin):
    odd = ("x-lower:tight", "X-UPPER:   wide ", "Cookie: a=1", "Cookie: b=2", "Empty:")
    client, server = begin(request("PROPFIND", *odd, "Authorization: Bearer " + "t" * 8000))
    server.tell(client, response(*odd, "content-length: 0", status="207 Multi-Status"))
    expect_another_exchange(client, server)


def test_an_upgraded_connection_carries_any_bytes_both_ways(begin):
    client, server = begin(request("GET", *UPGRADE))
    server.tell(client, SWITCHING + b"\x81\x05first")
    client.tell(server, bytes(range(256)))
    server.tell(client, bytes(range(256)))
    client.half_close()
    server.expect_end()


def test_a_body_can_wait_for_100_continue(begin):
    client, server = begin(request("PUT", "Expect: 100-continue", "Content-Length: 4"))
    server.tell(client, response(status="100 Continue"))
    client.tell(server, b"body")
    server.tell(client, OK)
    expect_another_exchange(client, server)


def test_an_expectation_can_be_declined(begin):
    client, server = begin(request("PUT", "Expect: 100-continue", "Content-Length: 4"))
    server.tell(client, TOO_LARGE)
    server.socket.close()
    client.expect_end()


def test_early_hints_come_before_the_response(begin):
    client, server = begin(GET)
    server.tell(client, response("Link: </a.css>; rel=preload", status="103 Early Hints"))
    server.tell(client, OK)
    expect_another_exchange(client, server)


def test_chunks_stream_both_ways_at_once_and_keep_their_trailers(begin):
    client, server = begin(request("POST", CHUNKED, "Trailer: Checksum"))
    server.tell(client, response(CHUNKED, "Trailer: Checksum"))
    for piece in (
        chunk(b"one"),
        b"00A;note=1\r\n0123456789\r\n",
        chunk(GET),
        head("0", "Checksum: 1"),
    ):
        client.tell(server, piece)
        server.tell(client, piece)
    expect_another_exchange(client, server)


def test_bodies_of_known_length_stream_too(begin):
    client, server = begin(request("POST", "Content-Length: 6") + b"one")
    client.tell(server, b"two")
    server.tell(client, response("Content-Length: 6") + b"one")
    server.tell(client, b"two")
    expect_another_exchange(client, server)


def test_pipelined_requests_are_all_answered(begin):
    with_length = request("POST", "Content-Length: 4") + b"body"
    with_chunks = request("POST", CHUNKED) + chunk(b"body") + LAST_CHUNK
    client, server = begin(GET)
    client.send(with_length + with_chunks + GET)
    for next_request in with_length, with_chunks, GET:
        server.send(OK)
        server.expect(next_request)
    server.send(OK)
    client.expect(OK * 4)


@pytest.mark.parametrize(
    ("method", "answer"),
    [
        pytest.param("HEAD", response("Content-Length: 99"), id="head"),
        pytest.param("HEAD", response(CHUNKED), id="head-chunked"),
        pytest.param("DELETE", response(status="204 No Content"), id="204"),
        pytest.param("GET", response("Content-Length: 99", status="304 Not Modified"), id="304"),
    ],
)
def test_a_response_with_no_body_leaves_the_connection_usable(begin, method, answer):
    client, server = begin(request(method))
    server.tell(client, answer)
    # An upgrade is where a relay that had lost its place among the responses would go wrong.
    client.tell(server, request("GET", *UPGRADE))
    server.tell(client, SWITCHING)
    client.tell(server, b"\x00 not HTTP")


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        pytest.param(request("GET", version="1.0"), response(version="1.0"), id="http-1.0"),
        pytest.param(GET, response(), id="close-delimited"),
        pytest.param(
            request("GET", "Connection: close"),
            response("Connection: close", f"Content-Length: {4 * MIB}"),
            id="connection-close",
        ),
    ],
)
def test_a_response_followed_by_a_close_arrives_whole(begin, background, question, answer):
    client, server = begin(question)
    body = random.Random(0).randbytes(4 * MIB)

    def answer_and_close():
        server.send(answer + body)
        server.socket.close()

    background(answer_and_close)
    client.expect(answer + body)
    client.expect_end()


def test_http_1_0_can_keep_alive(begin):
    question = request("GET", "Connection: keep-alive", version="1.0")
    client, server = begin(question)
    server.tell(client, response("Connection: keep-alive", "Content-Length: 0", version="1.0"))
    client.tell(server, question)


@pytest.mark.parametrize("confinement", ["jailed"])
def test_silent_streams_and_idle_connections_stay_open(begin):
    listener, stream = begin(request("GET", "Accept: text/event-stream"))
    stream.tell(listener, response("Content-Type: text/event-stream", CHUNKED))
    waiting_client, slow_server = begin(GET)
    idle_client, idle_server = begin(GET)
    idle_server.tell(idle_client, OK)

    listener.expect_silence(HANDSHAKE_SECONDS + 2)

    stream.tell(listener, chunk(b"data: still here\n\n"))
    slow_server.tell(waiting_client, OK)
    expect_another_exchange(idle_client, idle_server)


def test_a_client_that_half_closes_still_gets_its_answer(begin):
    client, server = begin(GET)
    client.half_close()
    server.expect_end()
    server.tell(client, OK)
    server.socket.close()
    client.expect_end()


def test_a_server_that_half_closes_still_gets_the_upload(begin):
    client, server = begin(request("PUT", "Content-Length: 4"))
    server.tell(client, OK)
    server.half_close()
    client.expect_end()
    client.tell(server, b"body")


def test_an_upload_is_answered_before_it_ends(begin):
    client, server = begin(request("PUT", f"Content-Length: {1024 * MIB}") + b"start")
    server.tell(client, TOO_LARGE)


def test_an_early_answer_survives_the_server_hanging_up_on_the_upload(begin, background):
    client, server = begin(request("PUT", f"Content-Length: {1024 * MIB}"))

    def upload():
        with suppress(OSError):
            for _ in range(1024):
                client.send(bytes(MIB))

    uploading = background(upload)
    server.read(MIB)
    server.send(TOO_LARGE)
    server.reset()
    uploading.result()
    client.expect(TOO_LARGE)


@pytest.mark.parametrize(
    "sent",
    [b"", response() + b"half of it", response("Content-Length: 99") + b"half of it"],
    ids=["before-the-answer", "close-delimited", "known-length"],
)
def test_a_reset_from_the_server_stays_a_reset(begin, sent):
    client, server = begin(GET)
    server.send(sent)
    server.reset()
    client.expect(sent)
    client.expect_reset()


def test_a_reset_from_the_client_stays_a_reset(begin):
    client, server = begin(request("PUT", "Content-Length: 99") + b"half of it")
    client.reset()
    server.expect_reset()


@pytest.mark.parametrize("framing", ["length", "chunked"])
def test_large_bodies_reach_a_slow_reader_intact(begin, background, framing):
    blocks, block_size = 64, MIB + 1
    if framing == "chunked":
        header, frame, ending = CHUNKED, chunk, LAST_CHUNK
    else:
        header, frame, ending = f"Content-Length: {blocks * block_size}", bytes, b""
    generator = random.Random(0)
    body = [*(frame(generator.randbytes(block_size)) for _ in range(blocks)), ending]

    def transfer(sender, reader):
        sending = background(lambda: [sender.send(block) for block in body])
        # Read nothing until every buffer on the way is full and the sender is held back.
        while select.select([], [sender.socket], [], 0.2)[1]:
            assert not sending.done(), "the whole body was buffered"
        received = hashlib.sha256()
        for block in body:
            received.update(reader.read(len(block)))
        sending.result()
        assert received.digest() == hashlib.sha256(b"".join(body)).digest()

    client, server = begin(request("PUT", header))
    transfer(client, server)
    server.tell(client, response(header))
    transfer(server, client)
    expect_another_exchange(client, server)
