"""What `watch` is sent is worked out after the connection that it is about has been dealt with."""

import asyncio
import json
from types import SimpleNamespace
from unittest.mock import Mock

from netjail.host.control import watchers
from netjail.policy.target import Target
from netjail.relay.refusals import Refused
from tests.unit.relay.rig import Rig, rulebook_for

NAMES = [f"host{number}.example" for number in range(50)]


def watched():
    rig, lines = Rig(rulebook_for()), []
    network = SimpleNamespace(
        rulebook=rig.admission.rulebook,
        questions=rig.admission.questions,
        refusals=Mock(recent=list),
        traffic=lambda: {"sent": 0, "received": 0},
    )
    connection = Mock(send=lambda logged: lines.append(json.loads(logged.line)), unsent_bytes=0)
    told = watchers.Watchers(network, rig.recorder)
    told.add(connection)
    rig.recorder.listeners.append(told.tell)
    for name in NAMES:
        try:
            rig.admission.check(Target("dns", name))
        except Refused as refusal:
            rig.admission.log.refused(refusal)
    return told, lines


def test_no_suggestion_is_worked_out_on_the_way_and_none_is_lost():
    async def scenario():
        _, lines = watched()
        assert lines == []
        for _ in range(1000):
            await asyncio.sleep(0)
        assert [line["suggestion"] for line in lines] == NAMES

    asyncio.run(scenario())


def test_what_still_waits_at_the_end_is_sent():
    async def scenario():
        told, lines = watched()
        told.finish()
        assert [line["host"] for line in lines] == NAMES

    asyncio.run(scenario())


def test_one_who_is_too_far_behind_is_dropped():
    async def scenario():
        told, lines = watched()
        [connection] = told.connections
        connection.unsent_bytes = 2 << 20
        told.finish()
        assert (lines, told.connections, connection.abort.call_count) == ([], set(), 1)

    asyncio.run(scenario())


def test_only_so_many_events_wait(monkeypatch):
    monkeypatch.setattr(watchers, "_MAX_UNSENT", 10, raising=False)

    async def scenario():
        assert [line["host"] for line in watched()[1]] == NAMES[:-10]

    asyncio.run(scenario())
