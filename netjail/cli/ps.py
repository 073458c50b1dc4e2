"""netjail ps"""

import json
import shlex
from typing import Any

import click

from netjail.client.jails import RunningJail, running_jails
from netjail.text import printable, size_text

_FIELDS = ("name", "labels", "command", "age", "allowed", "blocked", "mode", "policy")
_TRAFFIC = ("sent", "received", "budgets")
_HEADINGS = ("ID", "NAME", "AGE", "ALLOWED", "BLOCKED", "SENT", "RECEIVED", "COMMAND")
_MAX_CELL = 60


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
def ps(as_json: bool) -> None:
    """List your running jails. Root sees everyone's."""
    jails = [_described(jail) for jail in running_jails()]
    if as_json:
        click.echo(json.dumps(jails, indent=2))
        return
    rows = [_HEADINGS, *map(_cells, jails)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def _described(jail: RunningJail) -> dict[str, Any]:
    own = {"id": jail.id, "pid": jail.pid, "uid": jail.uid}
    return own | {field: jail.status.get(field) for field in (*_FIELDS, *_TRAFFIC)}


def _cells(jail: dict[str, Any]) -> tuple[str, ...]:
    words = jail["command"]
    command = (shlex.join(map(str, words)) or None) if isinstance(words, list) else "(stopped)"
    counts = jail["allowed"], jail["blocked"], _size(jail["sent"]), _size(jail["received"])
    cells = jail["id"], jail["name"], _age(jail["age"]), *counts, command
    return tuple("-" if cell is None else printable(str(cell))[:_MAX_CELL] for cell in cells)


def _size(amount: object) -> str | None:
    return size_text(amount) if isinstance(amount, int) else None


def _age(seconds: object) -> str | None:
    if not isinstance(seconds, int):
        return None
    units = (("d", 86400), ("h", 3600), ("m", 60))
    return next((f"{seconds // n}{unit}" for unit, n in units if seconds >= 2 * n), f"{seconds}s")
