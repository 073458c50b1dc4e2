"""Real gRPC and WebSocket libraries, talking both ways at once."""

import pytest

from tests.integration.programs.service import ADDRESS, NAME, NAMES, SAMPLES
from tests.lab import PYTHON

GRPC = [PYTHON, SAMPLES / "grpc_echo.py"]
WEBSOCKET = [PYTHON, SAMPLES / "websocket_echo.py"]


@pytest.mark.parametrize(
    ("port", "is_secure"),
    # Below the ports that the kernel gives to clients, and not those of the case before.
    [(5051, False), (5061, True), (443, True)],
    ids=["clear", "mutual-tls", "mutual-tls-on-443"],
)
def test_grpc_streams(lab, world, run_beside_neighbours, port, is_secure):
    server = lab.ca.issue(*NAMES) if is_secure else ()
    client = lab.ca.issue("agent.example.com", client=True) if is_secure else ()
    world.start([*GRPC, "serve", f"{ADDRESS}:{port}", *server], (ADDRESS, port))
    done = run_beside_neighbours(lambda host, at: [*GRPC, "call", f"{host}:{at}", *client], port)
    assert done.stdout.split() == ["ONE", "TWO", "THREE", "OK"]


@pytest.mark.parametrize(
    ("scheme", "port", "rule"),
    [("ws", 80, NAME), ("wss", 443, NAME), ("ws", 8080, f"{NAME}:8080")],
    ids=["ws", "wss", "ws-on-8080"],
)
def test_a_websocket_talks_and_closes_cleanly(
    lab, world, run_beside_neighbours, scheme, port, rule
):
    identity = lab.ca.issue(*NAMES) if scheme == "wss" else ()
    world.start([*WEBSOCKET, "serve", ADDRESS, str(port), *identity], (ADDRESS, port))
    done = run_beside_neighbours(
        lambda host, at: [*WEBSOCKET, "call", f"{scheme}://{host}:{at}"], port, rule
    )
    assert done.stdout.splitlines() == ["IN FRAGMENTS", "True", "1000"]
