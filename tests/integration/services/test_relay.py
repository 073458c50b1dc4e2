"""Each part of the interface of a service works alike over each protocol."""

import gzip
import json
import random
import threading
import zlib

import pytest
from websockets.sync.server import serve as serve_websockets

from netjail.services.codings import zstd
from tests.integration.services import with_probe
from tests.integration.services.mock_api import CLIENTS, NAME, PROTOCOLS, MockApi
from tests.integration.services.with_probe import LIMIT
from tests.lab import PYTHON, SPARE

CURL = "curl -sS -m 60 -w ' %{http_code}\\n'"
POST = f"{CURL} -H 'Content-Type: application/json' --data-binary"
RULE = f"{{host: {NAME}, service: probe, words: [good]}}"
WITH_SECRET = {
    "policy": f"allow: [{RULE}]\nsecrets: {{KEY: {{hosts: [{NAME}]}}}}",
    "env": {"KEY": "the-real-key"},
}
each_client = pytest.mark.parametrize("client", CLIENTS.values(), ids=CLIENTS)
each_protocol = pytest.mark.parametrize("client", PROTOCOLS.values(), ids=PROTOCOLS)


def statuses(done):
    return [int(line[-3:]) for line in done.stdout.splitlines() if line[-3:].isdigit()]


def said(word, size=0):
    return json.dumps({"filler": "x" * size, "word": word}, indent=1).encode()


@each_client
def test_the_server_gets_the_bytes_that_were_judged_and_no_others(probed, api, work, client):
    good = said("good", 2_000_000)
    twice = b'{"word": "bad", "word": "good"}'
    for name, body in {"good": good, "bad": said("bad", 2_000_000), "twice": twice}.items():
        (work / name).write_bytes(body)
    done = probed(f"for name in bad good twice; do {POST} @$name {client}/whole; done")
    assert (statuses(done), [call.body for call in api.calls]) == ([418, 200, 418], [good])
    message = json.loads(done.stdout.splitlines()[0][:-4])["probe"]
    assert message.endswith(f"add: {{host: {NAME}, service: probe, words: [bad]}}")
    assert [(x.reason, x.get("action")) for x in done.blocked] == [
        ("service", "say bad"),
        ("malformed", None),
    ]
    assert [x.service for x in done.allowed if x.get("action") == "say good"] == ["probe"]


def test_a_compressed_body_is_judged_and_goes_out_compressed(probed, api, work):
    codings = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstd.compress, "br": bytes}
    script = ""
    for coding, compress in codings.items():
        for word in "good", "bad":
            (work / f"{word}.{coding}").write_bytes(compress(said(word, 500_000)))
            script += (
                f"{POST} @{word}.{coding} -H 'Content-Encoding: {coding}' https://{NAME}/whole\n"
            )
    assert statuses(probed(script)) == [200, 418] * 3 + [418, 418]
    sent = [(work / f"good.{coding}").read_bytes() for coding in ("gzip", "deflate", "zstd")]
    assert [call.body for call in api.calls] == sent


@each_protocol
def test_a_declared_size_past_the_limit_is_refused_at_once(probed, api, client):
    done = probed(
        f"{POST} x -H 'Content-Length: {LIMIT + 1}' {client}/whole --max-time 10"
        if "http2" not in client
        else f"truncate -s {LIMIT + 1} big; {POST} @big --limit-rate 1M {client}/whole"
    )
    assert (statuses(done), [x.reason for x in done.blocked], api.calls) == ([418], ["limit"], [])


@each_client
def test_a_body_streams_once_its_start_is_judged(probed, api, work, client):
    rest = random.Random(1).randbytes(5_000_000)
    for word in "good", "evil":
        (work / word).write_bytes(word.encode() + rest)
    done = probed(f"for name in evil good; do {POST} @$name {client}/start; done")
    assert (statuses(done), [call.body for call in api.calls]) == ([418, 200], [b"good" + rest])


def test_a_client_that_sends_all_before_it_listens_hears_the_refusal(probed, api):
    client = f"""
import http.client, time
def body():
    yield b"evil"
    for _ in range(20):
        time.sleep(0.1)
        yield bytes(100_000)
connection = http.client.HTTPSConnection("{NAME}")
connection.request("POST", "/start", body())
print(connection.getresponse().status)
"""
    assert (probed([PYTHON, "-c", client]).stdout, api.calls) == ("418\n", [])


