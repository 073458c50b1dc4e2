"""How `watch` shows questions: one at a time, so that a key has only one thing to answer."""

import time
from typing import Literal

import click

from netjail.audit.events import Event
from netjail.audit.explain import from_whom
from netjail.cli.rules import answer_question
from netjail.errors import NetjailError
from netjail.text import inert_path, printable

# After one question has gone, no key means anything for this long, and then the next is shown.
# A key that was meant for the old one therefore cannot answer the new one.
PAUSE_SECONDS = 1.0
ANSWERS: dict[str, Literal["once", "allow", "deny"]] = {
    "o": "once",
    "r": "allow",
    "s": "allow",
    "d": "deny",
}
_SAVE = "s"
_OUTCOMES = {"once": "allowed once", "allow": "allowed", "deny": "denied", "none": "not answered"}


class WatchedQuestions:
    def __init__(self, jail_id: str, has_keyboard: bool, can_save: bool, saves: bool) -> None:
        self.shown: Event | None = None  # the one that the keys answer
        self._jail_id = jail_id
        self._has_keyboard = has_keyboard
        self._can_save = can_save
        self._saves = saves
        self._waiting: dict[int, Event] = {}
        self._pause_ends = 0.0

    def take(self, event: Event) -> str | None:
        """Takes a question or an answer. Returns a line for it, unless it is to be shown alone."""
        number = event.details["question"]
        if event.event == "answer":
            self._waiting.pop(number, None)
            if self.shown and self.shown.details["question"] == number:
                self._withdraw()
            return printable(f"{event.rule} was {_OUTCOMES.get(event.details['answer'])}")
        if not self._has_keyboard:
            return _described(event)
        self._waiting[number] = event
        return None

    def show_next(self) -> float | None:
        """Returns after how many seconds to call again, if that is needed."""
        if self.shown or not self._waiting:
            return None
        if (pause := self._pause_ends - time.monotonic()) > 0:
            return pause
        self.shown = self._waiting.pop(next(iter(self._waiting)))
        save = "  [s] allow and save" if self._can_save else ""
        click.echo(f"\a{_described(self.shown)}")
        click.echo(f"         [o] allow once  [r] allow for this run{save}  [d] deny")
        return None

    def on_key(self, key: str) -> None:
        if not (question := self.shown) or (key == _SAVE and not self._can_save):
            return
        is_saved = key == _SAVE or (self._saves and ANSWERS[key] == "allow")
        try:
            click.echo(answer_question(self._jail_id, question, ANSWERS[key], is_saved))
        except NetjailError as error:
            click.echo(printable(str(error)))  # if it is still open, another key may do
        else:
            self._withdraw()

    def _withdraw(self) -> None:
        self.shown, self._pause_ends = None, time.monotonic() + PAUSE_SECONDS


def _described(question: Event) -> str:
    program = f" [{inert_path(question.program)}]" if question.program else ""
    text = f"{question.time[11:19]} {'question':16} {question.rule}{from_whom(question)}{program}"
    return printable(text)
