"""After a HelloRetryRequest the client says hello again, and must name the same host."""

import pytest

from tests.integration.commands import curl, talk
from tests.integration.test_tls import client_hello, sni
from tests.lab import GREETING, PYTHON, SPARE, wait_until
from tests.lab.web import Site
from tests.unit.wire.test_server_hello import RETRY_RANDOM, server_hello

NAME = "spare.example.com"
FIRST = client_hello(sni(NAME))
BETWEEN = b"\x14\3\3\0\1\1" + b"\x17\3\3\0\5early"
WHEN_ASKED = """
import socket, sys
server = socket.create_connection((sys.argv[1], int(sys.argv[2])), 60)
server.sendall(bytes.fromhex(sys.argv[3]))
server.recv(4096)
server.sendall(bytes.fromhex(sys.argv[4]))
server.shutdown(socket.SHUT_WR)
server.recv(4096)
"""


@pytest.fixture(params=[443, 8443], ids=["tls", "opaque"])
def port(request, world):
    world.dns.set(NAME, SPARE.v4)
    return request.param


@pytest.mark.parametrize("waits", [True, False], ids=["when asked", "unasked"])
@pytest.mark.parametrize("name", [NAME, "evil.example", None])
def test_only_the_same_name_passes(jail, world, port, name, waits):
    received = []

    def ask_again(connection):
        stream = connection.makefile("rb")
        stream.read(len(FIRST))
        connection.sendall(server_hello(RETRY_RANDOM))
        received.append(stream.read())

    world.serve(SPARE.v4, port, ask_again)
    second = client_hello(sni(name)) if name else client_hello()
    command = talk(NAME, port, FIRST + BETWEEN + second)
    if waits:
        command = [PYTHON, "-c", WHEN_ASKED, NAME, port, FIRST.hex(), (BETWEEN + second).hex()]
    done = jail.run(command, allow=[f"{NAME}:{port}"], text=False)
    assert wait_until(lambda: received, "the end") == [BETWEEN + second * (name == NAME)]
    assert done.refusals(host=name, reason="host-changed") == (name != NAME)


def test_a_real_retry_works(lab, jail, world, port):
    context = lab.ca.server_context(NAME)
    context.set_ecdh_curve("secp384r1")
    world.serve(SPARE.v4, port, lambda connection: Site(world.seen, connection), context)
    # curl sends a key for its first group only.
    fetch = curl("--verbose", "--curves", "X25519:P-384", f"https://{NAME}:{port}/")
    done = jail.run(fetch, allow=[f"{NAME}:{port}"])
    assert done.stdout == GREETING
    assert done.stderr.count("Client hello") == 2
