"""The search for a socket's process: where it looks first, and how long it may go on."""

import asyncio
from types import SimpleNamespace

from netjail.linux.processes import SocketOwners
from netjail.net.poller import Turns
from netjail.relay import programs
from netjail.relay.programs import MAX_STEPS_SAVED, STEPS_AT_ONCE, Programs


class Crowd:
    """In place of `Processes`. A socket's inode is its place: a pid and a descriptor."""

    def __init__(self, size, descriptors=10):
        self.size, self.looks, self.listings = size, 0, 0
        self.descriptions, self._descriptors = 0, descriptors

    def pids(self):
        self.listings += 1
        return self.pids_above(1)

    def pids_above(self, above):
        return list(range(above + 1, self.size + 1))

    def descriptors(self, pid):
        return range(self._descriptors)

    def socket_at(self, pid, descriptor):
        self.looks += 1
        return (pid, descriptor) if descriptor else None

    def describe(self, pid):
        self.descriptions += 1
        return pid


def programs_in(crowd):
    return Programs(SimpleNamespace(inode=lambda place: place), SocketOwners(crowd), Turns())


def finder(crowd):
    found = programs_in(crowd)

    async def find(place):
        crowd.looks = 0
        await (search := found.behind(place)).until_over()
        return search.process, crowd.looks

    return find


def test_a_new_process_and_a_recent_owner_are_found_without_searching_the_crowd():
    async def scenario():
        crowd = Crowd(1000)
        find = finder(crowd)
        assert (await find((2, 5)))[0] == 2
        for _ in range(20):
            crowd.size += 1
            for pid in crowd.size, 2:
                found, looks = await find((pid, 5))
                assert found == pid and looks < 50

    asyncio.run(scenario())


def test_many_searches_at_once_take_only_a_few_looks_at_once(monkeypatch):
    monkeypatch.setattr(programs, "STEPS_A_SECOND", 0)

    async def scenario():
        crowd = Crowd(5000)
        found = programs_in(crowd)
        assert all(found.behind((0, number)).is_under_way for number in range(100))
        assert 0 < crowd.looks <= 3 * STEPS_AT_ONCE

    asyncio.run(scenario())


def test_a_burst_in_any_order_shares_one_sweep():
    async def scenario():
        crowd, count = Crowd(2, descriptors=3000), 3000
        found = programs_in(crowd)
        searches = [found.behind((2, number * 1009 % count)) for number in range(1, count)]
        for search in searches:
            await search.until_over()
        assert {search.process for search in searches} == {2}
        assert crowd.looks < 50 * count  # a search of its own for each would take 1,500
        assert crowd.descriptions < count / 2

    asyncio.run(scenario())


def test_a_sweep_notes_the_rest_of_a_burst_for_those_that_come_later():
    async def scenario():
        find = finder(Crowd(2, descriptors=3000))
        assert (await find((2, 2000)))[0] == 2
        for _ in range(100):
            await asyncio.sleep(0)
        assert await find((2, 2900)) == (2, 1)

    asyncio.run(scenario())


def test_searches_that_fail_use_up_a_bounded_effort_and_blind_no_quick_one(monkeypatch):
    monkeypatch.setattr(programs, "STEPS_A_SECOND", 0)

    async def scenario():
        find = finder(Crowd(5000))
        looks = [(await find((0, 0)))[1] for _ in range(50)]
        assert sum(looks) <= MAX_STEPS_SAVED + 3 * STEPS_AT_ONCE
        assert (await find((5000, 3)))[0] == 5000

    asyncio.run(scenario())
