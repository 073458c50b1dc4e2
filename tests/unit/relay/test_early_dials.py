"""Which client gets a server that was dialled before it spoke."""

import asyncio
import time
from ipaddress import ip_address
from unittest.mock import AsyncMock, Mock, patch

from netjail.policy.flow import Flow
from netjail.relay.tcp.carrier import Carrier
from netjail.relay.tcp.held_connects import MAX_EARLY_DIALS, EarlyDial, EarlyDials
from tests.unit.relay.rig import PUBLIC, End, Rig, rulebook_for

NAME = "a.example.com"


def test_a_client_gets_the_newest_server_and_not_one_that_was_left_over():
    async def scenario():
        rig, destination = Rig(rulebook_for(allow=[f"{PUBLIC}:22"])), (ip_address(PUBLIC), 22)
        dials = EarlyDials(rig.admission, rig.poller, lambda: 10)
        with patch("netjail.relay.upstream.dial", rig.dial):
            await dials.dial(destination, rig.admission.new_flow(*destination))
            await dials.dial(destination, rig.admission.new_flow(*destination))
        assert dials.claim(destination).server is rig.server

    asyncio.run(scenario())


def test_early_dials_are_bounded_and_count_against_the_jails_connections():
    roomy, nearly_full = EarlyDials(None, None, lambda: 10**6), EarlyDials(None, None, lambda: 3)
    assert roomy.has_room(MAX_EARLY_DIALS - 1) and not roomy.has_room(MAX_EARLY_DIALS)
    assert nearly_full.has_room(2) and not nearly_full.has_room(3)


def test_a_server_that_no_client_claims_is_closed_and_frees_its_place(monkeypatch):
    monkeypatch.setattr("netjail.relay.tcp.held_connects._UNCLAIMED_SECONDS", 0)

    async def scenario():
        rig, destination = Rig(rulebook_for(allow=[f"{PUBLIC}:22"])), (ip_address(PUBLIC), 22)
        dials = EarlyDials(rig.admission, rig.poller, lambda: 1)
        with patch("netjail.relay.upstream.dial", rig.dial):
            await dials.dial(destination, rig.admission.new_flow(*destination))
        rig.server.close = Mock()
        assert not dials.has_room(0)
        for _ in range(20):  # the time is counted in steps
            await asyncio.sleep(0.001)
        rig.server.close.assert_called_once()
        assert dials.has_room(0) and dials.claim(destination) is None

    asyncio.run(scenario())


def test_a_stop_of_the_supervisor_does_not_use_up_a_clients_time_to_come(monkeypatch):
    monkeypatch.setattr("netjail.relay.tcp.held_connects._UNCLAIMED_SECONDS", 0.1)

    async def scenario():
        rig, destination = Rig(rulebook_for(allow=[f"{PUBLIC}:22"])), (ip_address(PUBLIC), 22)
        dials = EarlyDials(rig.admission, rig.poller, lambda: 1)
        with patch("netjail.relay.upstream.dial", rig.dial):
            await dials.dial(destination, rig.admission.new_flow(*destination))
        time.sleep(0.2)
        for _ in range(3):
            await asyncio.sleep(0)
        assert dials.claim(destination)

    asyncio.run(scenario())


def test_a_request_with_the_proxys_password_never_goes_down_an_early_tunnel():
    async def scenario():
        rig = Rig(rulebook_for(allow=[NAME], proxy="http://user:password@proxy.test:3128"))
        grant = await rig.admission.admit(Flow(80).speaking("http").identified_as(NAME))
        tunnel, proxy = End(rig.poller), End(rig.poller)
        carrier = Carrier(rig.admission, End(rig.poller), grant, EarlyDial(grant, tunnel, None))
        with patch("netjail.relay.upstream.dial_proxy", AsyncMock(return_value=(proxy, None))):
            await carrier.carry(lambda server: server.send(b"password"), needs_tunnel=False)
        assert (tunnel.heard, proxy.heard) == (b"", b"password")

    asyncio.run(scenario())
