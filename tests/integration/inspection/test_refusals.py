"""What an inspected host never receives."""

import json
from functools import partial
from pathlib import Path

import pytest
from h2.connection import H2Connection
from h2.settings import SettingCodes

from netjail.relay.http.http2_streams import Side
from tests.integration.commands import curl, get, one_after_another, statuses
from tests.integration.inspection import h2_client
from tests.lab import PYTHON, SPARE, wait_until
from tests.lab.certificates import Authority
from tests.lab.web import Site

NAME = "api.example.com"
POLICY = 'allow: [{host: "*.example.com", methods: [GET, HEAD], paths: [/, "/open/**"]}]'
SEND = """
import socket, ssl, sys
for request in sys.argv[2:]:
    raw = socket.create_connection((sys.argv[1], 443))
    tls = ssl.create_default_context().wrap_socket(raw, server_hostname=sys.argv[1])
    tls.sendall(bytes.fromhex(request))
    print(tls.recv(65536).decode())
"""
BAD_PATHS = [
    "/open/../shut",
    "/open/%2e%2e/shut",
    "/open/.%2E%2Fshut",
    "/open/..;/shut",
    "/open/a\\b",
]
OVERRIDES = ["X-HTTP-Method-Override: DELETE", "X_Method_Override: PUT", "X-Original-URL: /shut"]


def send(*requests):
    return [PYTHON, "-c", SEND, NAME, *(request.hex() for request in requests)]


def h2(*steps):
    return [PYTHON, h2_client.__file__, "nginx.example.com", json.dumps(steps)]


def stream(path="/", *more, method="GET", authority="nginx.example.com"):
    return [
        (":method", method),
        (":scheme", "https"),
        (":authority", authority),
        (":path", path),
        *more,
    ]


@pytest.mark.parametrize("scheme", ["https", "http"])
def test_methods_and_paths(jail, world, scheme):
    base = f"{scheme}://{NAME}"
    script = f"curl -s '{base}/open/a?key=hush' {base}/shut; curl -s -d x {base}/open/a"
    done = jail.run(script, policy=POLICY)
    assert [(each.method, each.path) for each in world.seen.requests] == [
        ("GET", "/open/a?key=hush")
    ]
    # The policy's rule is a wildcard, which a narrower suggestion would shut out.
    merged = 'methods: [GET, HEAD, POST], paths: ["/", "/open/**", "/open/a"]'
    assert f"add: {{host: {NAME}, {merged}}}" in done.stdout
    assert [(x.method, x.path) for x in done.blocked] == [("GET", "/shut"), ("POST", "/open/a")]
    assert done.select(event="response", path="/open/a", status=200)
    assert "hush" not in done.log.read_text()


def test_curl_ends_cleanly_when_its_http2_upload_is_refused(jail, nginx, work):
    (work / "large").write_bytes(bytes(2_000_000))
    upload = f"curl -s --http2 -o /dev/null -w '%{{http_code}} ' -T large https://{nginx.name}/"
    done = jail.run(f"for _ in $(seq 20); do {upload}; done", policy=POLICY)
    assert (done.stdout, {x.reason for x in done.blocked}) == ("403 " * 20, {"not-allowed"})


@pytest.mark.parametrize(
    ("requests", "reason"),
    [
        ([get("www.example.com"), get(f"{NAME}:8443")], "host-changed"),
        ([get(NAME, path) for path in BAD_PATHS], "malformed"),
        (
            [*(get(NAME, "/", each) for each in OVERRIDES), get(NAME, "/?_method=DELETE")],
            "not-allowed",
        ),
        (
            [
                get(NAME, "/", "Content-Length: 5", "Transfer-Encoding: chunked") + b"0\r\n\r\n",
                get(NAME, "/", "Content-Length: 0", "Content-Length: 0"),
                get(NAME, "https://www.example.com/"),
            ],
            "malformed",
        ),
    ],
    ids=["other-host", "dot-segments", "overrides", "smuggling"],
)
def test_http1_is_refused(jail, twin, world, requests, reason):
    assert statuses(twin(send(*requests)).stdout) == [200] * len(requests)
    done = jail.run(send(*requests), policy=POLICY)
    assert statuses(done.stdout) == [400 if reason == "malformed" else 403] * len(requests)
    assert done.refusals(reason=reason) == len(requests)
    assert world.seen.requests == []


def test_a_request_pipelined_behind_an_allowed_one_is_checked(jail, world):
    done = jail.run(send(get(NAME) + get(NAME, "/shut")), policy=POLICY)
    assert done.refusals(path="/shut")
    assert [each.path for each in world.seen.requests] == ["/"]


