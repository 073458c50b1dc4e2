"""A server whose answers are out of order: no secret comes in, and plain HTTP goes on working."""

import gzip
from contextlib import suppress

import pytest

from tests.integration.commands import get
from tests.integration.inspection.test_secrets import ENVIRONMENT, KEY, NAME, POLICY
from tests.lab import PYTHON, SPARE, TIME_SCALE

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
LONG_HEAD = OK.replace(b"\r\n", b"\r\nLong: %b\r\n" % (b"x" * 70_000), 1)
UNREADABLE = {
    "long head": LONG_HEAD,
    "junk after it": OK + b"junk",
    "a second answer": OK + OK,
    "broken chunk": CHUNKED + b"2\r\nok!\r\n0\r\n\r\n",
    "unasked upgrade": b"HTTP/1.1 101 Switching Protocols\r\n\r\n",
    "not HTTP": b"ICY 200 OK\r\n\r\n",
}
# Pipelines its requests, and prints all that comes back.
CLIENT = f"""
import os, socket, ssl, sys
from contextlib import suppress
port, count = map(int, sys.argv[1:])
server = socket.create_connection(("{NAME}", port), {20 * TIME_SCALE})
if port == 443:
    server = ssl.create_default_context().wrap_socket(server, server_hostname="{NAME}")
server.sendall({get(NAME, "/", "X-Api-Key: %b")!r} % os.environb[b"KEY"] * count)
with suppress(ConnectionError):
    while data := server.recv(65536):
        sys.stdout.buffer.write(data)
"""


def in_chunks(key, head=CHUNKED):
    return head + b"".join(b"1\r\n%c\r\n" % byte for byte in key) + b"0\r\n\r\n"


def compressed(key, field=b"Content-Encoding: gzip"):
    body = gzip.compress(key, compresslevel=9)
    return b"HTTP/1.1 200 OK\r\n%b\r\nContent-Length: %d\r\n\r\n%b" % (field, len(body), body)


def holds_key(received):
    key = KEY.encode()
    return key in received.replace(b"\r\n1\r\n", b"") or compressed(key)[-30:] in received


@pytest.fixture
def converse(lab, world, jail):
    """Each of `answers` is given a request's key. The result also says which keys arrived."""

    def converse(*answers, port=443, policy=POLICY):
        keys = []

        def serve(connection):
            requests = connection.makefile("rb")
            for answer in answers:
                head = b"".join(iter(lambda: requests.readline().strip(), b""))
                if not head:
                    return
                keys.append(head.partition(b"X-Api-Key: ")[2][: len(KEY)])
                connection.sendall(answer(keys[-1]))
                connection.settimeout(2 * TIME_SCALE if port == 443 else None)

        def serve_until_idle(connection):
            with suppress(TimeoutError):
                serve(connection)

        world.dns.set(NAME, SPARE.v4)
        tls = lab.ca.server_context(NAME) if port == 443 else None
        world.serve(SPARE.v4, port, serve_until_idle, tls)
        command = [PYTHON, "-c", CLIENT, str(port), str(len(answers))]
        done = jail.run(command, policy=policy, env=ENVIRONMENT, text=False)
        assert done.returncode == 0, done.stderr
        done.keys = keys
        return done

    return converse


def test_a_spare_line_end_is_passed_over(converse):
    done = converse(lambda _: OK + b"\r\n", in_chunks)
    assert done.keys == [KEY.encode()] * 2
    assert b"netjail_" in done.stdout.replace(b"\r\n1\r\n", b"")
    assert not holds_key(done.stdout)
    assert done.blocked == []


def test_compression_after_a_spare_line_end_is_still_refused(converse):
    done = converse(lambda _: OK + b"\r\n", compressed)
    assert not holds_key(done.stdout)
    assert done.refusals(reason="uninspectable")


@pytest.mark.parametrize("first", UNREADABLE.values(), ids=UNREADABLE)
def test_no_request_follows_an_answer_that_cannot_be_read(converse, first):
    done = converse(lambda _: first, in_chunks)
    assert not holds_key(done.stdout)
    assert len(done.keys) == 1
    assert done.refusals(reason="uninspectable")


def test_nor_one_that_should_have_ended_with_the_connection(converse):
    done = converse(lambda _: b"HTTP/1.1 200 OK\r\n\r\nok", in_chunks)
    assert done.stdout.endswith(b"\r\n\r\nok")
    assert len(done.keys) == 1


@pytest.mark.parametrize(
    ("answer", "field"),
    [
        (compressed, b"Content-Encoding : gzip"),
        (compressed, b"Content-Encoding:\r\n gzip"),
        (in_chunks, b"HTTP/1.1 200 OK\r\nTransfer-Encoding : chunked\r\n\r\n"),
        (in_chunks, CHUNKED[:-2] + b"Transfer-Encoding: identity\r\n\r\n"),
    ],
    ids=["spaced", "folded", "spaced chunks", "two codings"],
)
def test_a_coding_that_only_the_client_would_see_is_refused(converse, answer, field):
    done = converse(lambda key: answer(key, field))
    assert not holds_key(done.stdout)
    assert done.refusals(reason="uninspectable")


def test_a_notice_that_an_idle_connection_is_closing_is_no_refusal(converse):
    done = converse(lambda _: OK + b"HTTP/1.1 408 Request Timeout\r\n\r\n")
    assert (done.stdout, done.blocked) == (OK, [])


@pytest.mark.parametrize(
    "rule", [NAME, f"{{host: {NAME}, methods: [GET]}}"], ids=["plain", "rules"]
)
@pytest.mark.parametrize("first", [OK + b"\r\n", LONG_HEAD], ids=["line end", "long head"])
def test_with_no_secret_at_stake_every_request_is_answered(converse, first, rule):
    done = converse(lambda _: first, *[lambda _: OK] * 200, port=80, policy=f"allow: [{rule}]")
    assert done.stdout == first.removesuffix(b"\r\n") + OK * 200
