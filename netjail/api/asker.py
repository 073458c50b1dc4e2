"""Puts a jail's questions to `on_ask`, one at a time, in a thread that holds no event up."""

import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Literal

from netjail.audit.events import Event
from netjail.client.protocol import AnswerQuestion
from netjail.errors import NetjailError

OnAsk = Callable[[Event], object]


class Asker:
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
