import asyncio
from ipaddress import ip_address
from unittest.mock import Mock

import pytest

from netjail.policy.decision import decide
from netjail.policy.flow import Flow
from netjail.relay import questions
from tests.unit.relay.rig import METADATA, PRIVATE, Rig, rulebook_for

NAME = "a.example.com"


def flow_to(name, port=443):
    return Flow(port, protocol="tls").identified_as(name)


async def once(rig, flow):
    waiting = asyncio.create_task(rig.admission.questions.ask(flow))
    await asyncio.sleep(0)
    for question in rig.admission.questions.open:
        rig.admission.questions.allow_once(question)
    return await waiting


def test_once_covers_that_name_and_port_alone_and_no_closed_address():
    rig = Rig(rulebook_for(mode="ask"))
    target = asyncio.run(once(rig, flow_to(NAME))).target
    assert decide(rig.admission.rulebook, target).passes
    others = [{"host": "b.example.com"}, {"port": 80}, {"protocol": "tcp"}]
    others += ({"address": ip_address(address)} for address in (PRIVATE, METADATA))
    assert not any(decide(rig.admission.rulebook, target._replace(**x)).passes for x in others)
    assert not decide(rulebook_for(mode="ask", deny=[NAME]), target).passes


@pytest.mark.parametrize("mode", ["enforce", "audit"])
def test_other_modes_ask_nothing(mode):
    rig = Rig(rulebook_for(mode=mode))
    assert asyncio.run(once(rig, flow_to(NAME))) == flow_to(NAME)
    assert rig.events == []


async def asking(rig, ports):
    waiting = [asyncio.create_task(rig.admission.questions.ask(flow_to(NAME, x))) for x in ports]
    await asyncio.sleep(0)
    return waiting


def test_a_jail_asks_only_so_many_questions_but_an_answer_for_once_uses_up_none(monkeypatch):
    monkeypatch.setattr(questions, "MAX_QUESTIONS", 2)

    async def scenario():
        rig = Rig(rulebook_for(mode="ask"))
        assert all([(await once(rig, flow_to(NAME, port))).answer.allows for port in (1, 2, 3)])
        *_, last = await asking(rig, (1, 2, 3))
        assert "2 questions at most" in last.result().answer.detail

    asyncio.run(scenario())


def test_a_new_rule_answers_a_question_that_waits_for_its_turn(monkeypatch):
    monkeypatch.setattr(questions, "MAX_OPEN", 1)

    async def scenario():
        rig = Rig(rulebook_for(mode="ask"))
        waiting = await asking(rig, (1, 2, 3, 4))
        rig.admission.rulebook = rulebook_for(mode="ask", allow=[f"{NAME}:2"], deny=[f"{NAME}:3"])
        rig.admission.questions.review()
        await asyncio.wait_for(asyncio.gather(*waiting[1:3]), 30)
        rig.admission.questions.refuse(rig.admission.questions.find(1))
        assert [event.port for event in rig.events if event.event == "question"] == [1, 4]

    asyncio.run(scenario())


def test_the_time_for_a_question_begins_anew_when_an_earlier_one_is_answered(monkeypatch):
    monkeypatch.setattr(questions, "Countdown", lambda *_: Mock(), raising=False)

    async def scenario():
        rig = Rig(rulebook_for(mode="ask"))
        await asking(rig, (1, 2, 3))
        earlier, answered, later = rig.admission.questions.open
        timers = earlier.timer, later.timer
        rig.admission.questions.allow_once(answered)
        assert earlier.timer is timers[0] and later.timer is not timers[1]
        timers[1].cancel.assert_called_once()

    asyncio.run(scenario())


def test_a_closed_question_cannot_be_answered_even_if_it_is_asked_again():
    async def scenario():
        rig = Rig(rulebook_for(mode="ask"))
        await once(rig, flow_to(NAME))
        again = asyncio.create_task(rig.admission.questions.ask(flow_to(NAME)))
        await asyncio.sleep(0)
        with pytest.raises(ValueError, match="no longer open"):
            rig.admission.questions.find(1)
        rig.admission.questions.close()
        assert (await again).answer.allows is None

    asyncio.run(scenario())
