"""A handler that waits and reads bodies works alike over each protocol."""

import hashlib
import json
import random
import socket
import time
from contextlib import suppress

import pytest
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection

from tests.integration.inspection import with_handler
from tests.integration.inspection.with_handler import FORBIDDEN, LIMIT
from tests.integration.model.modes import NAME
from tests.lab import PYTHON, SPARE
from tests.lab.web import Site

POLICY = f"allow: [{{host: {NAME}, methods: [GET, POST]}}]"
CLIENTS = {
    "plain": f"--http1.1 http://{NAME}",
    "http1": f"--http1.1 https://{NAME}",
    "http1-chunked": f"--http1.1 -H 'Transfer-Encoding: chunked' https://{NAME}",
    "http2": f"--http2 https://{NAME}",
    "http2-expect": f"--http2 -H 'Expect: 100-continue' https://{NAME}",
    "http2-no-length": f"--http2 -H 'Content-Length:' https://{NAME}",
}
# If no 100 came, curl would wait for longer than the test may take.
CURL = "curl -s --expect100-timeout 999 -w ' %{http_code}\\n' --data-binary"


def digest(body):
    return hashlib.sha256(body).hexdigest()


@pytest.fixture
def bodies(lab, world):
    """The digest of each body that the server got, and None for a head without its body."""
    got = []

    class Digests(Site):
        def _answer(self):
            got.append(None)
            got[-1] = digest(self._read_body())
            self._send(200, b"served")

    def serve_http2(connection):
        h2, streams = H2Connection(H2Configuration(client_side=False)), {}
        h2.initiate_connection()
        while data := connection.recv(65536):
            for event in h2.receive_data(data):
                if isinstance(event, events.RequestReceived):
                    streams[event.stream_id] = len(got), bytearray()
                    got.append(None)
                elif isinstance(event, events.DataReceived):
                    streams[event.stream_id][1].extend(event.data)
                    h2.acknowledge_received_data(len(event.data), event.stream_id)
                elif isinstance(event, events.StreamEnded):
                    place, body = streams[event.stream_id]
                    got[place] = digest(body)
                    h2.send_headers(event.stream_id, [(":status", "200")])
                    h2.send_data(event.stream_id, b"served", end_stream=True)
            connection.sendall(h2.data_to_send())

    def serve(connection):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        with suppress(OSError):
            if getattr(connection, "selected_alpn_protocol", str)() == "h2":
                serve_http2(connection)
            else:
                Digests(world.seen, connection)

    context = lab.ca.server_context(NAME)
    context.set_alpn_protocols(["h2", "http/1.1"])
    world.dns.set(NAME, SPARE.v4)
    world.serve(SPARE.v4, 443, serve, context)
    world.serve(SPARE.v4, 80, serve)
    return got


@pytest.fixture
def run(jail):
    return lambda script: jail.run(script, policy=POLICY, netjail=[PYTHON, with_handler.__file__])


@pytest.mark.parametrize("client", CLIENTS.values(), ids=CLIENTS)
def test_the_server_gets_what_was_judged_and_nothing_of_what_was_refused(run, work, bodies, client):
    large = random.Random(1).randbytes(LIMIT)
    sent = {"small": b"hello", "bad": large[100:] + FORBIDDEN, "large": large, "huge": large + b"."}
    for name, body in sent.items():
        (work / name).write_bytes(body)
    done = run(f"for name in {' '.join(sent)}; do {CURL} @$name {client}/$name; done")
    assert bodies == [digest(sent["small"]), digest(large)]
    assert [x[-3:] for x in done.stdout.splitlines() if x[-3:].isdigit()] == ["200", "403"] * 2
    refused = [(x.path, x.reason) for x in done.blocked]
    assert refused == [("/bad", "not-allowed"), ("/huge", "limit")]
    assert [x.path for x in done.allowed if x.get("path")] == ["/small", "/large"]


def test_the_rules_come_first(run, bodies):
    done = run(f"{CURL} '{FORBIDDEN.decode()}' -X PUT {CLIENTS['http2']}/")
    (refusal,) = done.blocked
    assert (refusal.method, "jewels" in json.dumps(refusal), bodies) == ("PUT", False, [])


def test_a_rule_that_comes_while_a_handler_waits_holds(jail, bodies):
    client = f"""
import socket
connection = socket.create_connection(("{NAME}", 80))
head = "POST /late HTTP/1.1", "Host: {NAME}", "Content-Length: 1", "Expect: 100-continue", "", ""
connection.sendall("\\r\\n".join(head).encode())
input(connection.recv(999).decode().split()[1] + "\\n")
connection.sendall(b"x")
print(connection.recv(999).decode().split()[1])
"""
    options = {"options": ["--name", "a"], "netjail": [PYTHON, with_handler.__file__]}
    running = jail.popen([PYTHON, "-c", client], policy=POLICY, **options)
    assert running.process.stdout.readline() == "100\n"
    assert jail.netjail("deny", "a", f"http://{NAME}/late").returncode == 0
    assert (running.finish("\n").stdout, bodies) == ("403\n", [])


def test_a_stream_that_waits_holds_up_no_other(run, work, bodies):
    (work / "body").write_bytes(bytes(500_000))
    others = f"https://{NAME}/1 https://{NAME}/2"
    done = run(
        f"""{CURL} @body --parallel {CLIENTS["http2"]}/never {others} --no-buffer >out &
        until [ "$(grep -o served out | wc -l)" = 2 ]; do sleep 0.05; done; kill $!"""
    )
    assert bodies == [digest(bytes(500_000))] * 2
    assert len({x.flow for x in done.allowed if x.get("path")}) == 1  # on one connection
    assert (done.blocked, "internal error" in done.stderr) == ([], False)


@pytest.mark.parametrize("client", ["plain", "http1", "http2"])
def test_a_handler_that_fails_refuses_its_request(run, bodies, client):
    done = run(f"{CURL} x {CLIENTS[client]}/fails")
    assert (done.stdout[-4:], bodies) == ("403\n", [])
    assert [(x.path, x.reason) for x in done.blocked] == [("/fails", "uninspectable")]


def test_a_request_waits_no_longer_than_its_server(run, world):
    world.dns.set(NAME, SPARE.v4)
    world.serve(SPARE.v4, 80, lambda connection: time.sleep(0.5))
    done = run(f"""{CURL} x {CLIENTS["plain"]}/never
        until grep -q '"close"' log-*.jsonl; do sleep 0.05; done""")
    assert [x.sent for x in done.select(event="close")] == [0]


def test_nothing_that_the_handler_could_not_see_follows_a_body(run, world):
    got = bytearray()

    def serve(connection):
        while not (b"hello" in got and got.endswith(b"\r\n\r\n")):
            got.extend(connection.recv(65536) or b"hello\r\n\r\n")
        connection.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")

    world.dns.set(NAME, SPARE.v4)
    world.serve(SPARE.v4, 80, serve)
    head = f"POST / HTTP/1.1\r\nHost: {NAME}\r\nTransfer-Encoding: chunked\r\n\r\n".encode()
    sent = head + b"5;unseen\r\nhello\r\n0;unseen\r\nX: unseen\r\n\r\n"
    connect = f"import socket; s = socket.create_connection(('{NAME}', 80), 60)"
    run([PYTHON, "-c", f"{connect}; s.sendall({sent!r}); s.recv(99)"])
    assert got == head + b"5\r\nhello\r\n0\r\n\r\n"
