"""Which of the reported SYNs are dialled for, and in what order."""

import asyncio
import socket
from ipaddress import ip_address
from unittest.mock import AsyncMock, Mock

import pytest

from netjail.relay import marked_packets
from netjail.relay.arrivals import Arrivals
from netjail.relay.programs import Search
from netjail.relay.tcp import held_connects
from netjail.wire import netlink
from netjail.wire.packets import Syn
from tests.unit.relay.rig import PUBLIC, Rig, rulebook_for


@pytest.fixture
def dialled_for(monkeypatch):
    """Reports each batch of (source port, port) in turn. Returns the ports that were dialled."""
    monkeypatch.setattr(netlink, "logged_packets", lambda datagram: datagram.split(b"<next>"))

    def packet(source_port, port):
        header = source_port.to_bytes(2) + port.to_bytes(2) + bytes(8) + b"\x50\x02" + bytes(6)
        return Syn(ip_address("192.0.0.2"), ip_address(PUBLIC), header).as_packet()

    async def scenario(batches, kernel, nflog):
        rig, dials = Rig(rulebook_for()), Mock(dial=AsyncMock())
        arrivals = Arrivals(rig.admission, Mock(behind=lambda _: Search(None)))
        turns = rig.poller.turns
        held = held_connects.HeldConnects(rig.admission, arrivals, dials, turns, nflog, Mock())
        for batch in batches:
            kernel.send(b"<next>".join(packet(*ports) for ports in batch))
            for _ in range(200):
                await asyncio.sleep(0)
        await held.finish()
        return [call.args[0][1] for call in dials.dial.call_args_list]

    kernel, nflog = socket.socketpair(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
    with kernel, nflog:
        yield lambda *batches: asyncio.run(scenario(batches, kernel, nflog))


def test_a_repeat_that_is_read_after_the_answer_is_no_new_connect(dialled_for):
    assert dialled_for([(20000, 22)] * 2, [(20000, 22)]) == [22]


def test_but_a_client_whose_answer_was_lost_gets_another(dialled_for, monkeypatch):
    monkeypatch.setattr(marked_packets, "_ANSWERED_SECONDS", 0)
    assert dialled_for([(20000, 22)], [(20000, 22)], [(20000, 22)]) == [22, 22]


def test_a_burst_to_one_destination_keeps_no_other_waiting(dialled_for):
    ports = dialled_for([*((20000 + number, 22) for number in range(40)), (30000, 443)])
    assert ports == [22, 443, *[22] * 39]


def test_only_so_many_are_queued(dialled_for, monkeypatch):
    monkeypatch.setattr(held_connects, "MAX_QUEUED", 3)
    assert dialled_for([(20000 + number, 22) for number in range(5)]) == [22] * 3
