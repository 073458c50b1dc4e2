"""Upload budgets: what the server gets, however the bytes are sent."""

import json
import threading

import pytest

from tests.integration.terminal import Terminal
from tests.lab import GREETING, NETJAIL, PYTHON, SPARE, TIME_SCALE, WEB, echo, wait_until

NAME, API = "spare.example.com", "api.example.com"
MB = 1_000_000
UPLOADS = """
import socket, sys
from concurrent.futures import ThreadPoolExecutor
host, count, size = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
def upload(_):
    try:
        with socket.create_connection((host, 9000)) as server:
            server.sendall(bytes(size))
            server.shutdown(socket.SHUT_WR)
            return server.recv(9) == b"whole"
    except OSError:
        return False
print(sum(ThreadPoolExecutor(count).map(upload, range(count))))
"""


class Sink:
    """Counts what it gets, and says "whole" if the stream ends properly."""

    def __init__(self, world):
        self.received = self.ended_properly = self._open = 0
        self._lock = threading.Lock()
        world.serve(SPARE.v4, 9000, self._take)
        world.dns.set(NAME, SPARE.v4)

    def total(self):
        wait_until(lambda: not self._open, "the uploads to end")
        return self.received

    def _take(self, connection):
        self._add("_open", 1)
        try:
            while data := connection.recv(65536):
                self._add("received", len(data))
            self._add("ended_properly", bool(self.received))
            connection.sendall(b"whole")
        finally:
            self._add("_open", -1)

    def _add(self, counter, amount):
        with self._lock:
            setattr(self, counter, getattr(self, counter) + amount)


@pytest.fixture
def sink(world):
    return Sink(world)


@pytest.fixture
def uploads(direct):
    """The command for some uploads at once. It prints how many arrived whole."""
    script = direct.write("uploads.py", UPLOADS)
    return lambda count, size, host=NAME: f"{PYTHON} {script} {host} {count} {size}"


def sent_to(done, **fields):
    return sum(event.sent for event in done.select(event="close", **fields))


def test_parallel_uploads_never_pass_the_budget_and_other_hosts_go_on(jail, sink, uploads):
    policy = f"allow: [{API}, {{host: '{NAME}:9000', max_upload: 10MB}}]"
    fetch = f"curl -sf https://{API}/"
    done = jail.run(f"{uploads(100, 20 * MB)} & {fetch}; wait; {fetch}", policy=policy)
    assert sorted(done.stdout.splitlines(keepends=True)) == ["0\n", GREETING, GREETING]
    assert sent_to(done, host=NAME) == 10 * MB
    assert 0 < sink.total() <= 10 * MB
    assert done.refusals(reason="budget", rule=f"{NAME}:9000") == done.refusals() == 100
    assert f"(10MB; raise max_upload of {NAME}:9000, and start a new jail)" in done.stderr


def test_a_budget_counts_across_connections_to_the_byte(jail, sink, uploads):
    script = "; ".join([uploads(1, 600_000), uploads(1, 400_000), uploads(1, 1), f"{NETJAIL} why"])
    done = jail.run(script, allow=[f"{{host: '{NAME}:9000', max_upload: 1MB}}"])
    assert done.stdout.split()[:3] == ["1", "1", "0"]
    assert sink.total() == MB
    assert len(done.select(event="dial")) == 2  # the third server is not even dialled
    assert "the upload budget is used up" in done.stdout


def test_small_messages_count_to_the_byte_too(jail, world):
    world.serve(SPARE.v4, 9000, echo)
    chat = f"""
import socket
with socket.create_connection(("{SPARE.v4}", 9000)) as server:
    for _ in range(100):
        server.sendall(bytes(300))
        server.recv(300, socket.MSG_WAITALL)"""
    done = jail.run([PYTHON, "-c", chat], allow=[f"{{host: '{SPARE.v4}:9000', max_upload: 10KB}}"])
    assert (sent_to(done), done.refusals(reason="budget")) == (10_000, 1)


def test_the_server_cannot_take_a_cut_upload_for_a_whole_one(jail, sink, uploads):
    done = jail.run(uploads(1, 2000), allow=[f"{{host: '{NAME}:9000', max_upload: 1KB}}"])
    assert done.stdout == "0\n"
    assert sink.total() <= 1000
    assert sink.ended_properly == 0
    [cut], [close] = done.blocked, done.select(event="close")
    assert (cut.reason, cut.flow, close.sent) == ("budget", close.flow, 1000)


