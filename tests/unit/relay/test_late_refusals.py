"""What turns out to be forbidden only after a connection was admitted still gets no byte."""

import asyncio
from ipaddress import ip_address
from unittest.mock import AsyncMock, patch

import pytest

from netjail.policy.flow import Flow
from netjail.policy.target import Target
from netjail.relay import upstream
from netjail.relay.refusals import Refused
from tests.unit.relay.rig import PUBLIC, Rig, rulebook_for

NAME = "a.example.com"


@pytest.mark.parametrize(
    ("protocol", "port", "rule"),
    [("tls", 443, NAME), ("http", 80, NAME), ("tcp", 22, f"{NAME}:22")],
)
def test_an_address_that_is_denied_during_the_dial(protocol, port, rule):
    rig = Rig(rulebook_for(allow=[rule]))
    denying = rulebook_for(allow=[rule], deny=[PUBLIC])
    rig.during_dial = lambda: setattr(rig.admission, "rulebook", denying)
    asyncio.run(rig.visit(Target(protocol, NAME, None, port)))
    assert (rig.server.heard, rig.refusals) == (b"", ["denied"])


@pytest.mark.parametrize(("protocol", "port"), [("tls", 443), ("http", 80)])
def test_a_host_that_must_be_inspected_where_there_is_no_inspector(protocol, port):
    rig = Rig(rulebook_for(allow=[{"host": NAME, "inspect": True}]))
    rig.inspection = None
    asyncio.run(rig.visit(Target(protocol, NAME, None, port)))
    assert (rig.server.heard, rig.refusals) == (b"", ["uninspectable"])


def test_a_name_whose_address_turns_out_to_be_the_proxys():
    rig = Rig(rulebook_for(allow=[f"{NAME}:3128"], proxy="http://proxy.test:3128"))
    rig.zone.proxy_addresses = AsyncMock(return_value=[ip_address(PUBLIC)])

    async def connect():
        grant = await rig.admission.admit(Flow(3128).identified_as(NAME))
        await upstream.dial_proxy(rig.admission, rig.poller, grant, needs_tunnel=True)

    with patch("netjail.net.dialler.connect_any") as dial, pytest.raises(Refused) as refusal:
        asyncio.run(connect())
    assert refusal.value.decision.reason == "proxy-port"
    dial.assert_not_called()
