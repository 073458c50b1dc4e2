"""Which program is behind each connection, lookup and rejected packet."""

import json
import os
import shutil

import dns.message
import pytest

from tests.integration.commands import curl, one_after_another
from tests.lab import EVIL, METADATA, NETJAIL, OTHER_RESOLVER, PYTHON, WEB, bracketed, require

API = "api.example.com"
RUNS = 100


def python(code):
    return [PYTHON, "-c", f"import os, socket, subprocess, sys\n{code}"]


@pytest.mark.parametrize(
    ("url", "fields"),
    [
        (f"https://{API}/", {"protocol": "tls", "verdict": "allow"}),
        ("https://evil.example/", {"protocol": "dns", "reason": "not-allowed"}),
        (f"http://{METADATA.v4}/", {"protocol": "tcp", "reason": "metadata"}),
    ],
    ids=["allowed", "blocked", "metadata"],
)
def test_a_short_lived_curl_is_named_with_its_parents(jail, direct, url, fields):
    direct.write("Makefile", f"fetch:\n\t-@curl -s -o /dev/null {url}\n")
    done = jail.run(f"for _ in $(seq {RUNS}); do {require('make')}; done", allow=[API], timeout=200)
    events = done.select(event="decision", **fields)
    named = [
        event for event in events if (event.process, event.parents) == ("curl", ["make", "sh"])
    ]
    assert len({event.pid for event in named}) >= RUNS - 1
    assert {event.program for event in named} == {os.path.realpath(require("curl"))}


def test_the_lines_of_one_connection_share_its_flow_and_its_process(jail, family):
    fetch = f"curl -{family} -s -o /dev/null https://{API}/"
    done = jail.run(f"sh -c 'echo $$; exec {fetch}'; sh -c 'echo $$; exec {fetch}'", allow=[API])
    flows = [event.flow for event in done.select(event="close")]
    assert len(set(flows)) == 2
    for flow, pid in zip(sorted(flows), done.stdout.split(), strict=True):
        lines = [(event.event, event.pid) for event in done.select(flow=flow)]
        assert lines == [("dial", int(pid)), ("decision", int(pid)), ("close", int(pid))]


@pytest.mark.parametrize("kind", ["SOCK_DGRAM", "SOCK_STREAM"])
def test_a_lookup_at_a_resolver_of_the_programs_own_choosing(jail, family, kind):
    query = dns.message.make_query("evil.example", "A").to_wire().hex()
    framing = "len(query).to_bytes(2)" if kind == "SOCK_STREAM" else "b''"
    done = jail.run(
        python(f"""
query, client = bytes.fromhex("{query}"), socket.socket({2 if family == 4 else 10}, socket.{kind})
client.connect(("{OTHER_RESOLVER.address(family)}", 53))
client.send({framing} + query)
client.recv(512)
print(os.getpid())""")
    )
    assert done.refusals(host="evil.example", pid=int(done.stdout)) == 1


def test_a_rejected_datagram_is_named_while_its_socket_lives(jail, family):
    done = jail.run(
        python(f"""
# First, since a child would hold the socket too until its exec.
why = subprocess.Popen(["sh", "-c", "read _; {NETJAIL} why >&2"], stdin=subprocess.PIPE)
client = socket.socket({2 if family == 4 else 10}, socket.SOCK_DGRAM)
try:
    client.sendto(b"x", ("{EVIL.address(family)}", 123))
except OSError:
    print(os.getpid())
why.communicate()""")
    )
    assert done.refusals(protocol="udp", pid=int(done.stdout)) == 1


def test_a_connection_is_named_although_redirection_changed_its_port(jail):
    done = jail.run(
        python(f"""
def connect(port):
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    client.bind(("", 20000))
    client.connect(("{WEB.v4}", port))
    return client
first, second = connect(80), connect(443)
print(os.getpid())"""),
        allow=[WEB.v4],
    )
    assert done.stdout.strip().isdigit()
    for port in 80, 443:
        [dial], [decision] = (
            done.select(event="dial", port=port),
            done.select(event="decision", port=port),
        )
        assert (decision.flow, decision.pid) == (dial.flow, int(done.stdout))


def test_an_old_process_and_a_new_one_are_found_in_a_crowd(jail):
    fetch = curl(f"http://{bracketed(METADATA.v6)}/")
    done = jail.run(
        python(f"""
spare = [os.open("/dev/null", os.O_RDONLY) for _ in range(7)]
crowd = [subprocess.Popen(["sleep", "200"], pass_fds=spare) for _ in range(200)]
subprocess.run({fetch})
socket.socket().connect_ex(("{METADATA.v4}", 80))
print(os.getpid())""")
    )
    assert done.refusals(address=METADATA.v6, process="curl") == 1
    assert done.refusals(address=METADATA.v4, pid=int(done.stdout)) == 1


def test_a_process_that_hides_is_refused_all_the_same(jail):
    hide = "import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)"  # PR_SET_DUMPABLE
    done = jail.run(python(f'{hide}; socket.socket().connect(("{METADATA.v4}", 80))'))
    assert "ConnectionRefusedError" in done.stderr
    assert done.refusals(reason="metadata", pid=None, program=None, parents=None) == 1


def test_no_argument_is_logged_even_if_the_program_puts_it_in_its_name(jail):
    script = (
        "process.title = 'npm i ' + process.argv[1]; fetch('http://evil.example/').catch(Object)"
    )
    done = jail.run([require("node"), "-e", script, "hunter2"])
    assert done.refusals(host="evil.example", process="npm")
    assert "hunter2" not in done.log.read_text() + done.stderr


def test_a_programs_name_stays_text_everywhere(jail, work):
    hostile = os.fsdecode(b"\x1b[2J`|\n::\xff<b>")
    shutil.copy(require("curl"), work / hostile)
    fetches = [[f"./{hostile}", "-s", f"https://{host}/"] for host in (API, "evil.example")]
    script = one_after_another(*fetches, [str(NETJAIL), "why"])
    done = jail.run(script, allow=[API])
    assert done.blocked[0].program.endswith("\x1b[2J`|\n::\ufffd<b>")
    formats = ("text", "markdown", "github", "json")
    reports = [
        jail.netjail("report", done.log, "--by", "program", "--format", each).stdout
        for each in formats
    ]
    jail.netjail("learn", "--output", "p.yaml", "--", *fetches[0])
    for text in done.stdout, done.stderr, (work / "p.yaml").read_text(), *reports:
        assert "x1b" in text
        assert not any(part in text for part in ("\x1b", "`|", "\n::\ufffd", "<b>"))


def test_the_user_is_told_who_it_was(jail, direct):
    tool = direct.write("tool", f"#!/bin/sh\ncurl -s https://evil.example/ https://{API}/; true\n")
    tool.chmod(0o755)
    lookup = python("socket.getaddrinfo('evil.example', 443)")
    done = jail.run(f"./tool; {NETJAIL} why; {one_after_another(lookup)}; true", allow=[API])
    told = "blocked evil.example [dns, not-allowed] from curl (under tool, sh): no rule allows it"
    assert told in done.messages[0]
    assert told in done.stdout
    report = jail.netjail("report", done.log, "--by", "program", "--format", "json")
    rows = [(row["process"], row["host"], bool(row["sent"])) for row in json.loads(report.stdout)]
    assert rows == [
        ("curl", "evil.example", False),
        ("curl", API, True),
        (os.path.basename(PYTHON), "evil.example", False),
    ]
