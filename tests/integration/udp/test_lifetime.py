"""Associations end, and those that the relay never saw are counted."""

import os
import signal
import time

from tests.integration.commands import one_after_another
from tests.integration.test_crafted_packets import jails_network
from tests.integration.udp.test_quic import UNFINISHED
from tests.integration.udp.test_udp import NAME, RULE
from tests.lab import EVIL, PYTHON, SPARE, kernel, read_log, wait_until

IMPATIENT_NETJAIL = """
from netjail.relay.udp import server
server.IDLE_SECONDS = server._SWEEP_SECONDS = 0.5
import netjail.__main__
"""
CRAMPED_NETJAIL = """
from netjail.relay.udp import server
server.MAX_ASSOCIATIONS = 2
import netjail.__main__
"""
# Sends to each address that a line of its input names.
SENDER = """
import socket, sys
client = socket.socket(type=socket.SOCK_DGRAM)
for line in sys.stdin:
    for address in line.split():
        client.sendto(address.encode().ljust(1000), (address, 4000))
    print(flush=True)
"""


def tell(running, *addresses):
    print(*addresses, file=running.process.stdin, flush=True)
    assert running.process.stdout.readline()


def test_an_idle_association_ends_and_the_next_datagram_starts_another(direct, echoes, exchange):
    echoes(4000, *SPARE)
    log = direct.work / "log.jsonl"
    netjail = [PYTHON, "-c", IMPATIENT_NETJAIL, "run", "--log", log, "--allow", RULE, "--"]
    running = direct.popen([*netjail, *exchange(NAME, 4000, b"ping", "pause", b"ping")])

    def closes():
        return [event for event in read_log(log) if event.event == "close"]

    wait_until(closes, "the association to end")
    assert running.communicate("\n", timeout=60) == ("", "")
    assert [close.sent for close in closes()] == [4, 4]


def test_an_idle_association_gives_way_although_an_older_one_is_busy(direct, echoes, exchange):
    echoes(4000, SPARE.v4)
    ping = exchange(SPARE.v4, 4000, b"ping", "wait")
    script = one_after_another(exchange(SPARE.v4, 443, UNFINISHED), ping, ping)
    netjail = [PYTHON, "-c", CRAMPED_NETJAIL, "run", "--allow", f"udp://{SPARE.v4}:443,4000", "--"]
    assert direct.run([*netjail, "sh", "-c", script]).stdout.split() == [b"ping".hex()] * 2


def test_a_port_that_the_kernel_reuses_does_not_inherit_its_association(jail, world, work, echoes):
    heard = echoes(4000, SPARE.v4)
    running = jail.popen([PYTHON, "-c", SENDER], allow=[f"udp://{SPARE.v4}:4000"])
    tell(running)
    with jails_network(work) as namespace, kernel.in_network(namespace.fileno()):
        for setting in "udp_timeout", "udp_timeout_stream":  # this jail's own
            with open(f"/proc/sys/net/netfilter/nf_conntrack_{setting}", "w") as file:
                file.write("1")
    tell(running, SPARE.v4)
    wait_until(lambda: heard, "the datagram")
    time.sleep(3)  # nothing shows when the kernel has forgotten
    tell(running, EVIL.v4)
    done = running.finish()
    assert done.refusals(address=EVIL.v4) == 1
    assert sum(close.sent for close in done.select(event="close")) == 1000
    assert not world.seen.reached(*EVIL)


def test_associations_that_overflow_the_queue_are_counted(jail, world):
    addresses = [f"10.2.{high}.{low}" for high in range(40) for low in range(1, 251)]
    running = jail.popen([PYTHON, "-c", SENDER], allow=[RULE])
    tell(running)
    os.kill(running.process.pid, signal.SIGSTOP)
    tell(running, *addresses)
    os.kill(running.process.pid, signal.SIGCONT)
    done = running.finish()
    assert done.refusals(reason="lost") > 0
    assert done.refusals() == len(addresses)
    assert world.seen.packets == []


def test_a_flood_to_one_refused_destination_is_counted_whole(jail, world):
    running = jail.popen([PYTHON, "-c", SENDER], allow=[RULE])
    tell(running)
    os.kill(running.process.pid, signal.SIGSTOP)
    tell(running, *[EVIL.v4] * 10_000)
    os.kill(running.process.pid, signal.SIGCONT)
    done = running.finish()
    assert done.refusals(reason="lost") > 0
    assert done.refusals() == 10_000
    assert not world.seen.reached(*EVIL)
