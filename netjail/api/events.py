"""What the API does with a jail's events: it keeps them, and puts the questions to `on_ask`."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from queue import SimpleQueue
from typing import Literal

from netjail.audit.events import Event, as_lost, is_refusal, is_routine_lookup
from netjail.client.protocol import AnswerQuestion
from netjail.errors import NetjailError

MAX_REFUSALS_KEPT = 1000  # different ones, if events are not kept
OnAsk = Callable[[Event], object]


class EventBook:
    """What a jail or one of its commands keeps of the events."""

    def __init__(self, keeps_events: bool) -> None:
        self.events: list[Event] = []
        self.keeps_events = keeps_events
        self._refusals: dict[Event, Event] = {}

    @property
    def blocked(self) -> list[Event]:
        return list(self._refusals.values())

    def add(self, event: Event) -> None:
        if self.keeps_events:
            self.events.append(event)
        if is_refusal(event) and not is_routine_lookup(event):
            self._count_refusal(event)

    def _count_refusal(self, event: Event) -> None:
        is_full = not self.keeps_events and len(self._refusals) >= MAX_REFUSALS_KEPT
        if is_full and _kind_of(event) not in self._refusals:
            event = as_lost(event)
        first = self._refusals.get(_kind_of(event), replace(event, count=0))
        self._refusals[_kind_of(event)] = replace(first, count=first.count + event.count)


def _kind_of(refusal: Event) -> Event:
    return replace(refusal, time="", count=0)


class Asker:
    """Asks one question at a time, in a thread that holds no event up."""

    def __init__(
        self,
        on_ask: OnAsk,
        send: Callable[[AnswerQuestion], None],
        on_failure: Callable[[BaseException], None],
    ) -> None:
        self._on_ask = on_ask
        self._send = send
        self._on_failure = on_failure
        self._waiting: SimpleQueue[Event | None] = SimpleQueue()
        self._open: set[int] = set()
        threading.Thread(target=self._work, daemon=True).start()

    def take(self, event: Event) -> None:
        if event.event == "question":
            self._open.add(event.details["question"])
            self._waiting.put(event)
        elif event.event == "answer":
            self._open.discard(event.details["question"])

    def close(self) -> None:
        self._open.clear()
        self._waiting.put(None)

    def _work(self) -> None:
        try:
            while question := self._waiting.get():
                if (number := question.details["question"]) in self._open:
                    answer = _meaning_of(self._on_ask(question))
                    with suppress(NetjailError):  # the question has closed meanwhile, or the jail
                        self._send(AnswerQuestion(number, answer, is_saved=False))
        except BaseException as failure:
            self._on_failure(failure)


def _meaning_of(result: object) -> Literal["once", "allow", "deny"]:
    """Strictly, since "no" and a coroutine would both count as true."""
    if result is True:
        return "allow"
    if result is False or result is None:
        return "deny"
    if result == "once":
        return "once"
    raise TypeError(f'on_ask must return True, False or "once", not {result!r:.100}')
