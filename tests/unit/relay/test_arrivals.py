import asyncio
import socket
from ipaddress import ip_address
from unittest.mock import Mock

from netjail.policy.flow import Flow
from netjail.policy.index import RuleIndex
from netjail.policy.rules import parse_rule
from netjail.policy.target import Answer
from netjail.relay import arrivals
from netjail.relay.programs import Search
from netjail.wire.packets import Ends
from tests.unit.relay.rig import PUBLIC, Rig, rulebook_for

ENDS = Ends(socket.IPPROTO_TCP, ip_address("192.0.0.2"), 20000, ip_address(PUBLIC), 22)
ONCE = Answer(RuleIndex([parse_rule(f"{PUBLIC}:22")]))
ALLOWED_ONCE = arrivals.Arrival(ENDS, Flow(22, ENDS.address, answer=ONCE), Search(None), True)


def test_an_answer_for_once_cannot_be_kept_for_later(monkeypatch):
    monkeypatch.setattr(arrivals, "_UNCLAIMED_SECONDS", 0)
    client = Mock(getpeername=lambda: ("192.0.0.2", 20000), getsockname=lambda: ("127.0.0.1", 4))

    async def scenario():
        expected = arrivals.Arrivals(Rig(rulebook_for(mode="ask")).admission, Mock())
        expected.expect(ALLOWED_ONCE, is_dialled=True)
        assert expected.claim(client, ENDS[3:]).answer.allows
        expected.expect(ALLOWED_ONCE, is_dialled=True)
        for _ in range(20):  # the time is counted in steps
            await asyncio.sleep(0.001)
        assert expected.claim(client, ENDS[3:]).answer.allows is None

    asyncio.run(scenario())
