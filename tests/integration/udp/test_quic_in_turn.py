"""One socket makes many QUIC connections, and pads them as Firefox does."""

import pytest

from tests.integration.udp import http3
from tests.integration.udp.test_quic import FIRST, HELLO, NAME, RULE
from tests.lab import PYTHON, SPARE
from tests.unit.wire.quic import crypto, hello, initial

COUNT = 40


@pytest.fixture(autouse=True)
def _address(world):
    world.dns.set(NAME, SPARE.v4)


@pytest.mark.parametrize("retry", ["", "retry"])
def test_closed_connections_do_not_count(jail, serve_http3, retry):
    serve_http3(SPARE.v4, retry)
    command = [PYTHON, http3.__file__, "in-turn", NAME, str(COUNT)]
    done = jail.run(command, allow=[RULE])
    assert (done.stdout, done.blocked) == (f"{COUNT}\n", []), done.stderr
    assert len(done.select(event="close", protocol="udp")) == 1


def test_nothing_is_added_to_a_forgotten_connection_and_the_rest_go_on(jail, echoes, exchange):
    heard = echoes(443, SPARE.v4)
    others = [initial(crypto(HELLO), first_id=b"number %d" % n) for n in range(17)]
    spliced = initial(crypto(hello(NAME.encode(), size=99)))
    steps = [step for each in (FIRST, *others[:-1]) for step in (each, "wait")]
    done = jail.run(exchange(NAME, 443, *steps, spliced, others[-1], "wait"), allow=[RULE])
    assert heard == [FIRST, *others]
    assert done.refusals() == done.refusals(reason="limit") == 1


def test_an_initial_with_scones_indication_passes(jail, echoes, exchange):
    echoes(443, SPARE.v4)
    datagram = FIRST + b"\xc8\x13"
    done = jail.run(exchange(NAME, 443, datagram, "wait"), allow=[RULE])
    assert (done.stdout, done.blocked) == (datagram.hex() + "\n", [])
