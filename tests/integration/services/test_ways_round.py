"""No framing, header or neighbouring rule gets a request past its service."""

import gzip
import json

import pytest

from netjail.net.memory import LARGE_BODIES
from netjail.services.codings import zstd
from tests.integration.services.mock_api import CLIENTS, NAME, MockApi
from tests.integration.services.test_relay import (
    CURL,
    POST,
    RULE,
    WITH_SECRET,
    each_protocol,
    said,
    statuses,
)
from tests.lab import PYTHON, SPARE, WEB, require

GOOD, BAD = (json.dumps({"word": word}) for word in ("good", "bad"))
BOTH = f"{POST} '{BAD}' https://{NAME}/whole; {POST} '{GOOD}' https://{NAME}/whole\n"
CONNECT = f"""
import socket, ssl, sys
def connect(protocol="http/1.1"):
    context = ssl.create_default_context()
    context.set_alpn_protocols([protocol])
    plain = socket.create_connection(("{NAME}", 443), 60)
    return context.wrap_socket(plain, server_hostname="{NAME}")
"""


def head(*fields, line="POST /whole"):
    lines = f"{line} HTTP/1.1", f"Host: {NAME}", "Content-Type: application/json", *fields
    return "\r\n".join([*lines, "", ""])


def request(body, *fields):
    return head(f"Content-Length: {len(body)}", *fields) + body


def sending(text):
    script = "peer = connect(); peer.sendall(sys.argv[1].encode())\nwhile peer.recv(9999): pass"
    return [PYTHON, "-c", CONNECT + script, text]


def bodies(api):
    return [call.body.decode() for call in api.calls]


def test_each_pipelined_request_is_judged(probed, api):
    done = probed(sending(request(GOOD) * 2 + request(BAD) + request(GOOD)))
    assert (bodies(api), [x.action for x in done.blocked]) == ([GOOD] * 2, ["say bad"])


def test_what_follows_an_upgrade_that_the_server_declines_is_judged(probed, api):
    upgrade = head("Upgrade: websocket", "Connection: Upgrade", line="GET /socket")
    done = probed(sending(upgrade + request(BAD)))
    assert (bodies(api), [x.action for x in done.blocked]) == ([""], ["say bad"])


def test_trailers_and_chunk_extensions_stay_behind(probed, api, world):
    chunks = f"{len(GOOD):x};smuggled\r\n{GOOD}\r\n0\r\nWord: smuggled\r\n\r\n"
    text = head("Transfer-Encoding: chunked") + chunks + request(BAD)
    probed(["nc", NAME, "80"], input=text)
    assert (bodies(api), world.seen.contains(b"smuggled")) == ([GOOD], False)
    assert world.seen.contains(GOOD.encode())


def test_an_extended_connect_is_refused(probed, api):
    client = f"""{CONNECT}
import h2.connection, h2.events
peer, state = connect("h2"), h2.connection.H2Connection()
state.initiate_connection()
fields = {{"method": "CONNECT", "protocol": "websocket", "scheme": "https", "path": "/socket"}}
state.send_headers(1, [(":" + x, y) for x, y in {{**fields, "authority": "{NAME}"}}.items()])
peer.sendall(state.data_to_send())
while data := peer.recv(9999):
    if any(isinstance(x, h2.events.StreamEnded) for x in state.receive_data(data)):
        break
"""
    done = probed([PYTHON, "-c", client])
    assert (api.calls, [x.reason for x in done.blocked]) == ([], ["malformed"])


@pytest.mark.parametrize(
    "fields",
    [
        "-H 'Content-Type:' -H 'Content_Type: application/json'",
        "-H 'Content-Type: application/json' -H 'Content_Encoding: br'",
        "-H 'Content-Type: application/json' -H 'Content_Length: 2'",
        "-H 'Content-Type: application/json' -H 'Content.Encoding: br'",
        "-H 'Content-Type: application/json' -H 'Transfer_Encoding: chunked'",
        "-H 'Content-Type: application/json' -H 'Connection: keep-alive, Content-Type'",
    ],
)
def test_a_head_that_a_gateway_would_change_is_refused(probed, api, fields):
    """With no type, some servers read these bytes as a form."""
    body = json.dumps({"word": "good", "filler": "&word=bad&"})
    usual = "-H 'Content-Type: application/json' -H 'Session_Id: 1' -H 'Connection: TE, close'"
    send = f"{CURL} -d '{body}' {CLIENTS['http1']}/whole"
    done = probed(f"{send} {fields}; {send} {usual}")
    assert (statuses(done), [x.reason for x in done.blocked]) == ([418, 200], ["malformed"])
    assert len(api.calls) == 1


@pytest.mark.parametrize(
    "policy",
    [
        f"allow: [{RULE}, '*']",
        f"allow: [{RULE}, '*.example.com']",
        f"allow: [{RULE}, '{SPARE.v4}:443']",
        f"allow: [{RULE}, 'tcp://{NAME}:443']",
        f"allow: [{RULE.replace(NAME, repr('*.example.com'))}, '*']",
        f"allow: [{RULE}]\ninspect: true",
        f"allow: [{NAME}]\nsecrets: {{KEY: "
        f"{{hosts: [api.example.com], optional: true, allow_if_unset: [{RULE}]}}}}",
    ],
)
def test_a_rule_beside_it_lifts_nothing(probed, api, policy):
    done = probed(BOTH, policy=policy)
    assert (bodies(api), [x.action for x in done.blocked]) == ([GOOD], ["say bad"])


