"""Large bodies stall nobody, and stay within the supervisor's stated memory."""

import json
import re
from pathlib import Path

import pytest

from tests.integration.services import with_probe
from tests.integration.services.mock_api import CLIENTS, NAME
from tests.lab import PYTHON, TIME_SCALE, WEB

POLICY = f"""
allow: [{{host: {NAME}, service: probe, words: [good]}}, "{WEB.v4}:7000"]
"""
# It prints the slowest echo while its command runs.
WHILE_ECHOING = f"""
import socket, subprocess, sys, time
connection = socket.create_connection(("{WEB.v4}", 7000))
load, slowest, end = subprocess.Popen(sys.argv[1], shell=True), 0, time.monotonic() + 200
while load.poll() is None and (began := time.monotonic()) < end:
    connection.sendall(b"x")
    connection.recv(1)
    slowest = max(slowest, time.monotonic() - began)
    time.sleep(0.005)
print("slowest", slowest, flush=True)
input()
"""
ECHO_SERVER = f"""
import socket
server = socket.create_server(("{WEB.v4}", 7000))
for _ in range(2):
    with server.accept()[0] as connection:
        while data := connection.recv(1):
            connection.sendall(data)
"""
CURL = "curl -sS -m 180 -H 'Content-Type: application/json'"


def conversation(size):
    turn = {"role": "user", "content": [{"type": "text", "text": 'a "line" of text\n' * 30}]}
    turns = [turn] * (size // len(json.dumps(turn)))
    return json.dumps({"messages": turns, "word": "good"}).encode()


@pytest.fixture
def under_load(jail, world):
    """Returns the slowest echo in seconds, and the supervisor's peak in MiB."""
    # In a process of its own, or it would wait for the mock API's threads.
    world.start([PYTHON, "-c", ECHO_SERVER], listens_on=(WEB.v4, 7000))

    def run(script):
        command = [PYTHON, "-c", WHILE_ECHOING, script]
        running = jail.popen(command, policy=POLICY, netjail=[PYTHON, with_probe.__file__])
        slowest = float(running.process.stdout.readline().split()[1])
        status = Path(f"/proc/{running.process.pid}/status").read_text()
        done = running.finish("\n")
        assert (done.blocked, done.stderr) == ([], "")
        peak = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) // 1024
        print(f"slowest echo {slowest * 1000:.0f} ms, peak {peak} MiB")
        return slowest, peak

    return run


@pytest.mark.parametrize("client", ["http1-chunked", "http2"])
def test_twenty_bodies_of_30_mb_at_once(under_load, api, work, client):
    body, are_whole = conversation(30_000_000), []
    (work / "body").write_bytes(body)

    def answer(call):
        are_whole.append(call.body == body)
        call.body = None
        return 200, {}, b""

    api.answer = answer
    slowest, peak = under_load(
        f"{CURL} -Z --no-progress-meter -T body {CLIENTS[client]}/whole?[1-20]"
    )
    assert are_whole == [True] * 20
    assert slowest < 0.1 * TIME_SCALE and peak < 256


@pytest.mark.parametrize("client", ["http1", "http2"])
def test_three_indexes_of_50_mb(under_load, api, work, client):
    version = {"dependencies": {f"package-{n}": "^1.0.0" for n in range(100)}}
    versions = dict.fromkeys(map(str, range(50_000_000 // len(json.dumps(version)))), version)
    body = json.dumps({"versions": {"bad": {}, **versions}}).encode()
    api.answer = lambda call: (200, {}, body)
    slowest, peak = under_load(
        f"{CURL} -Z --no-progress-meter -o 'index#1' {CLIENTS[client]}/index?[1-3]"
    )
    assert json.loads((work / "index3").read_bytes()) == {"versions": versions}
    assert slowest < 0.1 * TIME_SCALE and peak < 256


@pytest.mark.parametrize("client", ["http1", "http2"])
def test_a_start_that_is_judged_holds_nothing_of_200_mb(under_load, api, work, client):
    (work / "body").write_bytes(b"good" + bytes(200_000_000))
    _, peak = under_load(f"{CURL} -o /dev/null -T body {CLIENTS[client]}/start")
    assert [len(call.body) for call in api.calls] == [200_000_004]
    assert peak < 100


def test_judging_1_mb_adds_at_most_15_ms(probed, api, work):
    (work / "body").write_bytes(conversation(1_000_000))
    timed = f"{CURL} -w '\\n%{{time_total}}\\n' --data-binary @body {CLIENTS['http1']}/whole?[1-30]"

    def quickest(**options):
        return min(map(float, re.findall(r"[0-9.]+", probed(timed, **options).stdout)))

    added = quickest() - quickest(policy=f"allow: [{{host: {NAME}, inspect: true}}]")
    print(f"added {added * 1000:.1f} ms")
    assert len(api.calls) == 60
    assert added < 0.015 * TIME_SCALE
