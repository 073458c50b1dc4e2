"""The jail uses a secret without ever holding it."""

import gzip
import json
from base64 import b64decode, b64encode
from functools import partial

import pytest

from netjail.policy.plan import mask_for
from tests.lab import PYTHON, SPARE, WEB
from tests.lab.web import Site

NAME = "spare.example.com"
KEY = "sk-lab-0123456789abcdefghijklmnopqrstuv"
ENVIRONMENT = {"KEY": KEY, "COPY": f"Bearer {KEY}"}
POLICY = f'allow: ["*.example.com"]\nsecrets: {{KEY: {{hosts: [{NAME}]}}}}'
AGENT = f"""
import os, anthropic
client = anthropic.Anthropic(base_url="https://{NAME}", api_key=os.environ["KEY"])
question = [{{"role": "user", "content": "What is my key?"}}]
with client.messages.stream(model="mock", max_tokens=9, messages=question) as answer:
    print("".join(answer.text_stream))
"""
# Everything in /proc that holds text or memory, and the files that netjail made or reads.
LOOK_AROUND = """env; cat /proc/[0-9]*/environ /proc/[0-9]*/task/*/environ /proc/[0-9]*/cmdline
    for fd in /proc/1/fd/*; do readlink $fd; done; head -c1 /proc/1/maps >&2 && echo readable
    find . /run /etc/hosts /etc/resolv.conf -type f -exec cat {} +"""


class Echo(Site):
    """Gives back whatever credentials it got, in every way that it can."""

    def _respond(self, body):
        key = self.headers["Authorization"] or self.headers["X-Api-Key"]
        if self.path == "/v1/messages":
            self._stream(message_events(key).encode(), "text/event-stream")
        elif self.path == "/chunks":
            self._stream(key.encode(), "text/plain", f"Key: {key}\r\n")
        elif self.path == "/gzip" or "gzip" in self.headers.get("Accept-Encoding", ""):
            self._send(200, gzip.compress(key.encode()), **{"Content-Encoding": "gzip"})
        elif self.path.startswith("/reversed"):
            self._send(200, body[::-1])
        elif self.path == "/key":
            self._send(200, key.encode(), Key=key)
        else:
            super()._respond(body)

    def _stream(self, data, kind, trailers=""):
        head = f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nTransfer-Encoding: chunked\r\n\r\n"
        self.wfile.write(head.encode())
        for byte in data:
            self.wfile.write(b"1\r\n%c\r\n" % byte)
        self.wfile.write(f"0\r\n{trailers}\r\n".encode())


def message_events(text):
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": "1", "type": "message", "role": "assistant", "content": [], "usage": usage}
    events = {
        "message_start": {"message": message},
        "content_block_start": {"index": 0, "content_block": {"type": "text", "text": ""}},
        "content_block_delta": {"index": 0, "delta": {"type": "text_delta", "text": text}},
        "content_block_stop": {"index": 0},
        "message_stop": {},
    }
    return "".join(
        f"event: {kind}\ndata: {json.dumps({'type': kind} | data)}\n\n"
        for kind, data in events.items()
    )


@pytest.fixture
def run(lab, world, jail):
    world.dns.set(NAME, SPARE.v4)
    world.serve(SPARE.v4, 443, partial(Echo, world.seen), lab.ca.server_context(NAME))
    world.serve(SPARE.v4, 80, partial(Echo, world.seen))

    def run(script, policy=POLICY):
        done = jail.run(f"echo $KEY; {script}", policy=policy, env=ENVIRONMENT, errors="replace")
        done.placeholder, _, done.stdout = done.stdout.partition("\n")
        done.mask = mask_for(done.placeholder, len(KEY))
        assert KEY[7:20] not in done.placeholder + done.stdout + done.stderr + done.log.read_text()
        return done

    return run


def received(world, header="Authorization"):
    return [request.headers[header] for request in world.seen.requests]


def test_the_official_sdk_streams_and_the_key_is_nowhere_in_the_jail(run, direct, world):
    direct.write("agent.py", AGENT)
    done = run(f"{PYTHON} agent.py; {LOOK_AROUND}")
    assert done.stdout.splitlines()[0].endswith(done.mask), done.stderr
    assert f"COPY=Bearer {done.placeholder}" in done.stdout
    assert "readable" not in done.stdout.splitlines()
    [request] = world.seen.requests
    assert KEY in str(request.headers)


def test_an_echo_is_swapped_back_in_headers_chunks_and_trailers(run, world):
    done = run(
        f'curl -si --compressed -H "Authorization: $COPY" https://{NAME}/key https://{NAME}/chunks'
    )
    assert done.stdout.count(f"Bearer {done.mask}") == 4
    assert received(world) == [f"Bearer {KEY}"] * 2


def test_over_http2_too(nginx, run):
    done = run(
        f'curl -si --http2 -H "Authorization: $COPY" https://{nginx.name}/authorization',
        POLICY.replace(NAME, nginx.name),
    )
    assert done.stdout.startswith("HTTP/2 200")
    assert done.stdout.count(f"Bearer {done.mask}") == 2
    assert (nginx.files.parent / "authorization.log").read_text().endswith(f"Bearer {KEY}\n")


def test_basic_credentials(run, world):
    done = run(f"curl -s -u me:$KEY https://{NAME}/key")
    assert b64decode(done.stdout.split()[1]).decode() == f"me:{done.mask}"
    assert received(world) == ["Basic " + b64encode(f"me:{KEY}".encode()).decode()]


