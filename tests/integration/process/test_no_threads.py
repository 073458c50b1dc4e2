"""The jail shares its user's limit on processes, so it can leave the supervisor with no thread."""

import os

import pytest

from tests.lab import METADATA, NETJAIL, PYTHON, SILENCE, SPARE, WEB, read_log, require

WITHOUT_THREADS = """
import socket, subprocess, sys, threading
from contextlib import suppress
threading.stack_size(65536)
over, threads = threading.Event(), []
with suppress(RuntimeError):
    for _ in range(400):
        threads.append(threading.Thread(target=over.wait))
        threads[-1].start()
assert len(threads) < 400
for name in sys.argv[2:]:
    with suppress(OSError):
        socket.getaddrinfo(name, None, socket.AF_INET)
over.set()
for thread in threads[:-1]:
    thread.join()
subprocess.run(sys.argv[1], shell=True)
"""


@pytest.fixture
def run(direct, work, root):
    # The limit counts all of a user's threads, and every other worker runs its tests as `nobody`.
    direct.uid = 20_000 + os.getpid() % 40_000
    os.chown(work, direct.uid, direct.gid)

    def run(options, script, *names):
        limited = [require("prlimit"), "--nproc=300", NETJAIL, "run", "--log", "log", *options]
        done = direct.run([*limited, "--", PYTHON, "-c", WITHOUT_THREADS, script, *names])
        assert done.returncode == 0, done.stderr
        return done, {(x.host, x.reason) for x in read_log(work / "log") if "verdict" in x}

    return run


def test_a_refusal_is_still_logged_and_announced(run):
    done, decisions = run([], "true", "evil.example")
    assert ("evil.example", "not-allowed") in decisions
    assert "blocked evil.example" in done.stderr


def test_a_lookup_is_refused_and_holds_up_no_later_one(run, direct, world):
    requests = []
    world.serve(SPARE.v4, 3128, lambda connection: requests.append(connection.recv(4096)))
    world.dns.set("*.silent.example.net", SILENCE)
    world.dns.set("a.example.net", METADATA.v4)
    policy = direct.write("p.yaml", f'allow: ["*.example.net"]\nproxy: http://{SPARE.v4}:3128')
    fetch = f"curl -s --resolve a.example.net:80:{WEB.v4} http://a.example.net/"
    names = [f"n{number}.silent.example.net" for number in range(3)]
    _, decisions = run(["--policy", policy], fetch, *names)
    assert decisions >= {(names[0], "limit"), ("a.example.net", "metadata")}
    assert requests == []
