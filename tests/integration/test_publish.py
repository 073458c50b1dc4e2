"""`publish` puts a port of the jail on the host's loopback, and nowhere else."""

import socket

import pytest

from tests.integration.both_ends import PATIENCE
from tests.lab import HOST, PYTHON, wait_until

SERVER = """
import socket, sys
address, size, clients = sys.argv[1], *map(int, sys.argv[2:])
family = socket.AF_INET6 if ":" in address else socket.AF_INET
with socket.create_server((address, 3000), family=family) as listener:
    print("listening", flush=True)
    for _ in range(clients):
        with listener.accept()[0] as connection:
            connection.sendall(b"x" * size)
"""


def serve(jail, entry, address="127.0.0.1", size=1, clients=1):
    """Returns the running jail and the host's port."""
    command = [PYTHON, "-c", SERVER, address, size, clients]
    running = jail.popen(command, options=["--publish", entry])
    assert running.process.stdout.readline() == "listening\n"
    (event,) = wait_until(
        lambda: [event for event in running.events if event.event == "publish"], "the log"
    )
    assert event.jail_port == 3000
    return running, event.host_port


def download(address, port):
    with socket.create_connection((address, port), PATIENCE) as client:
        return client.makefile("rb").read()


@pytest.mark.parametrize("address", ["127.0.0.1", "::1", "0.0.0.0", "192.0.0.2"])
def test_the_port_is_on_the_hosts_loopback_only(jail, address):
    running, port = serve(jail, "3000", address, clients=2)
    assert port == 3000
    for outer_address in HOST:
        with pytest.raises(ConnectionRefusedError):
            download(outer_address, port)
    assert download("127.0.0.1", port) == download("::1", port) == b"x"
    assert running.finish().returncode == 0
    with pytest.raises(ConnectionRefusedError):
        download("127.0.0.1", port)


def test_port_0_picks_a_free_port_and_says_which(jail):
    running, port = serve(jail, "0:3000")
    assert download("127.0.0.1", port) == b"x"
    assert f"localhost:{port}" in running.finish().stderr


def test_what_a_server_sends_just_before_it_exits_arrives_whole(jail):
    size = 20_000_000
    running, port = serve(jail, "0:3000", size=size)
    received = 0
    with socket.socket() as client:
        client.settimeout(PATIENCE)
        # A slow reader leaves data queued in the jail when the server ends.
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.connect(("127.0.0.1", port))
        while data := client.recv(128):
            received += len(data)
    assert received == size
    assert running.finish().returncode == 0


def test_a_port_that_nothing_serves_resets_the_client(jail):
    running = jail.popen("echo started; cat", policy="publish: [3000]")
    assert running.process.stdout.readline() == "started\n"
    with pytest.raises(ConnectionResetError):
        download("127.0.0.1", 3000)
    assert running.finish().returncode == 0


def test_a_taken_port_stops_the_run(jail):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = jail.run("echo ran", options=["--publish", f"{port}:3000"])
    assert (done.returncode, done.stdout) == (125, "")
    assert f"port {port}: Address already in use" in done.stderr
    assert "0:3000" in done.stderr


def test_a_port_cannot_be_both_published_and_the_hosts(jail):
    done = jail.run("echo ran", allow=["localhost:3000"], options=["--publish", "3000"])
    assert (done.returncode, done.stdout) == (125, "")
    assert "cannot be published too" in done.stderr
