import subprocess
from pathlib import Path

import pytest

from tests.lab import PYTHON

HERE = Path(__file__).parent


@pytest.fixture
def exchange():
    """The command for one socket. A step is bytes to send, "wait" or "pause"."""

    def command(host, port, *steps):
        words = (step.hex() if isinstance(step, bytes) else step for step in steps)
        return [PYTHON, str(HERE / "datagrams.py"), host, str(port), *words]

    return command


@pytest.fixture
def echoes(world):
    """Starts echo servers on a port of some addresses, and returns all that they get."""
    heard = []

    def start(port, *addresses):
        for address in addresses:
            world.serve_udp(address, port, lambda datagram: heard.append(datagram) or datagram)
        return heard

    return start


@pytest.fixture
def serve_http3(lab, world):
    def start(address, *words):
        identity = lab.ca.issue("*.example.com")
        command = [PYTHON, HERE / "http3.py", "serve", address, *identity, *words]
        assert world.start(command, stdout=subprocess.PIPE).stdout.readline()

    return start
