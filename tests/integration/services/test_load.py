"""Large bodies stay within the supervisor's stated memory. The benchmark times them."""

import gzip
import json
import re
from pathlib import Path

import pytest

from tests.integration.services import with_probe
from tests.integration.services.mock_api import CLIENTS, NAME
from tests.lab import PYTHON

POLICY = f"allow: [{{host: {NAME}, service: probe, words: [good]}}]"
CURL = "curl -sS -m 180 -H 'Content-Type: application/json'"


def conversation(size):
    turn = {"role": "user", "content": [{"type": "text", "text": 'a "line" of text\n' * 30}]}
    turns = [turn] * (size // len(json.dumps(turn)))
    return json.dumps({"messages": turns, "word": "good"}).encode()


def peak_mib(running):
    status = Path(f"/proc/{running.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) // 1024


@pytest.fixture
def peak_under(jail):
    def run(script):
        netjail = [PYTHON, with_probe.__file__]
        running = jail.popen(f"{script}; echo; read _", policy=POLICY, netjail=netjail)
        running.process.stdout.readline()
        peak, done = peak_mib(running), running.finish("\n")
        assert (done.blocked, done.stderr) == ([], "")
        return peak

    return run


@pytest.mark.parametrize("client", ["http1-chunked", "http2"])
def test_twenty_bodies_of_30_mb_at_once(peak_under, api, work, client):
    body, are_whole = conversation(30_000_000), []
    (work / "body").write_bytes(body)

    def answer(call):
        are_whole.append(call.body == body)
        call.body = None
        return 200, {}, b""

    api.answer = answer
    peak = peak_under(f"{CURL} -Z --no-progress-meter -T body {CLIENTS[client]}/whole?[1-20]")
    assert are_whole == [True] * 20
    assert peak < 256


@pytest.mark.parametrize("client", ["http1", "http2"])
def test_three_indexes_of_50_mb(peak_under, api, work, client):
    version = {"dependencies": {f"package-{n}": "^1.0.0" for n in range(100)}}
    versions = dict.fromkeys(map(str, range(50_000_000 // len(json.dumps(version)))), version)
    body = json.dumps({"versions": {"bad": {}, **versions}}).encode()
    api.answer = lambda call: (200, {}, body)
    peak = peak_under(f"{CURL} -Z --no-progress-meter -o 'index#1' {CLIENTS[client]}/index?[1-3]")
    assert json.loads((work / "index3").read_bytes()) == {"versions": versions}
    assert peak < 256


@pytest.mark.parametrize("client", ["http1", "http2"])
def test_a_start_that_is_judged_holds_nothing_of_200_mb(peak_under, api, work, client):
    (work / "body").write_bytes(b"good" + bytes(200_000_000))
    peak = peak_under(f"{CURL} -o /dev/null -T body {CLIENTS[client]}/start")
    assert [len(call.body) for call in api.calls] == [200_000_004]
    assert peak < 100


def test_a_page_within_its_limit_is_read_however_well_it_is_compressed(jail, api):
    version = {"dependencies": {f"package-{n}": "^1.0.0" for n in range(40)}, "a": "a" * 1000}
    names = list(map(str, range(95_000_000 // len(json.dumps(version)))))
    times = dict.fromkeys(names[1:], "2020-01-01T00:00:00Z")
    page = json.dumps({"versions": dict.fromkeys(names, version), "time": times}).encode()
    body = gzip.compress(page, 1)
    api.answer = lambda call: (200, {"content-encoding": "gzip"}, body)
    policy = f"allow: [{{host: {NAME}, service: npm, min_age: 3d}}]"
    done = jail.run(f"{CURL} -o /dev/null -w '%{{http_code}}' https://{NAME}/a", policy=policy)
    assert (done.stdout, done.blocked) == ("200", [])
