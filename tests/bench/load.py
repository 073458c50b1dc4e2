"""Load and fault runs. Each asserts what must hold, and returns a line of figures.

`scale` is 1 in the benchmark and a small fraction in the tests.
"""

import json
import os
import re
import resource
from pathlib import Path

from netjail.relay.tcp.held_connects import MAX_EARLY_DIALS
from netjail.relay.udp.server import MAX_ASSOCIATIONS
from tests.bench import load_client
from tests.lab import EVIL, METADATA, PYTHON, SILENCE, SPARE, Jail, wait_until

MAX_GROWTH_MIB = 40
POLICY = 'allow: [nginx.example.com, "*.example.net"]'


def start(lab, policy=POLICY, **options):
    """A jail that runs the load client, started with a soft limit of 1,024 descriptors."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    running = Jail(lab.runner()).popen(
        [PYTHON, load_client.__file__],
        policy=policy,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard)),
        **options,
    )
    return Loaded(running)


class Loaded:
    """Steers a running load client, and measures its supervisor."""

    def __init__(self, running, pid=None):
        self.running = running
        self._proc = Path(f"/proc/{pid or running.process.pid}")
        assert self.do("fetch")
        wait_until(lambda: self.sockets_to_servers() == 0, "the first connection to end")
        self.idle_descriptors, self.idle_mib = self.descriptors(), self.mib()

    def do(self, *words):
        print(json.dumps(words), file=self.running.process.stdin, flush=True)
        answer = self.running.process.stdout.readline()
        assert answer, self.running.finish().stderr
        return json.loads(answer)

    def sockets_to_servers(self):
        return len(re.findall(r"(?m):0050 01 ", (self._proc / "net/tcp").read_text()))

    def descriptors(self):
        return len(os.listdir(self._proc / "fd"))

    def mib(self, field="VmRSS"):
        return int(re.search(rf"{field}:\s+(\d+)", (self._proc / "status").read_text())[1]) / 1024

    def peak_growth(self):
        return self.mib("VmHWM") - self.idle_mib

    def cpu_seconds(self):
        return (
            sum(
                int((task / "schedstat").read_text().split()[0])
                for task in self._proc.glob("task/*")
            )
            / 1e9
        )

    def settle(self):
        wait_until(
            lambda: self.descriptors() <= self.idle_descriptors, "descriptors to be closed", 30
        )

    def finish(self):
        done = self.running.finish()
        assert done.returncode == 0 and "internal error" not in done.stderr, done.stderr
        assert len(done.stderr.splitlines()) < 25
        assert done.events[-1].blocked == done.refusals()
        return done


def many_at_once(lab, scale):
    count = max(600, int(5000 * scale))  # enough to pass the soft limit
    jail = start(lab, f"{POLICY}\nlimits: {{connections: {count}}}")
    assert jail.do("hold", count + 10) == count
    growth = jail.peak_growth()
    jail.do("release")
    jail.settle()
    assert jail.do("fetch")
    assert jail.finish().refusals(reason="limit") == 10
    return (
        f"{count:,} connections at once, all served, +{growth:.0f} MiB; 10 more refused and logged"
    )


def churn(lab, scale):
    count = int(100_000 * scale)
    jail = start(lab)
    slowest = jail.do("churn", count)
    jail.settle()
    growth = jail.mib() - jail.idle_mib
    assert growth < 5
    assert len(jail.finish().select(event="close", error=None)) == count + 1
    return (
        f"{count:,} short connections, none failed, slowest {slowest * 1e3:.0f} ms; then "
        f"+{growth:.1f} MiB, +0 descriptors"
    )


def slow_reader_and_stalled_handshakes(lab, scale):
    count = int(1000 * scale)
    with open(lab.nginx.files / "big", "wb") as file:
        file.truncate(2**30)
    jail = start(lab)
    assert jail.do("download_without_reading")
    jail.do("stall", count)
    assert jail.do("fetch")
    wait_until(
        lambda: jail.descriptors() <= jail.idle_descriptors + 2, "handshakes to time out", 60
    )
    growth = jail.peak_growth()
    assert growth < MAX_GROWTH_MIB
    assert jail.finish().refusals(reason="timeout") == count
    return (
        f"a stopped reader on 1 GiB and {count:,} stalled handshakes, each logged: "
        f"+{growth:.0f} MiB"
    )


def name_flood(lab, scale):
    count, cap = int(50_000 * scale), int(2000 * scale)
    lab.world.dns.set("*.example.net", "93.184.215.10")
    jail = start(lab, f"{POLICY}\nlimits: {{names: {cap}}}")
    jail.do("look_up", count, "evil.example")
    jail.do("look_up", count, "example.net")
    assert jail.do("fetch")
    growth = jail.peak_growth()
    assert growth < MAX_GROWTH_MIB
    done = jail.finish()
    assert (done.refusals(reason="not-allowed"), done.refusals(reason="limit")) == (
        count,
        count - cap,
    )
    return f"{2 * count:,} lookups of distinct names, every refusal logged: +{growth:.0f} MiB"


def packet_flood(lab, scale):
    count = int(500_000 * scale)
    jail = start(lab)
    jail.do("send_packets", count)
    assert jail.do("fetch")
    growth = jail.peak_growth()
    assert growth < MAX_GROWTH_MIB
    done = jail.finish()
    assert done.refusals() == count
    return (
        f"{count:,} rejected packets, all counted, {done.refusals(reason='lost'):,} as "
        f"`lost`: +{growth:.0f} MiB"
    )


def datagram_flood(lab, scale):
    count = max(MAX_ASSOCIATIONS + 500, int(10_000 * scale))
    jail = start(lab, "allow: [nginx.example.com, 'udp://10.1.0.0/16:4000']")
    with lab.world.capturing() as seen:
        jail.do("spray", count, "10.2")
        assert seen.packets == []
    jail.do("spray", count, "10.1")
    assert jail.do("fetch")
    assert jail.descriptors() <= jail.idle_descriptors + MAX_ASSOCIATIONS + 10
    growth = jail.peak_growth()
    assert growth < MAX_GROWTH_MIB
    done = jail.finish()
    passed = len(done.select(event="close", protocol="udp"))
    assert done.refusals() + passed == 2 * count and done.refusals() >= count
    return (
        f"datagrams to {count:,} blocked and {count:,} allowed destinations: {passed:,} passed, "
        f"the rest all counted, {done.refusals(reason='lost'):,} as `lost`: +{growth:.0f} MiB"
    )


def syn_flood(lab, scale):
    count = max(2 * MAX_EARLY_DIALS, int(50_000 * scale))
    lab.world.blackhole(*SPARE)
    lab.world.dns.set("silent.example.net", SPARE.v4)
    jail = start(lab)
    with lab.world.capturing() as seen:
        jail.do("abandon_connects", count, ["silent.example.net", EVIL.v4, METADATA.v4])
        assert jail.do("fetch")
        assert seen.reached(SPARE.v4) and not seen.reached(EVIL.v4, METADATA.v4)
    growth = jail.peak_growth()
    assert growth < MAX_GROWTH_MIB
    jail.settle()
    assert jail.finish().select(event="close", error="the client gave up waiting")
    return (
        f"{count:,} SYNs each to a silent, a blocked and a metadata address; only the first "
        f"dialled, and the next request served: +{growth:.0f} MiB"
    )


def dead_resolver(lab, scale):
    count = max(100, int(200 * scale))  # more than there are lookup threads
    lab.world.dns.set("*.example.net", SILENCE)
    lab.write_etc("resolv.conf", "nameserver 93.184.215.53\noptions timeout:30 attempts:1\n")
    jail = start(lab)
    jail.do("look_up", count, "example.net", False)
    slowest = jail.do("churn", 100)
    wait_until(
        lambda: any(each.get("error") for each in jail.running.events), "a word in the log", 60
    )
    assert "resolver" in jail.finish().stderr
    return (
        f"{count} lookups at a silent resolver, reported; 100 connections meanwhile, "
        f"slowest {slowest * 1e3:.0f} ms"
    )


def blocked_log(lab, scale):
    count = max(500, int(4000 * scale))  # more than a pipe holds, but under 4 MiB of lines
    pipe = lab.runner().work / "log"
    os.mkfifo(pipe)
    pipe.chmod(0o666)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        jail = start(lab, log=pipe)
        slowest = jail.do("churn", count)
        assert "not being read" in jail.running.process.stderr.readline()
        jail.running.process.stdin.close()
        os.set_blocking(reader.fileno(), True)
        assert reader.read().count(b'"event":"close"') == count + 1
    assert jail.running.process.wait(60) == 0
    return (
        f"{count:,} connections with the log's pipe unread, reported, no line lost, "
        f"slowest {slowest * 1e3:.0f} ms"
    )


def tenfold(lab, scale):
    """Figures only, since it is timed."""
    costs = []
    for count in int(1000 * scale), int(10_000 * scale):
        jail = start(lab)
        before = jail.cpu_seconds()
        jail.do("churn", count)
        jail.do("hold", count // 2)
        jail.do("look_up", count, "evil.example")
        costs.append((jail.cpu_seconds() - before, jail.peak_growth()))
        jail.finish()
    (cpu, mib), (more_cpu, more_mib) = costs
    return (
        f"ten times the connections, names and log lines: {more_cpu / cpu:.1f} times the "
        f"CPU time, {more_mib / mib:.1f} times the added memory"
    )


CHECKED = (
    many_at_once,
    churn,
    slow_reader_and_stalled_handshakes,
    name_flood,
    packet_flood,
    datagram_flood,
    syn_flood,
    dead_resolver,
    blocked_log,
)
