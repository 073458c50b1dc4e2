import asyncio

import pytest

from netjail.net.errors import OverLimit
from netjail.net.memory import HUGE_BODY_BYTES, LARGE_BODIES, LARGE_BODY_BYTES, MIB, Bodies, Room


def test_large_bodies_take_turns_and_a_tiny_one_passes_them():
    async def main():
        bodies = Bodies()
        rooms = [Room(bodies) for _ in range(40)]
        growing = [asyncio.ensure_future(room.grow(MIB)) for room in rooms]
        await asyncio.sleep(0)
        assert sum(x.done() for x in growing) == 24 + LARGE_BODIES
        with Room(bodies) as tiny:
            await asyncio.wait_for(tiny.grow(1000), 5)
        with pytest.raises(OverLimit):
            await rooms[24].receive(HUGE_BODY_BYTES)
        await rooms[24].grow(LARGE_BODY_BYTES)
        growing[25] = asyncio.ensure_future(rooms[25].grow(LARGE_BODY_BYTES))
        await asyncio.sleep(0)
        assert not growing[25].done()
        for room, task in zip(rooms, growing, strict=True):
            await asyncio.wait_for(task, 5)
            room.empty()
        assert (bodies.small.held, bodies.large.locked()) == (0, False)

    asyncio.run(main())


def test_a_body_that_stands_still_keeps_its_turn_only_while_nobody_waits(monkeypatch):
    monkeypatch.setattr("netjail.net.memory.STALL_SECONDS", 0.01)

    async def main():
        bodies = Bodies()
        *holders, late = [Room(bodies) for _ in range(LARGE_BODIES + 1)]
        for room in holders:
            await room.grow(20 * MIB)
        stopped = asyncio.ensure_future(holders[0].unless_stalled(asyncio.Event().wait()))
        await asyncio.sleep(0.2)
        assert not stopped.done()
        waiting = asyncio.ensure_future(late.grow(20 * MIB))
        with holders[0], pytest.raises(OverLimit, match="stood still"):
            await asyncio.wait_for(stopped, 5)
        await asyncio.wait_for(waiting, 5)
        assert bodies.waiting == 0

    asyncio.run(main())


def test_only_what_a_peer_has_sent_earns_the_largest_room():
    async def main():
        with (room := Room(Bodies())):
            await room.receive(513 * MIB)
        await room.receive(MIB)
        await room.grow(131 * MIB)
        with pytest.raises(OverLimit, match="132 MiB"):
            await room.grow(1)

    asyncio.run(main())
