"""The supervisor's end of a connection keeps what a slow reader has not taken."""

import asyncio
import socket
from contextlib import closing

import pytest
import uvloop

from netjail.client.protocol import Logged
from netjail.host.control.connection import Connection

LINES = [Logged(str(number) * 100_000) for number in range(10)]


def with_a_backlog(scenario):
    async def main():
        ours, theirs = map(Connection, socket.socketpair())
        with closing(ours), closing(theirs):
            for line in LINES:
                ours.send(line)
            assert ours.unsent_bytes
            await asyncio.wait_for(scenario(ours, theirs), 30)
            assert ours.unsent_bytes == 0

    uvloop.run(main())


def test_a_slow_reader_gets_everything_in_order():
    async def scenario(ours, theirs):
        assert [(await theirs.receive(Logged)).message for _ in LINES] == LINES
        await ours.drain()

    with_a_backlog(scenario)


def test_nobody_waits_for_a_reader_that_has_gone():
    async def scenario(ours, theirs):
        theirs.close()
        await ours.drain()
        with pytest.raises(EOFError):
            await ours.receive(Logged)

    with_a_backlog(scenario)
