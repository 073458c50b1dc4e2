"""Many connects at once. Each run counts what must hold, and returns a line of figures.

`scale` is 1 in the benchmark and less in the tests. Only the benchmark judges the times.
"""

import os
import signal
import subprocess
import time

from netjail.relay.tcp.held_connects import MAX_EARLY_DIALS
from tests.bench import wear
from tests.lab import PYTHON, SPARE, wait_until

NAME, PORT = "spare.example.com", 9000
POLICY = f"{wear.POLICY}  - {NAME}:{PORT}\n  - {SPARE.v4}:{PORT}\n  - silent.example.com:{PORT}\n"
SILENT = "93.184.215.41"  # nobody has it
# Echoes until its input ends, and then says how many connections it has had.
COUNTING_SERVER = f"""
import contextlib, resource, selectors, socket, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
listener = socket.create_server(("{SPARE.v4}", {PORT}), backlog=4096)
sources, count = selectors.DefaultSelector(), 0
sources.register(listener, selectors.EVENT_READ)
sources.register(sys.stdin, selectors.EVENT_READ)
print(flush=True)
while (ready := [key.fileobj for key, _ in sources.select(600)]) not in ([], [sys.stdin]):
    for source in ready:
        if source is listener:
            sources.register(listener.accept()[0], selectors.EVENT_READ)
            count += 1
        elif source is not sys.stdin:
            with contextlib.suppress(ConnectionError):
                if source.send(source.recv(100)):
                    continue
            sources.unregister(source)
            source.close()
print(count)
"""


def counting_server(lab):
    """Returns a function that ends the server, and gives its count."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    server = lab.world.start([PYTHON, "-c", COUNTING_SERVER], **pipes)
    assert server.stdout.readline()
    return lambda: int(server.communicate(timeout=60)[0])


def burst_of_connects(lab, scale):
    count, jail, figures = int(5000 * scale), wear.start(lab, POLICY), []
    reached = counting_server(lab)
    with wear.watched(jail, scale, figures):
        began = time.monotonic()
        jail.do("begin_connects", count, NAME, PORT)
        served = jail.do("finish_connects")
        seconds = time.monotonic() - began
    assert (counts := (served, reached())) == (count, count), counts
    done = jail.finish()
    assert done.blocked == []
    named = sum(bool(event.pid) for event in done.select(event="decision", port=PORT))
    return (
        f"{count:,} connects at once, all served in {seconds:.1f} s, each at the server once, "
        f"{named:,} named: {figures[0]}"
    )


def burst_of_closes(lab, scale):
    count, jail, figures = int(5000 * scale), wear.start(lab, POLICY), []
    close_all = counting_server(lab)
    jail.do("begin_connects", count, NAME, PORT)
    assert jail.do("finish_connects") == count
    with wear.watched(jail, scale, figures):
        assert close_all() == count
    assert len(jail.finish().select(event="close", port=PORT)) == count
    return f"a server closes {count:,} connections at once: {figures[0]}"


def burst_at_a_silent_server(lab, scale):
    count, jail = 1500, wear.start(lab, POLICY)
    lab.world.dns.set("silent.example.com", SILENT)
    jail.do("begin_connects", count, "silent.example.com", PORT)
    sockets = 2 * count - MAX_EARLY_DIALS  # a client that is held has none at the relay
    wait_until(lambda: jail.descriptors() - jail.idle_descriptors >= sockets, "the dials", 60)
    slowest = jail.do("timed_fetches", 30 if scale == 1 else 3)  # 30 meet the SYNs' repeats
    assert scale < 1 or slowest < wear.MAX_ECHO_SECONDS, slowest
    done = jail.finish()
    assert len({event.flow for event in done.select(port=PORT)}) == count
    return f"new requests while {count:,} connects wait, the slowest {slowest * 1e3:.0f} ms"


def burst_while_stopped(lab, scale):
    """The clients repeat their SYNs meanwhile, and every repeat is read afterwards."""
    count, jail = 200, wear.start(lab, POLICY)
    reached = counting_server(lab)
    os.kill(jail.running.process.pid, signal.SIGSTOP)
    try:
        jail.do("begin_connects", count, SPARE.v4, PORT)
        time.sleep(4.5)
    finally:
        os.kill(jail.running.process.pid, signal.SIGCONT)
    assert jail.do("finish_connects") == count
    jail.finish()
    assert (connections := reached()) == count, connections
    return f"{count} connects while the supervisor is stopped for 4.5 s, each at the server once"


CHECKED = (burst_of_connects, burst_of_closes, burst_at_a_silent_server, burst_while_stopped)
