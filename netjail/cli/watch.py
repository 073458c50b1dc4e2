"""netjail watch"""

import json
import os
import select
import signal
import string
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from netjail.audit.events import Event, from_line
from netjail.cli.changing import change_rules
from netjail.cli.report import decision_line
from netjail.errors import NetjailError
from netjail.host.control.client import RunningJail, find_jail
from netjail.host.control.messages import Watch
from netjail.policy.sizes import spelt_size
from netjail.text import printable, size_text

_QUIT = "q"
_KEYS = [key for key in "123456789" + string.ascii_letters if key != _QUIT]


@click.command()
@click.argument("jail")
@click.option("--save", is_flag=True, help="Write what you allow to the policy file too.")
def watch(jail: str, save: bool) -> None:
    """Show a running JAIL's decisions as they happen.

    Each blocked destination gets a key that allows it. q quits.

    \b
    Example:
      netjail watch agent
    """
    running = find_jail(jail)
    with _single_keys() as has_keyboard, suppress(KeyboardInterrupt):
        _Watcher(running, has_keyboard, save).run()


class _Watcher:
    def __init__(self, jail: RunningJail, has_keyboard: bool, save: bool) -> None:
        self._jail = jail
        self._has_keyboard = has_keyboard
        self._save = save
        # A key never changes its meaning, so the jail cannot slip a host under the user's finger.
        self._keys: dict[str, str] = {}

    def run(self) -> None:
        jail = self._jail
        recent = [json.dumps(each).encode() for each in jail.ask(Watch(action="watch"))["recent"]]
        sources = [jail.socket.fileno()]
        if self._has_keyboard:
            click.echo(f"watching {jail.id}; a key in [ ] allows, q quits")
            sources.append(0)
        else:
            click.echo(f"watching {jail.id}")
        while True:
            for event in filter(None, map(from_line, recent + jail.whole_lines())):
                if event.event == "exit":
                    click.echo("the jail has ended")
                    return
                if event.event == "decision":
                    click.echo(decision_line(event) + self._offer(event))
                elif event.event == "traffic":
                    click.echo(_traffic_line(event))
            recent = []
            if 0 in select.select(sources, [], [])[0]:
                if not self._on_keys(os.read(0, 64).decode("latin-1")):
                    return
                continue
            try:
                jail.receive()
            except OSError:
                raise NetjailError(
                    "the jail was killed, or ran too far ahead; watch again"
                ) from None

    def _offer(self, event: Event) -> str:
        rule = event.details.get("suggestion")
        if not isinstance(rule, str):
            return ""
        if self._has_keyboard and rule not in self._keys and len(self._keys) < len(_KEYS):
            self._keys[rule] = _KEYS[len(self._keys)]
        key = f"[{self._keys[rule]}] allow" if rule in self._keys else "needs"
        return printable(f"  {key} {rule}")

    def _on_keys(self, typed: str) -> bool:
        """Returns False to quit. An arrow key or a paste is several bytes, and means nothing."""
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
