"""Inputs that try to wear the supervisor down. Each asserts its bound on memory.

`scale` is 1 in the benchmark and a tenth in the tests. Only the benchmark judges the echoes.
"""

import threading
import time
from contextlib import contextmanager
from pathlib import Path

from tests.bench.load import Loaded
from tests.lab import PYTHON, SPARE, Jail, echo, require, wait_until
from tests.lab.jail import Running

MAX_MIB = 256
MAX_ECHO_SECONDS = 0.1
CLIENT = Path(__file__).with_name("wear_client.py")
POLICY = """
allow:
  - {host: "https://*.example.com", inspect: true}
  - http://*.example.com
  - spare.example.com
  - spare.example.com:7
"""
# Runs the client through the API, and says the supervisor's pid first and its own growth last.
THROUGH_THE_API = """
import sys, time, netjail
client, policy, pause = sys.argv[1:]
closes = 0

def on_event(event):
    global closes
    closes += event.event == "close"
    time.sleep(float(pause))

def peak():
    return int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) / 1024

jail = netjail.Popen([sys.executable, client], policy=policy, on_event=on_event, keep_events=False)
before = peak()
print(jail.pid, flush=True)
assert jail.wait() == 0
print(closes, peak() - before)
"""


def prepare(lab):
    lab.reset()
    with open(lab.nginx.files / "big", "wb") as file:
        file.truncate(2**30)
    lab.world.dns.set("spare.example.com", SPARE.v4)
    lab.world.serve(SPARE.v4, 7, echo)


def start(lab, policy=POLICY):
    prepare(lab)
    return Loaded(Jail(lab.runner()).popen([PYTHON, CLIENT], policy=policy))


@contextmanager
def watched(jail, scale, figures):
    """Adds the supervisor's peak memory and a bystander's slowest echoes to `figures`."""
    assert jail.do("start_echoes")
    yield
    wait_until(lambda: is_nearly_idle(jail), "the supervisor to go quiet", 120)
    slowest, peak = jail.do("slowest_echoes"), jail.mib("VmHWM")
    echoes = ", ".join(f"{seconds * 1e3:.0f} ms {kind}" for kind, seconds in slowest.items())
    figures.append(f"{peak:.0f} MiB; slowest echo {echoes}")
    assert peak < MAX_MIB, figures
    assert scale < 1 or max(slowest.values()) < MAX_ECHO_SECONDS, figures


def is_nearly_idle(jail):
    before = jail.cpu_seconds()
    time.sleep(0.5)
    return jail.cpu_seconds() - before < 0.3


@contextmanager
def stalled_server(lab):
    over = threading.Event()
    lab.world.serve(SPARE.v4, 80, lambda _: over.wait(600))
    try:
        yield
    finally:
        over.set()


def huge_frames(lab, scale):
    count, jail, figures = int(300 * scale), start(lab), []
    with watched(jail, scale, figures):
        jail.do("huge_frames", count)
    assert jail.finish().refusals(reason="malformed") == count
    return f"{count} HTTP/2 connections with a 16 MiB frame one byte short, refused: {figures[0]}"


def unread_downloads(lab, scale):
    count, figures = int(600 * scale), []
    for window in 2**24, 0:
        jail = start(lab)
        with watched(jail, scale, figures):
            assert jail.do("unread_downloads", count, window) == count
            assert jail.do("fetch")
        assert jail.finish().blocked == []
    return (
        f"{count} HTTP/2 connections with 10 unread downloads each, none refused: {figures[0]}; "
        f"with closed windows: {figures[1]}"
    )


def too_many_inspected(lab, scale):
    """Not scaled, since it is about the total."""
    count, jail, figures = 1000, start(lab), []
    with watched(jail, scale, figures):
        jail.do("unread_downloads", count, 1)
    assert jail.finish().refusals(reason="limit")
    return f"{count:,} such connections, the last of them refused as `limit`: {figures[0]}"


def windows_and_trailers(lab, scale):
    """Not scaled either: uncounted, these few would pass the bound."""
    count, jail, figures = 40, start(lab), []
    with watched(jail, scale, figures):
        jail.do("waiting_trailers", count)
        jail.do("windows_taken_back", count)
    assert jail.finish().refusals(reason="limit")
    return f"{count} that take their window back, and {count} with 100 long trailers: {figures[0]}"


def pipelined_heads(lab, scale):
    count, figures = int(30 * scale), []
    for fields in 13_000, 999:
        jail = start(lab)
        with stalled_server(lab), watched(jail, scale, figures):
            jail.do("plain_heads", count, fields, 64, True)
        assert jail.finish().refusals(reason="malformed") == count * (fields > 1000)
    return (
        f"{count} connections to a stalled server with 64 heads of 13,000 fields each, refused: "
        f"{figures[0]}; of 1,000 fields, let through: {figures[1]}"
    )


def unfinished_heads(lab, scale):
    count, jail, figures = int(8000 * scale), start(lab), []
    with watched(jail, scale, figures):
        jail.do("plain_heads", count, 100, 1, False)
        wait_until(lambda: '"reason":"limit"' in jail.running.log.read_text(), "a refusal")
        assert jail.do("fetch")
    refused = jail.finish().refusals(reason="limit")
    assert refused
    return f"{count:,} unfinished heads of 60 KB, {refused:,} refused as `limit`: {figures[0]}"


def long_paths(lab, scale):
    count, figures = int(3000 * scale), []
    rules = "".join(f"  - https://www.example.com/**/secret{n}/**\n" for n in range(count))
    jail = start(lab, f"{POLICY}deny:\n{rules}")
    with watched(jail, scale, figures):
        assert jail.do("long_paths", 10) == [200] * 10
    assert jail.finish().blocked == []
    return f"{count:,} deny paths and 10 requests with an 8 KB path: {figures[0]}"


def paused_downloads(lab, scale):
    count, jail, figures = int(80 * scale), start(lab), []
    with watched(jail, scale, figures):
        assert jail.do("pause_downloads", require("node"), count)
    jail.finish()
    return f"Node pauses {count} downloads and reads one more on the same connection: {figures[0]}"


def through_the_api(lab, scale):
    prepare(lab)
    lines = []
    # Many more slow events would fill the log's backlog, where new requests are meant to wait.
    for count, pause in (int(3000 * scale), 0.01), (int(100_000 * scale), 0):
        runner, figures = lab.runner(), []
        policy = runner.write("policy.yaml", POLICY)
        process = runner.popen([PYTHON, "-c", THROUGH_THE_API, CLIENT, policy, str(pause)])
        jail = Loaded(Running(process, None), pid=int(process.stdout.readline()))
        with watched(jail, scale, figures):
            jail.do("churn", count)
        output, errors = process.communicate(timeout=600)
        assert process.returncode == 0, errors
        closes, growth = map(float, output.split())
        assert closes > count and growth < 5
        lines.append(
            f"{count:,} requests, {pause * 1e3:.0f} ms for each event, caller {growth:+.1f} MiB: "
            f"{figures[0]}"
        )
    return f"the Python API with `keep_events=False`; {'; '.join(lines)}"


CHECKED = (
    huge_frames,
    unread_downloads,
    too_many_inspected,
    windows_and_trailers,
    pipelined_heads,
    unfinished_heads,
    long_paths,
    paused_downloads,
    through_the_api,
)