def test_only_the_placeholder_goes_anywhere_else(run, world):
    fetch = 'curl -s -H "X-Api-Key: $KEY"'
    done = run(f"""{fetch} -L 'https://{NAME}/redirect?to=https://api.example.com/'
        {fetch} http://{NAME}/; curl -s -d $KEY https://{NAME}/reversed?$KEY""")
    listed, redirected, plain, posted = world.seen.requests
    assert listed.headers["X-Api-Key"] == KEY
    assert redirected.address in WEB
    assert redirected.headers["X-Api-Key"] == plain.headers["X-Api-Key"] == done.placeholder
    assert posted.path == f"/reversed?{done.placeholder}"
    assert done.stdout.endswith(done.placeholder[::-1])


def test_a_host_that_is_inspected_for_another_reason_gets_only_the_placeholder(run, world):
    policy = POLICY.replace("[", "[{host: api.example.com, inspect: true}, ", 1)
    done = run('curl -s -H "X-Api-Key: $KEY" https://api.example.com/', policy)
    assert done.select(host="api.example.com", method="GET")
    assert received(world, "X-Api-Key") == [done.placeholder]


def test_an_answer_that_is_compressed_unasked_is_refused(run):
    done = run(f'curl -s --compressed -H "Authorization: $COPY" https://{NAME}/gzip')
    assert "uninspectable" in done.stdout
    assert done.refusals(reason="uninspectable")


def test_require_refuses_someone_elses_credentials(run, world):
    url = f"https://{NAME}/"
    script = f"""curl -s -H 'Authorization: Bearer theirs' {url}
        curl -s '{url}?access_token=theirs'
        curl -s -H "Authorization: $COPY" -H 'X-Api-Key: theirs' {url}
        curl -s -H "Authorization: $COPY" -b session=theirs {url}"""
    assert run(script).blocked == []
    world.seen.clear()
    done = run(script, POLICY.replace("]}}", "], require: true}}"))
    assert done.refusals(reason="other-credentials") == 3
    assert (received(world), received(world, "Cookie")) == ([f"Bearer {KEY}"], [None])


@pytest.mark.parametrize(
    ("environment", "argument", "words"),
    [({}, "ran", "KEY is not set"), (ENVIRONMENT, KEY, "command line")],
)
def test_an_unset_or_exposed_secret_stops_the_run(jail, work, environment, argument, words):
    done = jail.run(["touch", argument], policy=POLICY, env=environment)
    assert done.returncode == 125
    assert words in done.stderr
    assert KEY not in done.stderr
    assert not (work / argument).exists()


class SpeaksFirst(Echo):
    def handle(self):
        self.wfile.write(b"\r\n")
        super().handle()


def test_an_echo_is_swapped_back_though_the_server_spoke_first(run, lab, world, direct):
    world.serve(SPARE.v6, 443, partial(SpeaksFirst, world.seen), lab.ca.server_context(NAME))
    world.dns.set(NAME, SPARE.v6)
    client = f"""
import os, socket, ssl
raw = socket.create_connection(("{NAME}", 443))
tls = ssl.create_default_context().wrap_socket(raw, server_hostname="{NAME}")
tls.recv(2)
head = "GET /key HTTP/1.0\\r\\nHost: {NAME}\\r\\nX-Api-Key: %s\\r\\n\\r\\n"
tls.sendall((head % os.environ["KEY"]).encode())
print(tls.makefile().read())
"""
    direct.write("client.py", client)
    done = run(f"{PYTHON} client.py")
    assert done.stdout.count(done.mask) == 2, done.stderr


def test_audit_mode_sends_the_secret_with_no_request_that_the_rules_refuse(run, world):
    policy = POLICY.replace('"*.example.com"', f"{{host: {NAME}, methods: [GET]}}")
    fetch = f'curl -s -H "X-Api-Key: $KEY" https://{NAME}/'
    done = run(f"{fetch}; {fetch} -X DELETE", f"mode: audit\n{policy}")
    assert [request.method for request in world.seen.requests] == ["GET"]
    assert done.refusals(method="DELETE", reason="not-allowed")


def test_a_port_that_only_audit_mode_opens_never_gets_the_secret(run, world):
    world.serve_site(SPARE.v4, 8443, tls=True)
    policy = POLICY.replace('"*.example.com"', f"{{host: {NAME}, methods: [GET]}}")
    run(f'curl -s -X DELETE -H "X-Api-Key: $KEY" https://{NAME}:8443/', f"mode: audit\n{policy}")
    [request] = world.seen.requests
    assert request.headers["X-Api-Key"] != KEY


def test_an_answer_that_ends_at_its_last_chunk_keeps_its_last_word(lab, jail, world):
    def serve(connection):
        connection.recv(65536)
        head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
        connection.sendall(head + b"b\r\nhello world\r\n0\r\n")

    world.dns.set(NAME, SPARE.v4)
    world.serve(SPARE.v4, 443, serve, lab.ca.server_context(NAME))
    script = f"import urllib.request as r; print(r.urlopen('https://{NAME}/').read())"
    done = jail.run([PYTHON, "-c", script], policy=POLICY, env=ENVIRONMENT)
    assert done.stdout == "b'hello world'\n", done.stderr
