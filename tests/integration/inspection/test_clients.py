"""Real clients work through an inspected host with no flags."""

import hashlib
import os
import socket
import struct
from contextlib import suppress

import pytest
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from hyperframe.frame import GoAwayFrame

from tests.integration.commands import curl
from tests.integration.mirror import CONTENT, PACKAGE, Mirror
from tests.integration.programs.service import SAMPLES
from tests.lab import GREETING, PYTHON, SPARE, TIME_SCALE, require, wait_until

NAME = "spare.example.com"
INSPECTED = 'allow: [{host: "*.example.com", inspect: true}]'
URL = "https://nginx.example.com/"
STRICT = """
import ssl, sys, urllib.request
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN  # as in 3.13
print(urllib.request.urlopen(sys.argv[1], context=context).read().decode(), end="")
"""
CLIENTS = {
    "curl": lambda: curl("--http1.1", URL),
    "curl-h2": lambda: curl("--http2", URL),
    "strict": lambda: [PYTHON, "-c", STRICT, URL],
    "requests": lambda: [
        PYTHON,
        "-c",
        f"import requests; print(requests.get('{URL}').text, end='')",
    ],
    "httpx-h2": lambda: [
        PYTHON,
        "-c",
        f"import httpx; print(httpx.Client(http2=True).get('{URL}').text, end='')",
    ],
    "node": lambda: [
        require("node"),
        "-e",
        f"fetch('{URL}').then(r => r.text()).then(t => process.stdout.write(t))",
    ],
    "java-h2": lambda: [require("java"), SAMPLES / "Fetch.java", URL, "own-store"],
}


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_trusts_the_jails_authority(jail, nginx, client):
    done = jail.run(CLIENTS[client](), policy=INSPECTED)
    assert (done.stdout, done.blocked) == (GREETING, []), done.stderr
    assert done.select(event="response", method="GET", path="/", status=200)
    assert nginx.requests[0].startswith("HTTP/2.0" if client.endswith("-h2") else "HTTP/1.1")


def test_git_and_pip_with_a_server_that_speaks_only_http1(lab, jail):
    mirror = Mirror(lab)
    mirror.serve(SPARE.v4, 443, lab.ca.server_context(NAME))
    mirror.add_repository()
    mirror.add_wheel()
    script = f"""set -e; export PIP_CONFIG_FILE=/dev/null PIP_DISABLE_PIP_VERSION_CHECK=1
        {PYTHON} -m pip install -qt site --index-url https://{NAME}/simple/ {PACKAGE}
        git clone -q https://{NAME}/sample.git; cat sample/file
        ! git -C sample push -q origin main:new"""
    policy = f"""allow:
        - {{host: {NAME}, methods: [GET]}}
        - https://{NAME}/sample.git/git-upload-pack"""
    done = jail.run(script, policy=policy)
    assert (done.returncode, done.stdout) == (0, CONTENT), done.stderr
    assert done.refusals(method="POST", path="/sample.git/git-receive-pack", reason="not-allowed")
    assert not (mirror.runner.work / "sample.git/refs/heads/new").exists()


def test_other_hosts_keep_their_own_certificate_and_the_authority_is_constrained(jail):
    policy = "allow: [www.example.com, {host: api.example.com, inspect: true}]"
    script = """for host in www api; do curl -sv https://$host.example.com 2>&1 | grep issuer:; done
        openssl crl2pkcs7 -nocrl -certfile $SSL_CERT_FILE | openssl pkcs7 -print_certs -text |
        grep -A2 'Name Constraints'"""
    done = jail.run(script, policy=policy)
    www, api, *constraints = map(str.strip, done.stdout.splitlines())
    assert www.endswith("netjail lab CA")
    assert api.endswith(f"netjail {done.events[0].jail}")
    assert constraints == ["X509v3 Name Constraints: critical", "Permitted:", "DNS:api.example.com"]


