"""`localhost:PORT` reaches that one port of the host's loopback."""

from contextlib import ExitStack, closing
from functools import partial

import pytest

from tests.integration.commands import curl, one_after_another, talk
from tests.lab import GREETING, StreamServer, echo
from tests.lab.web import Site


@pytest.fixture
def on_host():
    """Starts a server on the lab host's loopback and returns its port."""
    with ExitStack() as servers:

        def start(handler, address="127.0.0.1", tls=None):
            return servers.enter_context(closing(StreamServer(address, 0, handler, tls))).port

        yield start


@pytest.mark.parametrize("listens_on", ["127.0.0.1", "::1"])
def test_every_spelling_reaches_the_hosts_server_in_either_family(jail, on_host, listens_on):
    port = on_host(echo, listens_on)
    pings = (talk(host, port, b"\0ping") for host in ("localhost", "127.0.0.1", "::1"))
    done = jail.run(one_after_another(*pings), allow=[f"localhost:{port}"])
    assert done.stdout == "\0ping" * 3
    assert [event.rule for event in done.allowed] == [f"localhost:{port}"] * 3


def test_the_hosts_other_ports_stay_out_of_reach(jail, direct, on_host):
    accepted = []
    listed, other = on_host(echo), on_host(accepted.append)
    knock = talk("localhost", other, b"")
    assert "ConnectionRefusedError" in jail.run(knock, allow=[f"localhost:{listed}"]).stderr
    assert accepted == []
    assert direct.run(knock).returncode == 0


@pytest.mark.parametrize(
    ("rule_scheme", "scheme"), [("", "http"), ("http://", "http"), ("https://", "https")]
)
def test_a_web_client_may_name_localhost(jail, lab, world, on_host, rule_scheme, scheme):
    tls = lab.ca.server_context("localhost") if scheme == "https" else None
    authority = f"localhost:{on_host(partial(Site, world.seen), tls=tls)}"
    done = jail.run(curl(f"{scheme}://{authority}/"), allow=[rule_scheme + authority])
    assert done.stdout == GREETING, done.stderr


def test_an_allowed_name_does_not_lead_to_the_open_port(jail, world, on_host):
    accepted = []
    port = on_host(accepted.append)
    world.dns.set("api.example.com", "127.0.0.1")
    rules = [f"localhost:{port}", f"api.example.com:{port}"]
    done = jail.run(talk("api.example.com", port, b""), allow=rules)
    assert done.returncode != 0
    assert done.refusals(host="api.example.com", reason="this-host")
    assert accepted == []


def test_a_port_that_nothing_serves_is_no_refusal(jail):
    done = jail.run(curl("http://localhost:8123/"), allow=["localhost:8123"])
    assert done.returncode != 0
    assert done.blocked == []
    assert done.select(event="close", port=8123, error="Connection refused")