def test_a_refused_stream_spares_its_neighbours(jail, nginx):
    refused = [
        stream("/shut"),
        stream(method="DELETE"),
        stream(authority="www.example.com"),
        stream("/", ("x-http-method-override", "DELETE")),
        stream("/open/%2e%2e/shut"),
        stream("/open/a HTTP/1.1"),
        stream(method="GET /shut"),
    ]
    done = jail.run(h2(stream(), *refused, stream()), policy=POLICY)
    assert done.stdout.split() == ["200", *["403"] * 4, *["400"] * 3, "200"]
    assert nginx.requests == ["HTTP/2.0 GET nginx.example.com / 200"] * 2


def test_http2_smuggling_is_refused(jail, nginx):
    extras = [
        ("transfer-encoding", "chunked"),
        ("x", "y\r\n\r\nGET /shut HTTP/1.1"),
        ("host", "www.example.com"),
        (":path", "/shut"),
        ("content-length", "40"),
    ]
    done = jail.run(one_after_another(*(h2(stream("/", each)) for each in extras)), policy=POLICY)
    assert len(done.stdout.split()) == done.refusals(reason="malformed") == len(extras), done.stdout
    assert nginx.requests == []


def test_a_reset_flood_ends_its_connection_with_bounded_memory(jail, nginx):
    def peak_kib():
        status = Path(f"/proc/{running.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0])

    waits = ["sh", "-c", "read _"]
    running = jail.popen(
        one_after_another(h2(stream()), waits, h2("flood"), h2(stream()), waits), policy=POLICY
    )
    assert running.process.stdout.readline() == "200\n"
    before = peak_kib()
    print(file=running.process.stdin, flush=True)
    assert [running.process.stdout.readline() for _ in range(2)] == ["ENHANCE_YOUR_CALM\n", "200\n"]
    assert peak_kib() - before < 20 * 1024
    assert running.finish().refusals(reason="limit") == 1
    assert wait_until(lambda: len(nginx.requests), "nginx's log") < 300


@pytest.mark.parametrize("flaw", ["unknown authority", "other name"])
def test_a_bad_certificate_gets_no_request(lab, jail, twin, world, work, flaw):
    if flaw == "other name":
        context = lab.ca.server_context("other.example")
    else:
        context = Authority(work / "stranger", "stranger").server_context("spare.example.com")
    for address in SPARE:
        world.serve(address, 443, partial(Site, world.seen), context)
    fetch = curl("--insecure", "https://spare.example.com/")
    assert twin(fetch).returncode == 0
    done = jail.run(fetch, policy=POLICY)
    assert done.returncode != 0
    assert done.refusals(reason="bad-certificate")
    assert world.seen.requests == []


def test_an_address_rule_is_no_way_round_inspection(jail, world):
    address = "93.184.215.10"
    policy = f"allow: [{address}, {{host: {NAME}, methods: [GET]}}]"
    pinned = ["curl", "-sfd", "x", "--resolve", f"{NAME}:443:{address}", f"https://{NAME}/"]
    done = jail.run(
        one_after_another(pinned, ["curl", "-4sfd", "x", f"https://{NAME}/"]), policy=policy
    )
    assert [event.reason for event in done.blocked] == ["uninspectable", "not-allowed"]
    assert world.seen.requests == []


def test_a_scheme_cannot_carry_another_url(jail, nginx):
    odd = [
        (name, "https://www.example.com/shut?" if name == ":scheme" else value)
        for name, value in stream()
    ]
    done = jail.run(h2(odd, stream()), policy=POLICY)
    assert done.refusals(reason="malformed") == 1
    assert done.stdout.split() == ["400", "200"]


@pytest.mark.parametrize(("length", "is_refused"), [("4", False), ("40", True)])
def test_trailers_cannot_cut_a_body_short(jail, nginx, length, is_refused):
    headers = stream("/", ("content-length", length))
    step = {"headers": headers, "body": "four", "trailers": [("x", "y")]}
    done = jail.run(h2(step), policy=POLICY)
    assert bool(done.refusals(reason="malformed")) == is_refused, done.stdout


def test_a_peer_cannot_enlarge_the_header_table():
    side, peer = Side(None, is_server=False), H2Connection()
    peer.initiate_connection()
    for size in range(2**31, 2**31 + 100):
        peer.update_settings({SettingCodes.HEADER_TABLE_SIZE: size})
    side.h2.receive_data(peer.data_to_send())
    assert side.h2.encoder.header_table_size == 4096
    assert side.h2.encoder.table_size_changes == []


def test_a_path_that_is_denied_over_tls_is_denied_in_the_clear(jail, world):
    policy = f'allow: [{NAME}]\ndeny: ["https://{NAME}/upload/**"]'
    done = jail.run(f"curl -s -d x http://{NAME}/upload/x http://{NAME}/other", policy=policy)
    assert done.refusals(protocol="http", path="/upload/x", reason="denied")
    assert [request.path for request in world.seen.requests] == ["/other"]