def test_a_policy_that_does_not_ask_imports_nothing_for_it(jail):
    done = jail.run("true", allow=[NAME], env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "netjail.host.supervisor" in imported
    assert not imported & {"netjail.relay.inspect", "cryptography", "h2"}


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_large_bodies_arrive_whole_side_by_side(jail, nginx, version):
    body = os.urandom(12 * 2**20)
    (nginx.files / "large").write_bytes(body)
    script = f"curl -sSZ {version} '{URL}large?[1-3]' -o '#1' && sha256sum 1 2 3"
    done = jail.run(script, policy=INSPECTED)
    assert done.stdout.split()[::2] == [hashlib.sha256(body).hexdigest()] * 3, done.stderr


def test_a_chunked_upload_after_100_continue(jail, direct, work):
    direct.write("body", os.urandom(3 * 2**20))
    done = jail.run("curl -sS -T - -o back https://api.example.com/echo < body", policy=INSPECTED)
    assert (work / "back").read_bytes() == (work / "body").read_bytes(), done.stderr


@pytest.mark.parametrize(
    "secrets", ["", f"\nsecrets: {{KEY: {{hosts: [{NAME}]}}}}"], ids=["plain", "scrubbed"]
)
def test_grpc_and_websockets(lab, world, jail, secrets):
    identity = lab.ca.issue(NAME)
    world.dns.set(NAME, SPARE.v4)
    grpc, websocket = [PYTHON, SAMPLES / "grpc_echo.py"], [PYTHON, SAMPLES / "websocket_echo.py"]
    world.start(
        [*grpc, "serve", f"{SPARE.v4}:443", *identity], (SPARE.v4, 443), env={"ANY_CLIENT": "1"}
    )
    world.start([*websocket, "serve", SPARE.v4, "8443", *identity], (SPARE.v4, 8443))
    # The replies end in E and S, which must not be held back as the start of a secret.
    policy = f"allow: [{{host: {NAME}, ports: [443, 8443], inspect: true}}]{secrets}"
    done = jail.run(
        [*grpc, "call", f"{NAME}:443", *identity], policy=policy, env={"KEY": "E-123456789"}
    )
    assert done.stdout.split() == ["ONE", "TWO", "THREE", "OK"], done.stderr
    assert done.select(event="response", path="/Echo/Shout", status=200)
    done = jail.run(
        [*websocket, "call", f"wss://{NAME}:8443"], policy=policy, env={"KEY": "S-123456789"}
    )
    assert done.stdout.splitlines() == ["IN FRAGMENTS", "True", "1000"], done.stderr
    assert done.select(event="response", status=101)


READ_TO_THE_END = """
import socket, ssl, sys
context = ssl.create_default_context()
context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
raw = socket.create_connection((sys.argv[1], 443))
tls = context.wrap_socket(raw, server_hostname=sys.argv[1], suppress_ragged_eofs=False)
tls.sendall(f"GET / HTTP/1.1\\r\\nHost: {sys.argv[1]}\\r\\n\\r\\n".encode())
while data := tls.recv(65536):
    print(data.decode(), end="")
"""


@pytest.mark.parametrize("is_cut", [False, True], ids=["ended", "cut"])
def test_an_answer_that_was_cut_does_not_look_whole(lab, jail, world, is_cut):
    def answer(connection):
        connection.recv(65536)
        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\nsome")
        if is_cut:
            connection.shutdown(socket.SHUT_WR)  # with no close_notify
        else:
            connection.unwrap()

    for address in SPARE:
        world.serve(address, 443, answer, lab.ca.server_context(NAME))
    done = jail.run([PYTHON, "-c", READ_TO_THE_END, NAME], policy=INSPECTED)
    assert done.stdout.endswith("some"), done.stderr
    assert ("EOF" in done.stderr, done.returncode) == (is_cut, is_cut)


SLOW_READER = """
import sys, time
from h2 import events
sys.path.insert(0, sys.argv[2])
from h2_client import connect
tls, h2 = connect(sys.argv[1])
request = {":method": "GET", ":scheme": "https", ":authority": sys.argv[1], ":path": "/"}
h2.send_headers(1, request.items(), end_stream=True)
tls.sendall(h2.data_to_send())
time.sleep(0.5)
size = 0
while data := tls.recv(65536):
    for event in h2.receive_data(data):
        if isinstance(event, events.DataReceived):
            size += len(event.data)
            h2.acknowledge_received_data(len(event.data), 1)
        elif isinstance(event, events.StreamEnded):
            sys.exit(print(size))
    tls.sendall(h2.data_to_send())
"""


def answer_and_reset(connection):
    h2 = H2Connection(H2Configuration(client_side=False))
    h2.initiate_connection()
    while data := connection.recv(65536):
        for event in h2.receive_data(data):
            if isinstance(event, events.RequestReceived):
                h2.send_headers(1, [(":status", "200")])
                for left in reversed(range(20)):
                    h2.send_data(1, bytes(10_000), end_stream=not left)
                h2.ping(b"received")
            elif isinstance(event, events.PingAckReceived):
                linger = struct.pack("ii", 1, 0)
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
                connection.close()
                return
        connection.sendall(h2.data_to_send())


@pytest.fixture
def talk_http2(lab, jail, world):
    def talk(server, client):
        context = lab.ca.server_context(NAME)
        context.set_alpn_protocols(["h2"])
        for address in SPARE:
            world.serve(address, 443, server, context)
        return jail.run([PYTHON, "-c", client, NAME, os.path.dirname(__file__)], policy=INSPECTED)

    return talk


def test_a_whole_answer_outlives_the_servers_reset(talk_http2):
    done = talk_http2(server=answer_and_reset, client=SLOW_READER)
    assert done.stdout == "200000\n", done.stderr[-200:]


LATE_REQUEST = """
import sys
sys.path.insert(0, sys.argv[2])
from h2_client import connect
from hyperframe.frame import Frame, GoAwayFrame
tls, h2 = connect(sys.argv[1])
request = {":method": "GET", ":scheme": "https", ":authority": sys.argv[1], ":path": "/"}
h2.send_headers(1, request.items())
tls.sendall(h2.data_to_send())
h2.send_headers(3, request.items(), end_stream=True)
h2.end_stream(1)
incoming = tls.makefile("rb")
while head := incoming.read(9):
    frame, size = Frame.parse_frame_header(memoryview(head))
    frame.parse_body(memoryview(incoming.read(size)))
    if isinstance(frame, GoAwayFrame):
        print(frame.last_stream_id)
        if late := h2.data_to_send():
            tls.sendall(late)
"""


def say_goodbye_twice(connection):
    h2 = H2Connection(H2Configuration(client_side=False))
    h2.initiate_connection()
    while data := connection.recv(65536):
        for event in h2.receive_data(data):
            connection.sendall(h2.data_to_send())
            if isinstance(event, events.RequestReceived):
                connection.sendall(GoAwayFrame(last_stream_id=2**31 - 1).serialize())
            elif isinstance(event, events.StreamEnded):
                connection.sendall(GoAwayFrame(last_stream_id=1).serialize())
                return


def test_a_second_goaway_never_names_a_later_stream(talk_http2):
    done = talk_http2(server=say_goodbye_twice, client=LATE_REQUEST)
    assert set(done.stdout.split()) == {"1"}, done.stderr


def test_the_server_hears_at_once_of_a_client_that_gives_up(lab, jail, world):
    ends = []

    def never_answer(connection):
        connection.recv(65536)
        with suppress(OSError):
            connection.recv(1)
        ends.append(None)

    for address in SPARE:
        world.serve(address, 443, never_answer, lab.ca.server_context(NAME))
    running = jail.popen(f"curl -s -m {2 * TIME_SCALE} https://{NAME}/; cat", policy=INSPECTED)
    wait_until(lambda: ends, "the server to see the end", timeout=10)
    assert running.finish().select(method="GET")