@each_protocol
def test_it_holds_behind_an_upstream_proxy(probed, api, world, direct, client):
    settings = direct.write("tinyproxy.conf", f"Listen {WEB.v4}\nPort 3128\nLogLevel Critical\n")
    world.start([require("tinyproxy"), "-d", "-c", settings], listens_on=(WEB.v4, 3128))
    api.answer = lambda call: (200, {}, b"good")
    done = probed(
        f"{POST} '{BAD}' {client}/whole; {POST} '{GOOD}' {client}/whole; {CURL} {client}/ask",
        policy=f"allow: [{RULE}]\nproxy: http://{WEB.v4}:3128",
    )
    assert (statuses(done), bodies(api)) == ([418, 200, 200], [GOOD, "", ""])
    assert len(done.select(verdict="allow", proxy=f"http://{WEB.v4}:3128")) == 4


@pytest.mark.parametrize("more", ["", "mode: ask"])
def test_tls_that_names_no_host_is_refused(probed, api, more):
    nameless = f"{POST} '{BAD}' -k -H 'Host: {NAME}' https://{SPARE.v4}/whole"
    done = probed(BOTH + nameless, policy=f"allow: [{RULE}, '*']\n{more}")
    assert (bodies(api), [x.reason for x in done.blocked]) == ([GOOD], ["service", "no-name"])
    assert done.select(event="question") == []


def test_an_address_rule_opens_the_server_to_a_client_that_names_no_host(probed, api):
    nameless = f"{POST} '{BAD}' -k -H 'Host: {NAME}' https://{SPARE.v4}/whole"
    probed(nameless, policy=f"allow: [{RULE}, '{SPARE.v4}:443']")
    assert bodies(api) == [BAD]


@pytest.mark.parametrize("paths", ["ask", "moved learnt", "index learnt"])
@pytest.mark.parametrize("client", ["http1", "http2"])
def test_a_service_never_sees_a_secret_that_the_server_echoes(probed, api, paths, client):
    def echo(call):
        key = call.headers["authorization"]
        index = json.dumps({"word": key, "versions": {}})
        return 200, {"word": key}, (index if call.target == "/index" else key).encode()

    api.answer = echo
    ask = f'{CURL} -H "Authorization: $KEY" {CLIENTS[client]}'
    done = probed(f"for path in {paths}; do {ask}/$path; done", **WITH_SECRET)
    assert [x.reason for x in done.blocked] == ["service"]
    assert "the-real-key" not in done.stdout + done.stderr + done.blocked[0].action


def test_a_service_asks_nothing_of_a_host_that_another_guards(probed, lab):
    other = "other.example.com"
    api = MockApi(lab, NAME, other)
    done = probed(
        f"{CURL} https://{NAME}/ask/{other}",
        policy=f"allow: [{RULE}, {{host: {other}, service: anthropic}}]",
    )
    assert (api.calls, [(x.host, x.reason) for x in done.blocked]) == ([], [(other, "service")])


@each_protocol
def test_a_stream_may_not_make_netjail_keep_a_large_window(probed, api, client):
    headers = {"content-type": "text/event-stream", "content-encoding": "zstd"}
    api.answer = lambda call: (200, headers, [zstd.compress(b"data: first\n\n")])
    done = probed(f"{CURL} {client}/events")
    assert (statuses(done), [x.reason for x in done.blocked]) == ([403], ["uninspectable"])


@pytest.mark.parametrize("kind", ["upload", "download"])
def test_clients_that_have_stopped_lose_their_turns_to_one_that_waits(probed, api, work, kind):
    (work / "body").write_bytes(said("good", 20_000_000))
    index = json.dumps({"versions": {"bad": {}, "good": "x" * 13_000_000}}).encode()
    api.answer = lambda call: (200, {}, index if call.target == "/index" else b"")
    start = {
        "upload": head("Content-Length: 20000000", "Expect: 100-continue"),
        "download": head(line="GET /index"),
    }[kind]
    client = f"""{CONNECT}
import subprocess
stopped = [connect() for _ in range({LARGE_BODIES})]
for peer in stopped:
    peer.sendall(sys.argv[1].encode())
    peer.recv(1)
subprocess.run(sys.argv[2], shell=True)
"""
    done = probed([PYTHON, "-c", client, start, f"{POST} @body -m 30 https://{NAME}/whole"])
    assert statuses(done) == [200]
    assert {x.reason for x in done.blocked} == {"limit"}


@pytest.mark.parametrize("coding", ["identity", "gzip"])
def test_a_small_body_cannot_swell_to_the_room_of_the_largest(probed, api, work, coding):
    body = b'{"word": "good", "filler": [%b0]}' % (b"[]," * 1_000_000)
    (work / "body").write_bytes(gzip.compress(body) if coding == "gzip" else body)
    done = probed(f"{POST} @body -H 'Content-Encoding: {coding}' https://{NAME}/whole")
    assert (api.calls, [x.reason for x in done.blocked]) == ([], ["limit"])


@pytest.mark.parametrize("escape", [("/", r"\/"), ("+", r"\u002B"), ("=", r"\u003d")])
@pytest.mark.parametrize("client", ["http1", "http2"])
def test_an_echo_with_the_escapes_of_json_is_masked(probed, api, client, escape):
    key = "first/second+third=="

    def echo(call):
        assert call.headers["authorization"] == key
        return 200, {}, json.dumps({"word": key, "versions": {}}).replace(*escape).encode()

    api.answer = echo
    ask = f'{CURL} -H "Authorization: $KEY" {CLIENTS[client]}'
    script = f"{ask}/index; {ask}/learnt; {ask}/whole --json '{GOOD}'"
    done = probed(script, **WITH_SECRET | {"env": {"KEY": key}})
    assert "versions" in done.stdout
    assert "second" not in done.stdout + done.stderr + done.blocked[0].action
