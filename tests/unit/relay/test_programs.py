"""The search for a socket's process: where it looks first, and how long it may go on."""

import asyncio
from types import SimpleNamespace

from netjail.linux.socket_owners import SocketOwners
from netjail.net.turns import Turns
from netjail.relay import programs
from netjail.relay.programs import MAX_STEPS_SAVED, STEPS_AT_ONCE, Programs


class Crowd:
    """In place of `Processes`. A socket's inode is its place: a pid and a descriptor."""

    def __init__(self, size):
        self.size, self.looks, self.listings = size, 0, 0

    def pids(self):
        self.listings += 1
        return self.pids_above(1)

    def pids_above(self, above):
        return list(range(above + 1, self.size + 1))

    def descriptors(self, pid):
        return range(10)

    def has_socket(self, pid, descriptor, inode):
        self.looks += 1
        return (pid, descriptor) == inode

    def describe(self, pid):
        return pid


def finder(crowd):
    found = Programs(SimpleNamespace(inode=lambda place: place), SocketOwners(crowd), Turns())

    async def find(place):
        crowd.looks = 0
        return await found.behind(place), crowd.looks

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
                assert found == pid and looks < 30

    asyncio.run(scenario())


def test_a_search_that_cannot_pause_never_lists_every_process():
    crowd = Crowd(5)
    found = Programs(SimpleNamespace(inode=lambda place: place), SocketOwners(crowd), Turns())
    assert (found.behind_at_once((0, 0)), found.behind_at_once((3, 1))) == (None, 3)
    assert crowd.listings == 0


def test_searches_that_fail_use_up_a_bounded_effort_and_blind_no_quick_one(monkeypatch):
    monkeypatch.setattr(programs, "STEPS_A_SECOND", 0)

    async def scenario():
        find = finder(Crowd(5000))
        looks = [(await find((0, 0)))[1] for _ in range(50)]
        assert sum(looks) <= MAX_STEPS_SAVED + 50 * STEPS_AT_ONCE
        assert (await find((5000, 3)))[0] == 5000

    asyncio.run(scenario())
