"""Each function takes one sample from one contender. Clients time themselves where they can."""

import json
import re
import timeit
from ipaddress import ip_address
from pathlib import Path
from statistics import median
from time import perf_counter, sleep

from netjail.config.model import Policy, rulebook_of
from netjail.policy.decision import decide
from netjail.policy.target import Target
from tests.bench.contenders import PACKAGES
from tests.lab import NGINX, PYTHON, wait_until
from tests.lab.nginx import Nginx

GIB = 2**30
JAILS = 50
CURL = ("curl", "-fsS", "--http1.1")
_LOOKUPS = f"""
import socket, statistics, timeit
look_up = lambda: socket.getaddrinfo("{Nginx.name}", 443, type=socket.SOCK_STREAM)
print(statistics.median(timeit.repeat(look_up, number=1, repeat=2000)))
"""
_COMMANDS = """
import contextlib, statistics, subprocess, sys, timeit, netjail
with netjail.Jail() if sys.argv[1] == "Jail.run" else contextlib.nullcontext(subprocess) as runner:
    run = lambda: runner.run(["true"], check=True)
    print(statistics.median(timeit.repeat(run, number=1, repeat=200)))
"""
_DNS_CACHE_SECONDS = 5


def npm_install(contender) -> float:
    """With nothing cached. The time includes starting the command."""
    wanted = {"dependencies": dict.fromkeys(PACKAGES, "1.0.0")}
    contender.runner.run("rm -rf app && mkdir app").check_returncode()
    contender.runner.write("app/package.json", json.dumps(wanted))
    options = f"--prefix app --cache app/cache --registry {contender.https} --no-update-notifier"
    began = perf_counter()
    said = contender.output("npm", "install", "--no-audit", *options.split())
    assert f"added {len(PACKAGES)} packages" in said, said
    return (perf_counter() - began) * 1e3


def first_byte(contender) -> float:
    """Lookup, connection and handshake included."""
    sleep(_DNS_CACHE_SECONDS + 0.1)  # netjail's cache would save it a round trip
    report = "-w", "%{time_starttransfer}"
    return _median_ms(contender.output(*CURL, "-o", "/dev/null", *report, f"{contender.https}/"))


def command_from_python(contender) -> float:
    return float(contender.output(PYTHON, "-c", _COMMANDS, contender.name)) * 1e3


def start_up(contender) -> float:
    began = perf_counter()
    contender.output("true")
    return (perf_counter() - began) * 1e3


def bulk(scheme: str, direction: str, contender, version: str = "--http1.1") -> float:
    base = getattr(contender, scheme)
    transfer = ["-T", "files/big", f"{base}/upload"] if direction == "upload" else [f"{base}/big"]
    report = f"%{{size_{direction}}} %{{time_total}}"
    size, seconds = contender.output(
        *CURL, version, "-o", "/dev/null", "-w", report, *transfer
    ).split()
    assert int(size) == GIB
    return GIB / float(seconds) / 1e6


def http3_download(contender) -> float:
    """By ngtcp2's example client, which cannot time itself. The file goes to a tmpfs."""
    fetch = f"gtlsclient -q --exit-on-all-streams-close --download . {Nginx.name} 443"
    script = f"date +%s.%N; {fetch} {contender.https}/big; date +%s.%N; stat -c %s big; rm big"
    began, ended, size = map(float, contender.output("sh", "-ec", script).split())
    assert size == GIB
    return GIB / (ended - began) / 1e6


def new_process_request(contender) -> float:
    fetch = f"{' '.join(CURL)} -o /dev/null -w '%{{time_total}} ' {contender.https}/"
    return _median_ms(contender.output("sh", "-ec", f"for _ in $(seq 40); do {fetch}; done"))


def new_connection_request(contender) -> float:
    fresh = "--no-sessionid", "-H", "Connection: close", "-w", "%{time_total} "
    return _median_ms(
        contender.output(*CURL, *fresh, "-o", "/dev/null", f"{contender.https}/?[1-100]")
    )


def keep_alive(contender) -> float:
    report = contender.output("wrk", "-t1", "-c32", "-d3s", f"{contender.https}/")
    assert "Non-2xx" not in report and "Socket errors" not in report, report
    return float(re.search(r"Requests/sec:\s+(\S+)", report)[1])


def repeated_lookup(contender) -> float:
    return float(contender.output(PYTHON, "-c", _LOOKUPS)) * 1e6


def decision(contender) -> float:
    rulebook = rulebook_of(Policy.load(contender.wrapper[-2]))
    target = Target("tls", Nginx.name, ip_address(NGINX.v4), 443)
    assert decide(rulebook, target).passes
    return timeit.timeit(lambda: decide(rulebook, target), number=20_000) / 20_000 * 1e6


def idle_memory(contender) -> float:
    """Every process but the command itself."""
    jails = []
    for _ in range(JAILS):
        jails.append(contender.runner.popen([*contender.wrapper, "sh", "-c", "echo; exec cat"]))
        assert jails[-1].stdout.readline()
    wait_until(lambda: all(any(map(_is_cat, family_of(x.pid))) for x in jails), "the commands")
    kib = sum(_pss(pid) for jail in jails for pid in family_of(jail.pid) if not _is_cat(pid))
    for jail in jails:
        jail.communicate(timeout=60)
    return kib / 1024 / JAILS


def memory_added(contender) -> float:
    """To the supervisor's peak, by a download and an upload in each version of HTTP."""
    fetch = f"curl -fsS -o /dev/null $version {contender.https}"
    each = "for version in --http1.1 --http2; do"
    script = f"""{each} {fetch}/; done; echo; read _
        {each} {fetch}/big; {fetch}/upload -T files/big; done"""
    jail = contender.runner.popen([*contender.wrapper, "sh", "-ec", f"{script}; echo; read _"])
    peaks = []
    for _ in range(2):
        assert jail.stdout.readline()
        peaks.append(
            int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{jail.pid}/status").read_text())[1])
        )
        print(file=jail.stdin, flush=True)
    jail.communicate(timeout=60)
    return (peaks[1] - peaks[0]) / 1024


def family_of(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for each in lists for child in each.read_text().split()]
    return [pid, *(member for child in children for member in family_of(child))]


def _is_cat(pid: int) -> bool:
    return Path(f"/proc/{pid}/comm").read_text() == "cat\n"


def _pss(pid: int) -> int:
    return int(re.search(r"Pss:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[1])


def _median_ms(seconds: str) -> float:
    return median(map(float, seconds.split())) * 1e3
