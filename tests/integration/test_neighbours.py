"""A browser uses one HTTP/2 or HTTP/3 connection for all the names that it found at an address."""

import pytest

from tests.integration.commands import one_after_another
from tests.integration.udp.conftest import HERE
from tests.integration.udp.test_quic import FIRST, NAME, NEIGHBOUR
from tests.lab import PYTHON, SPARE, WEB

# ALPN NAME... Looks the names up, and connects to the first. It goes on after a line of input.
CLIENT = """
import socket, ssl, sys
protocol, name, *others = sys.argv[1:]
address, *_ = map(socket.gethostbyname, [name, *others])
context = ssl.create_default_context()
context.set_alpn_protocols([protocol, "http/1.1"])

def connect(address):
    return context.wrap_socket(socket.create_connection((address, 443), 60), server_hostname=name)

def outcome(get_connection):
    try:
        connection = get_connection()
        connection.sendall(f"GET / HTTP/1.1\\r\\nHost: {name}\\r\\n\\r\\n".encode())
        return "served" if connection.recv(99) else "refused"
    except OSError:
        return "refused"

first = connect(address)
print(flush=True)
sys.stdin.readline()
print(outcome(lambda: first), outcome(lambda: connect(address)), outcome(lambda: connect(name)))
"""
CLOSED, OPEN = "refused refused served\n", "served served served\n"


@pytest.mark.parametrize(
    ("protocol", "looked_up", "denied", "outcomes"),
    [
        ("h2", [NEIGHBOUR], NEIGHBOUR, CLOSED),
        ("h2", [NEIGHBOUR], f"https://{NEIGHBOUR}/upload/**", CLOSED),
        ("h2", [NEIGHBOUR], f"{NEIGHBOUR}:22", OPEN),
        ("h2", [], NEIGHBOUR, OPEN),
        ("http/1.1", [NEIGHBOUR], NEIGHBOUR, OPEN),
    ],
    ids=["denied", "inspected", "another port", "never looked up", "one name to a connection"],
)
def test_no_connection_can_carry_a_name_that_is_denied_later(
    jail, world, protocol, looked_up, denied, outcomes
):
    world.dns.set("*.example.com", WEB.v4)
    # A path can be denied only on a host that is inspected somewhere from launch.
    inspected = (f"{{host: '{each}:8443', inspect: true}}" for each in (NAME, NEIGHBOUR))
    started = jail.start(allow=[NAME, NEIGHBOUR, *inspected])
    client = started.popen([PYTHON, "-c", CLIENT, protocol, NAME, *looked_up])
    assert client.stdout.readline()
    jail.netjail("deny", started.id, denied).check_returncode()
    assert client.communicate("\n", timeout=90)[0] == outcomes
    assert started.stop().refusals(host=NEIGHBOUR) == outcomes.count("refused")


def test_nor_can_quic(jail, world):
    world.dns.set("*.example.com", SPARE.v4)
    heard = []
    world.serve_udp(SPARE.v4, 443, lambda datagram: heard.append(datagram) or datagram)
    started = jail.start(allow=["udp://*.example.com:443"])

    def client(host, *steps):
        return [PYTHON, HERE / "datagrams.py", host, "443", FIRST.hex(), "wait", *steps]

    started.run(one_after_another(*(["getent", "ahostsv4", each] for each in (NAME, NEIGHBOUR))))
    first = started.popen(client(NAME, "pause", b"\x40 data".hex(), "wait"))
    assert first.stdout.readline()
    jail.netjail("deny", started.id, NEIGHBOUR).check_returncode()
    assert "refused" in first.communicate("\n", timeout=90)[1]
    assert "refused" in started.run(client(SPARE.v4)).stderr
    assert heard == [FIRST]
    assert started.stop().refusals(host=NEIGHBOUR, reason="denied") >= 2
