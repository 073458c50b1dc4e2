"""A killed process, a full disk or too few descriptors never leave the command unwatched."""

import os
import shlex
import signal
import time

import pytest

from netjail.net.time_limits import HANDSHAKE_SECONDS
from tests.integration.commands import curl, get
from tests.integration.process import session
from tests.integration.process.wrappers import after, refusing
from tests.lab import GREETING, NETJAIL, PYTHON, TIME_SCALE, WEB, read_log

SMALL_DISK = "mkdir disk; mount -t tmpfs -o size=4k small disk"
RUN_WITH_LOG = [NETJAIL, "run", "--quiet", "--log", "disk/log.jsonl", "--"]

# Sends all of its requests before it reads any answer.
BURST = f"""
import socket, sys
requests = [b"GET /%d HTTP/1.1\\r\\nHost: %b\\r\\n\\r\\n" % (n, (sys.argv[1] % {{"n": n}}).encode())
            for n in range(300)]
servers = []
for number in range(int(sys.argv[2])):
    servers.append(socket.create_connection(("{WEB.v4}", 80)))
    servers[-1].sendall(requests[number][:4])  # or its silence could be refused before its turn
    requests[number] = requests[number][4:]
for number, request in enumerate(requests):
    servers[number % len(servers)].sendall(request)
input()
"""


def assert_failed_plainly(done, cause):
    assert done.returncode == 125, done.stderr
    assert cause in done.stderr
    assert all(line.startswith("netjail: ") for line in done.stderr.splitlines()), done.stderr


def kill_mid_run(jail, victim):
    running = jail.popen("setsid sleep 600 & echo ready; sleep 600")
    assert running.process.stdout.readline() == "ready\n"
    os.kill(session.roles(running.process.pid)[victim], signal.SIGKILL)
    done = running.finish()  # both sleeps hold its pipes open for as long as they live
    session.wait_until_empty(running.process.pid)
    return done


def test_the_jail_ends_with_the_supervisor(jail):
    assert kill_mid_run(jail, "supervisor").returncode == -signal.SIGKILL


@pytest.mark.parametrize("victim", ["keeper", "init"])
def test_the_run_fails_if_another_of_its_processes_is_killed(jail, victim):
    done = kill_mid_run(jail, victim)
    assert_failed_plainly(done, "was killed")
    assert done.select(event="exit", signal=signal.SIGKILL)


def test_the_run_stops_if_the_policy_loader_is_killed(jail, work):
    policy = work / "policy.yaml"
    os.mkfifo(policy)
    running = jail.popen("touch ran", policy=policy)
    with policy.open("w"):  # returns once the loader has opened it, and keeps it waiting
        os.kill(session.roles(running.process.pid)["policy loader"], signal.SIGKILL)
        done = running.finish()
    assert_failed_plainly(done, "the process that reads the policy was killed")
    assert not (work / "ran").exists()
    session.wait_until_empty(running.process.pid)


def test_a_full_disk_under_the_log_stops_the_run(direct, work):
    full_disk = after(f"{SMALL_DISK}; cat /dev/zero > disk/filler 2> /dev/null || true")
    assert_failed_plainly(direct.run([*full_disk, *RUN_WITH_LOG, "touch", "ran"]), "No space left")
    assert not (work / "ran").exists()


def test_a_disk_that_fills_up_ends_the_command(direct, work):
    script = "touch ran; getent hosts $(seq -f name%g.example 500); sleep 600"
    done = direct.run([*after(SMALL_DISK), *RUN_WITH_LOG, "sh", "-c", script])
    assert_failed_plainly(done, "No space left")
    assert (work / "ran").exists()


@pytest.mark.parametrize(
    ("options", "host", "connections"),
    [
        (["--allow", "api.example.com"], "api.example.com", 300),
        (["--allow", "*.example.com"], "n%(n)d.example.com", 300),
        (["--mode", "audit"], "api.example.com", 300),
        (["--allow", "{host: api.example.com, methods: [GET]}"], "api.example.com", 1),
    ],
    ids=["connections", "names", "audit", "inspected"],
)
def test_nothing_leaves_once_the_disk_is_full(direct, world, work, options, host, connections):
    for name in "*.example.com", "api.example.com":
        world.dns.set(name, WEB.v4)  # one address, or a slow dial would be raced by a second
    run = [*RUN_WITH_LOG[:-1], *options, "--", PYTHON, "-c", BURST, host, str(connections)]
    script = f"{shlex.join(map(str, run))} || status=$?; cp disk/log.jsonl .; exit $status"
    running = direct.popen([*after(SMALL_DISK.replace("4k", "16k")), "sh", "-c", script])
    assert running.wait(60 * TIME_SCALE) == 125, running.stderr.read()
    decisions = [event for event in read_log(work / "log.jsonl") if event.event == "decision"]
    lines = [event for event in decisions if event.protocol == "http"]
    dials = [event for event in read_log(work / "log.jsonl") if event.event == "dial"]
    assert len(world.seen.connections) <= len(dials) + sum("path" not in event for event in lines)
    assert len(world.seen.requests) <= len(lines) < 300
    assert world.seen.names <= {event.host for event in decisions}
    assert decisions or dials


def test_a_request_outlives_a_stop_of_the_supervisor(jail, direct):
    direct.write("request", get("api.example.com", "/", "Connection: close"))
    halves = "head -c 20 request; echo sent >&2; read _; tail -c +21 request"
    running = jail.popen(f"({halves}) | nc -N {WEB.v4} 80", allow=["api.example.com"])
    assert running.process.stderr.readline() == "sent\n"
    time.sleep(TIME_SCALE)  # nothing shows from outside when the first half has been read
    os.kill(running.process.pid, signal.SIGSTOP)
    time.sleep(HANDSHAKE_SECONDS + 2)
    os.kill(running.process.pid, signal.SIGCONT)
    time.sleep(0.2)  # for any timer that is overdue
    done = running.finish("\n")
    assert done.stdout.endswith(GREETING)
    assert done.blocked == []


def test_a_failed_fork_stops_the_run(direct):
    done = direct.run([*refusing("clone,clone3", "EAGAIN"), NETJAIL, "run", "--", "echo", "ran"])
    assert_failed_plainly(done, "ulimit -u")
    assert done.stdout == ""


@pytest.mark.parametrize("limit", [5, 11, 19, 22, 25])
def test_too_few_descriptors_stop_the_run(direct, limit):
    done = direct.run(f"ulimit -n {limit}; exec {NETJAIL} run -- echo ran")
    assert_failed_plainly(done, "ulimit -n")
    assert done.stdout == ""


def test_descriptors_running_out_refuse_connections_until_there_are_more(jail, direct, world):
    fetch = shlex.join(curl("--resolve", f"*:80:{WEB.v4}", "http://api.example.com/"))
    script = f"echo ready; read line; {fetch} || echo refused; read line; {fetch}"
    running = jail.popen(script, allow=["api.example.com"])
    assert running.process.stdout.readline() == "ready\n"

    def limit_supervisor(soft):
        direct.run(["prlimit", f"--pid={running.process.pid}", f"--nofile={soft}:"])

    in_use = set(map(int, os.listdir(f"/proc/{running.process.pid}/fd")))
    limit_supervisor(min(set(range(len(in_use) + 1)) - in_use))
    print(file=running.process.stdin, flush=True)
    assert running.process.stdout.readline() == "refused\n"
    assert world.seen.packets == []
    limit_supervisor(1000)
    done = running.finish("\n")
    assert done.stdout == GREETING
    assert done.refusals(reason="limit")
