"""A held `connect` waits for its server and for nothing else, and is dealt with once."""

import os
import signal
import socket
import struct
import time
from contextlib import contextmanager

import pytest

from netjail.net.socket_tables import ends_of, peer_name
from tests.lab import EVIL, METADATA, PYTHON, SPARE, WEB, echo, wait_until

# Old processes with many descriptors, all of which a search for an unknown socket looks at.
CROWD = """
import ctypes, os, socket, subprocess, sys, time
spare = [os.open("/dev/null", os.O_RDONLY) for _ in range(200)]
crowd = [subprocess.Popen(["sleep", "200"], pass_fds=spare) for _ in range(40)]
for descriptor in spare:
    os.close(descriptor)
def begin(address, port):
    client = socket.socket()
    client.setblocking(False)
    client.connect_ex((address, port))
    return client
"""
CONNECT_ON_REQUEST = """
import socket, sys
print(flush=True)
input()
client = socket.socket()
client.settimeout(60)
print(client.connect_ex((sys.argv[1], 7)), flush=True)
"""


def python(code, *arguments):
    return [PYTHON, "-c", code, *arguments]


@contextmanager
def stopped(running):
    os.kill(running.process.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(running.process.pid, signal.SIGCONT)


def test_a_connect_whose_program_is_hard_to_find_is_not_overtaken(jail, world):
    for port in 7, 8:
        world.serve(SPARE.v4, port, echo)
    script = f"""{CROWD}
easy = socket.create_connection(("{SPARE.v4}", 8))
easy.close()
print(flush=True)
input()
if not os.fork():
    ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # PR_SET_DUMPABLE
    hidden = begin("{SPARE.v4}", 7)
    os.kill(os.getpid(), {signal.SIGSTOP.value})
os.waitpid(-1, os.WUNTRACED)
easy = begin("{SPARE.v4}", 8)
print(flush=True)
input()"""
    running = jail.popen(python(script), allow=[f"{SPARE.v4}:7-8"])
    assert running.process.stdout.readline()
    with stopped(running):  # so that both SYNs are read together
        print(file=running.process.stdin, flush=True)
        assert running.process.stdout.readline()
    wait_until(lambda: len(world.seen.connections) == 3, "the dials")
    assert [event.port for event in running.finish("\n").select(event="dial")] == [8, 7, 8]


def test_a_program_that_is_found_during_the_dial_is_named_from_then_on(jail, world):
    world.serve(SPARE.v4, 7, echo)
    world.blackhole(SPARE.v4)
    script = f"{CROWD}\nsocket.create_connection(('{SPARE.v4}', 7)); print(os.getpid())"
    running = jail.popen(python(script), allow=[f"{SPARE.v4}:7"])
    wait_until(lambda: sum(packet.opens_connection for packet in world.seen.packets) > 1, "SYNs")
    world.add_address(SPARE.v4)
    done = running.finish()
    assert done.select(event="decision", port=7, pid=int(done.stdout))


def test_a_refused_lookup_is_named_in_a_crowd(jail):
    script = f"{CROWD}\nprint(os.getpid()); socket.gethostbyname('evil.example')"
    done = jail.run(python(script))
    assert done.refusals(host="evil.example", pid=int(done.stdout)) == done.refusals() > 0


def test_a_stop_does_not_end_a_dial_that_is_under_way(jail, world):
    world.serve(SPARE.v4, 7, echo)
    world.blackhole(SPARE.v4)
    running = jail.popen(python(CONNECT_ON_REQUEST, SPARE.v4), allow=[f"{SPARE.v4}:7"])
    print(file=running.process.stdin, flush=True)
    wait_until(lambda: world.seen.reached(SPARE.v4), "the dial")
    with stopped(running):
        world.add_address(SPARE.v4)
        time.sleep(3.5)
    done = running.finish()
    assert (done.stdout.split(), world.seen.connections) == (["0"], [(SPARE.v4, 7)])


@pytest.mark.parametrize("address", [SPARE.v4, METADATA.v4])
def test_a_syn_that_was_repeated_during_a_stop_is_one_try(jail, address):
    running = jail.popen(python(CONNECT_ON_REQUEST, address), allow=[f"{SPARE.v4}:7"])
    assert running.process.stdout.readline()
    with stopped(running):
        print(file=running.process.stdin, flush=True)
        time.sleep(1.5)
    assert sum(each.get("count", 1) for each in running.finish().select(event="decision")) == 1


@pytest.mark.parametrize("port", [22, 443])
def test_a_connect_that_is_given_up_at_once_is_refused_on_record(jail, world, port):
    script = f"""import socket
for server in [("{EVIL.v4}", {port}), ("{WEB.v4}", 80)] * 20:
    with socket.socket() as client:
        client.setblocking(False)
        client.connect_ex(server)"""
    done = jail.run(python(script), allow=[f"{WEB.v4}:80"])
    assert done.refusals(address=EVIL.v4, port=port) == done.refusals() == 20
    assert not world.seen.reached(EVIL.v4)


def test_a_client_that_has_reset_its_connection_is_still_recognised(lab, family):
    """Or it would be on record twice: as a new one, and as one that never came."""
    kind, address = (socket.AF_INET, "127.0.0.1") if family == 4 else (socket.AF_INET6, "::1")
    with socket.create_server((address, 0), family=kind) as listener:
        own = listener.getsockname()[:2]
        with socket.create_connection(own) as client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            expected = ends_of(socket.IPPROTO_TCP, client.getsockname(), own)
        with listener.accept()[0] as accepted:
            with pytest.raises(ConnectionResetError):
                accepted.recv(1)
            assert ends_of(socket.IPPROTO_TCP, peer_name(accepted), own) == expected
