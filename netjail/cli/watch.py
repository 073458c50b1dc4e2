"""netjail watch"""

import os
import select
import signal
import string
import termios
import time
import tty
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import click

from netjail.audit.events import Event, from_line, to_line
from netjail.cli.report import decision_line
from netjail.cli.rules import change_rules
from netjail.cli.watched_questions import ANSWERS, WatchedQuestions
from netjail.client.jails import RunningJail, find_jail
from netjail.client.protocol import Watch
from netjail.errors import NetjailError
from netjail.policy.spelling import spelt_size
from netjail.text import counted, printable, size_text

_QUIT = "q"
_KEYS = "123456789" + string.ascii_letters
_MAX_HELD = 200
_FOLD_SECONDS, _MAX_FOLDED = 30.0, 1_000


@click.command()
@click.argument("jail")
@click.option("--save", is_flag=True, help="Write what you allow to the policy file too.")
@click.option("--json", "as_json", is_flag=True, help="Print every event as JSON Lines.")
def watch(jail: str, save: bool, as_json: bool) -> None:
    """Show a running JAIL's decisions as they happen, and answer its questions.

    Each blocked destination gets a key that allows it. q quits.

    \b
    Example:
      netjail watch agent
    """
    if save and as_json:
        raise click.UsageError("--json takes no keys, so there is nothing to save; leave one out")
    running = find_jail(jail)
    with suppress(KeyboardInterrupt):
        if as_json:
            _print_json(running)
        else:
            with _single_keys() as has_keyboard:
                _Watcher(running, has_keyboard, save).run()


def _print_json(jail: RunningJail) -> None:
    events = _first_events(jail)
    while True:
        for event in events:
            click.echo(to_line(event), nl=False)
            if event.event == "exit":
                return
        events = _next_events(jail)


def _first_events(jail: RunningJail) -> list[Event]:
    return _events_in(jail.ask(Watch())["recent"])


def _next_events(jail: RunningJail) -> list[Event]:
    return _events_in(jail.next_lines())


def _events_in(lines: list[str]) -> list[Event]:
    return [event for line in lines if (event := from_line(line.encode()))]


class _Watcher:
    def __init__(self, jail: RunningJail, has_keyboard: bool, save: bool) -> None:
        self._jail = jail
        self._has_keyboard = has_keyboard
        self._save = save
        can_save = jail.status.get("policy") is not None
        self._questions = WatchedQuestions(jail.id, has_keyboard, can_save, save)
        # A key never changes its meaning, so the jail cannot slip a host under the user's finger.
        self._keys: dict[str, str] = {}
        taken = [_QUIT, *ANSWERS] if jail.status.get("mode") == "ask" else [_QUIT]
        self._spare_keys = deque(key for key in _KEYS if key not in taken)
        # While a question is shown nothing else is, so the jail cannot scroll it away.
        self._held: list[Event | str] = []
        self._left_out = 0
        self._repeats: dict[str, Event | None] = {}  # by the line that was shown
        self._unfold_at: float | None = None

    def run(self) -> None:
        jail = self._jail
        events, sources = _first_events(jail), [jail.fileno()]
        if self._has_keyboard:
            click.echo(f"watching {jail.id}; a key in [ ] allows, q quits")
            sources.append(0)
        else:
            click.echo(f"watching {jail.id}")
        while all(map(self._take, events)):
            self._show_held()
            folding = self._unfold_at and max(0.0, self._unfold_at - time.monotonic())
            waits = [x for x in (self._questions.show_next(), folding) if x is not None]
            ready = select.select(sources, [], [], min(waits, default=None))[0]
            if self._unfold_at and time.monotonic() >= self._unfold_at:
                self._unfold()
            if 0 in ready and not self._on_keys(os.read(0, 64).decode("latin-1")):
                return
            events = _next_events(jail) if jail.fileno() in ready else []
        self._unfold()
        self._show_held()
        click.echo("the jail has ended")

    def _take(self, event: Event) -> bool:
        """Returns False at the last event."""
        if event.event == "decision":
            self._fold(event)
        elif event.event == "traffic":
            self._hold(_traffic_line(event))
        elif event.event in ("question", "answer") and (line := self._questions.take(event)):
            self._hold(line)
        return event.event != "exit"

    def _fold(self, event: Event) -> None:
        """The first is shown at once. Its repeats are counted, and shown as one line later."""
        key = decision_line(replace(event, time="", count=1))
        if key in self._repeats:
            before = self._repeats[key]
            self._repeats[key] = replace(event, count=event.count + (before.count if before else 0))
            return
        if len(self._repeats) >= _MAX_FOLDED:
            self._unfold()
        self._unfold_at = self._unfold_at or time.monotonic() + _FOLD_SECONDS
        self._repeats[key] = None
        self._hold(event)

    def _unfold(self) -> None:
        repeats = [event for event in self._repeats.values() if event and event.count]
        for event in sorted(repeats, key=lambda each: each.verdict == "allow"):
            self._hold(f"{decision_line(replace(event, count=1))}  ({event.count:,} more)")
        self._repeats, self._unfold_at = {}, None

    def _hold(self, item: Event | str) -> None:
        if self._questions.shown and len(self._held) >= _MAX_HELD:
            self._left_out += 1
        else:
            self._held.append(item)

    def _show_held(self) -> None:
        if self._questions.shown:
            return
        for item in self._held:
            click.echo(item if isinstance(item, str) else decision_line(item) + self._offer(item))
        if self._left_out:
            click.echo(f"{counted(self._left_out, 'more line')} came while the question was open")
        self._held, self._left_out = [], 0

    def _offer(self, event: Event) -> str:
        rule = event.details.get("suggestion")
        if not isinstance(rule, str):
            return ""
        if self._has_keyboard and rule not in self._keys and self._spare_keys:
            self._keys[rule] = self._spare_keys.popleft()
        key = f"[{self._keys[rule]}] allow" if rule in self._keys else "needs"
        return printable(f"  {key} {rule}")

    def _on_keys(self, typed: str) -> bool:
        """Returns False to quit. An arrow key or a paste is several bytes, and means nothing."""
        if typed in ANSWERS:
            self._questions.on_key(typed)
        for rule in [rule for rule, key in self._keys.items() if key == typed]:
            try:
                click.echo(change_rules(self._jail.id, "allow", [rule], self._save))
            except NetjailError as error:
                click.echo(printable(str(error)))
        return typed not in ("", _QUIT)


def _traffic_line(event: Event) -> str:
    totals = event.details
    parts = [f"{size_text(totals['sent'])} sent, {size_text(totals['received'])} received"]
    parts += (
        f"{budget['rule'] or 'the jail'} has used {100 * budget['sent'] // budget['limit']}% "
        f"of {spelt_size(budget['limit'])}"
        for budget in totals["budgets"]
    )
    return printable(f"{event.time[11:19]} {'so far':16} {'; '.join(parts)}")


@contextmanager
def _single_keys() -> Iterator[bool]:
    if not os.isatty(0):
        yield False
        return
    before = termios.tcgetattr(0)
    for number in (signal.SIGINT, signal.SIGTERM):  # so that the terminal is put back
        signal.signal(number, signal.default_int_handler)
    tty.setcbreak(0)
    try:
        yield True
    finally:
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSAFLUSH, before)