@each_protocol
def test_what_the_service_has_not_seen_is_refused(probed, api, client):
    ways = ["-d unread", "-H 'X-HTTP-Method-Override: PUT'", "-H 'X-Original-URL: /other'"]
    if "http2" not in client:
        ways.append("-H 'Upgrade: websocket' -H 'Connection: Upgrade'")
    script = "".join(f"{CURL} {way} {client}/open\n" for way in [*ways, ""])
    done = probed(f"{CURL} {client}/other\n{script}")
    assert done.refusals(reason="service") == len(ways) + 1
    assert [(call.target, call.body) for call in api.calls] == [("/open", b"")]


@each_protocol
@pytest.mark.parametrize("compress", [False, True], ids=["plain", "gzip"])
def test_a_response_is_rewritten_and_learnt_from(probed, api, work, client, compress):
    kept = {str(n): {"text": "é" * 500} for n in range(1000)}
    indexes = [{"word": "good", "versions": {**kept, **more}} for more in ({"bad": {}}, {})]
    bodies = [json.dumps(index).encode() for index in indexes]
    headers = {"etag": '"1"', **({"content-encoding": "gzip"} if compress else {})}
    replies = iter([*(map(gzip.compress, bodies) if compress else bodies), b"served"])
    api.answer = lambda call: (200, headers if call.target == "/index" else {}, next(replies))
    url = client.split()[1]
    done = probed(
        f"""{CURL} {client}/learnt
        {CURL} -D heads -H 'Range: bytes=0-9' -o 1 -o 2 {client}/index {url}/index {url}/learnt"""
    )
    assert statuses(done) == [418, 200, 200, 200]
    assert json.loads((work / "1").read_bytes()) == indexes[1]
    assert (work / "2").read_bytes() == bodies[1]
    assert "etag" not in (work / "heads").read_text().lower()
    assert (api.calls[0].headers["accept"], api.calls[0].headers.get("range")) == ("a/b", None)
    assert len({x.flow for x in done.allowed if x.get("path")}) == 1  # the connection lives on


@each_protocol
def test_the_head_of_any_response_can_be_learnt_from(probed, api, client):
    api.answer = lambda call: (302, {"word": "good"}, b"moved")
    done = probed(f"for path in learnt moved learnt; do {CURL} {client}/$path; done")
    assert statuses(done) == [418, 302, 302]


@each_protocol
def test_a_large_body_that_is_given_up_gives_its_turn_back(probed, api, work, client):
    (work / "body").write_bytes(said("good", 20_000_000))
    slowly = f"{POST} @body --limit-rate 1M -m 0.5 {client}/whole >/dev/null"
    done = probed(f"{slowly} & {slowly} & {slowly} & wait; {POST} @body -m 20 {client}/whole")
    assert (statuses(done), len(api.calls)) == ([200], 1)


def test_a_service_that_recurses_too_far_refuses(probed, api):
    done = probed(f"{CURL} https://{NAME}/deep")
    assert (statuses(done), [x.reason for x in done.blocked]) == ([418], ["malformed"])


def test_a_rule_that_comes_while_a_service_waits_holds(jail, api):
    client = f"""
import socket
connection = socket.create_connection(("{NAME}", 80))
head = "POST /start HTTP/1.1", "Host: {NAME}", "Content-Length: 4", "Expect: 100-continue", "", ""
connection.sendall("\\r\\n".join(head).encode())
input(connection.recv(999).decode().split()[1] + "\\n")
connection.sendall(b"good")
print(connection.recv(999).decode().split()[1])
"""
    options = {"options": ["--name", "a"], "netjail": [PYTHON, with_probe.__file__]}
    running = jail.popen([PYTHON, "-c", client], policy=f"allow: [{RULE}]", **options)
    assert running.process.stdout.readline() == "100\n"
    assert jail.netjail("deny", "a", f"http://{NAME}/start").returncode == 0
    assert (running.finish("\n").stdout, api.calls) == ("418\n", [])


@each_protocol
def test_a_response_that_cannot_be_read_does_not_pass(probed, api, client):
    api.answer = lambda call: (200, {}, b'{"versions": {"bad": {}}, "versions": {}}')
    done = probed(f"{CURL} {client}/index")
    assert (statuses(done), "versions" in done.stdout) == ([403], False)
    assert [x.reason for x in done.blocked] == ["uninspectable"]