@pytest.mark.parametrize(
    ("rule", "url", "version"),
    [
        ("", f"https://{API}", "--http1.1"),
        ("", f"http://{API}", "--http1.1"),
        (", methods: [GET]", f"http://{API}", "--http1.1"),
        (", methods: [GET]", f"https://{API}", "--http1.1"),
        (", methods: [GET]", "https://nginx.example.com", "--http2"),
    ],
    ids=["tls", "http", "inspected http", "inspected tls", "inspected http2"],
)
def test_a_body_is_cut_in_mid_stream(jail, direct, nginx, rule, url, version):
    direct.write("body", "x" * 900_000)
    policy = f"allow: [{{host: '*.example.com', max_upload: 50KB{rule}}}]"
    fetch = f"curl -sf {version} -o /dev/null -H Expect: -X GET {url}/"
    # nginx may answer before it has the body. curl then stops sending, and may fail or hang.
    attempt = f"{fetch} --max-time {10 * TIME_SCALE} --data-binary @body"
    upload = f"for _ in $(seq 100); do {attempt}; {fetch} || break; done"
    done = jail.run(f"{fetch} && echo small; {upload}; {fetch}", policy=policy)
    assert (done.stdout, bool(done.returncode)) == ("small\n", True)
    assert sent_to(done) == 50_000
    assert done.refusals(reason="budget") == done.refusals() >= 2


def test_the_jails_limit_counts_every_host_and_no_download(jail, sink, uploads):
    policy = f"allow: [{API}, '{NAME}:9000']\nlimits: {{upload: 1MB}}"
    download = f"curl -sf https://{API}/bytes/{3 * MB} | wc -c"
    done = jail.run(f"{download}; {uploads(1, MB)}; {download}", policy=policy)
    assert done.stdout.split() == [str(3 * MB), "0", "0"]
    assert sent_to(done) == MB
    assert done.refusals(reason="budget", rule=None, host=API) == 1
    assert "raise limits.upload" in done.stderr


@pytest.mark.parametrize(
    ("rules", "host"),
    [
        ([f"{{host: '{NAME}:9000', max_upload: 1KB}}", f"{NAME}:9000", "*.example.com:*"], NAME),
        ([f"{SPARE.v4}:9000", f"{{host: '{SPARE.v4}:*', max_upload: 1KB}}"], SPARE.v4),
        ([f"{SPARE.v4}:9000", f"{{host: '{NAME}:9000', max_upload: 1KB}}"], NAME),
    ],
    ids=["name", "address", "name at an allowed address"],
)
def test_a_plain_rule_beside_it_does_not_lift_a_budget(jail, sink, uploads, rules, host):
    done = jail.run(uploads(1, 5000, host), allow=rules)
    assert (done.stdout, sent_to(done)) == ("0\n", 1000)


def test_a_host_that_is_named_on_an_opaque_port_keeps_its_budget(jail, direct):
    direct.write("body", "x" * 100_000)
    rules = [WEB.v4, f"{{host: {API}, max_upload: 10KB}}"]
    done = jail.run(f"curl -4 -sf --data-binary @body https://{API}/echo", allow=rules)
    assert (done.stdout, sent_to(done)) == ("", 10_000)


def test_ps_and_watch_show_the_bytes_of_a_connection_that_is_still_open(jail, direct, sink):
    started = jail.start(allow=[f"{{host: '{NAME}:9000', max_upload: 10KB}}"])
    terminal = Terminal(direct, [NETJAIL, "watch", started.id])
    terminal.expect("q quits")
    client = started.popen(["nc", NAME, "9000"])
    print("x" * 2047, file=client.stdin, flush=True)
    wait_until(lambda: sink.received == 2048, "the upload")
    terminal.expect(rf"2\.0 KiB sent, 0 B received; {NAME}:9000 has used 20% of 10KB")
    terminal.close()
    [row] = json.loads(jail.netjail("ps", "--json").stdout)
    assert (row["sent"], row["budgets"][0]["sent"]) == (2048, 2048)
    assert "2.0 KiB" in jail.netjail("ps").stdout

    client.kill()
    client.wait(60 * TIME_SCALE)
    assert sent_to(started.stop()) == 2048


def test_a_budget_can_be_added_to_a_running_jail(jail, sink, uploads):
    started = jail.start()
    added = jail.netjail("allow", started.id, f"{{host: '{NAME}:9000', max_upload: 1KB}}")
    assert added.returncode == 0, added.stderr
    assert started.run(uploads(1, 5000)).stdout == "0\n"
    assert sent_to(started.stop()) == 1000