@pytest.mark.parametrize("client", ["http1", "http2"])
def test_a_secret_that_rewriting_unescapes_is_masked(probed, api, client):
    api.answer = lambda call: (200, {}, rb'{"echo": "\u0074he-real-key", "versions": {"bad": {}}}')
    done = probed(f'{CURL} -H "Authorization: $KEY" {CLIENTS[client]}/index', **WITH_SECRET)
    assert (statuses(done), "he-real-key" in done.stdout) == ([200], False)


@each_protocol
@pytest.mark.parametrize("path", ["events", "open"])
def test_each_event_arrives_before_the_next_is_sent(probed, api, client, path):
    heard = threading.Event()

    def events():
        yield b"data: first\r\n\r\n"
        yield b"id: 2\ndata: b" if heard.wait(20) else b"data: late"
        yield b"ad\n\n"

    def answer(call):
        if call.target == "/open?heard":
            heard.set()
            return 200, {}, b""
        return 200, {"content-type": "text/event-stream"}, events()

    api.answer = answer
    script = f"curl -sN {client}/{path} | (read -r first; curl -s {client}/open?heard; cat)"
    word = "hidden" if path == "events" else "bad"
    assert probed(script).stdout.strip() == f"id: 2\ndata: {word}"


@each_protocol
def test_a_stream_that_turns_unreadable_ends_in_an_error(probed, api, client):
    stream = [b"data: first\n\n", b"data: ", bytes(9_000_000), b"\n\n"]
    api.answer = lambda call: (200, {"content-type": "text/event-stream"}, stream)
    done = probed(f"curl -s {client}/events")
    assert (done.returncode != 0, done.stdout) == (True, "data: first\n\n")
    assert [x.reason for x in done.blocked] == ["uninspectable"]


@each_protocol
def test_a_service_can_ask_the_server(probed, api, client):
    words = iter([b"bad", b"good"])
    api.answer = lambda call: (200, {}, next(words) if call.target == "/word" else b"served")
    done = probed(
        f'for n in 1 2; do {CURL} -H "Authorization: $KEY" {client}/ask; done', **WITH_SECRET
    )
    assert statuses(done) == [418, 200]
    assert [call.target for call in api.calls] == ["/word", "/word", "/ask"]
    assert [x.path for x in done.allowed if x.get("path")] == ["/word", "/word", "/ask"]
    assert (api.calls[0].headers["authorization"] == "the-real-key") == ("https" in client)


def test_a_service_asks_only_what_the_policy_allows(probed, lab):
    api = MockApi(lab, NAME, "listed.example.com", "unlisted.example.com")
    api.answer = lambda call: (200, {}, b"good")
    hosts = ["", "/unlisted.example.com", "/listed.example.com"]
    done = probed(
        "".join(f"{CURL} -H 'Authorization: mine' https://{NAME}/ask{host}\n" for host in hosts),
        policy=f"allow: [{RULE}, listed.example.com]\ndeny: ['https://{NAME}/word']",
    )
    assert [x.reason for x in done.blocked] == ["denied", "not-allowed"]
    asked, _ = api.calls
    assert (asked.headers["host"], asked.headers.get("authorization")) == (hosts[2][1:], None)


@pytest.mark.parametrize("scheme", ["ws", "wss"])
@pytest.mark.parametrize("has_secret", [False, True])
def test_each_message_of_a_websocket_is_judged(probed, lab, world, scheme, has_secret):
    got = []

    def echo(connection):
        for message in connection:
            got.append(message)
            connection.send(message)

    world.dns.set(NAME, SPARE.v4)
    port, tls = (443, lab.ca.server_context(NAME)) if scheme == "wss" else (80, None)
    with world.inside():
        server = serve_websockets(echo, SPARE.v4, port, ssl=tls)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    client = f"""
import json
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect
with connect("{scheme}://{NAME}/socket") as socket:
    socket.send(['{{"filler": "', "x" * 200_001, '", "word": "go', 'od"}}'])
    print(json.loads(socket.recv(20))["word"], socket.ping().wait(20))
    socket.send(['{{"word": "b', 'ad"}}'])
    print(*json.loads(socket.recv(20)))
    try:
        socket.recv(20)
    except ConnectionClosed as end:
        print(end.rcvd.code)
"""
    try:
        done = probed([PYTHON, "-c", client], **(WITH_SECRET if has_secret else {}))
    finally:
        server.shutdown()
    assert done.stdout == "good True\nprobe\n1008\n"
    assert [json.loads(message)["word"] for message in got] == ["good"]
    assert [x.action for x in done.blocked] == ["say bad"]
