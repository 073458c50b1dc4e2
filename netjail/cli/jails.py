"""netjail ps, exec, stop, publish and why: the commands for a running jail that read no policy."""

import json
import shlex
import socket
from contextlib import suppress
from typing import Any

import click

from netjail.audit.saying import say
from netjail.client.jails import RunningJail, find_jail, running_jails
from netjail.client.protocol import Publish, Stop
from netjail.errors import EXIT_BLOCKED, NetjailError
from netjail.host.control import MAX_WHY_BYTES, WHY_NAME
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


@click.command()
@click.argument("jail")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def exec(jail: str, command: tuple[str, ...]) -> None:
    """Run COMMAND in a jail that is running, and exit as it does.

    \b
    Examples:
      netjail exec build -- make test
      netjail exec agent -- bash
    """
    from netjail.cli.executing import execute  # a plain call goes straight there, without click

    execute(jail, list(command))


@click.command()
@click.argument("jail")
@click.option("--fail-on-block", is_flag=True, help="Exit with 123 if anything was blocked.")
def stop(jail: str, fail_on_block: bool) -> int:
    """End JAIL and all that runs in it, and print its summary."""
    running = find_jail(jail)
    outcome = running.ask(Stop(), seconds=None)  # it takes as long as its --grace
    running.wait_for_exit()
    for message in outcome["said"]:
        say(message)
    if outcome["failure"]:
        raise NetjailError(outcome["failure"])
    return (
        EXIT_BLOCKED if outcome["blocked"] and (fail_on_block or outcome["fails_on_block"]) else 0
    )


@click.command()
@click.argument("jail")
@click.argument("port", metavar="[HOSTPORT:]PORT")
def publish(jail: str, port: str) -> None:
    """Put a port of a running JAIL on the host's loopback.

    \b
    Example:
      netjail publish agent 3000
    """
    ports = find_jail(jail).ask(Publish(port))
    click.echo(f"the jail's port {ports['jail_port']:d} is at localhost:{ports['host_port']:d}")


@click.command()
def why() -> None:
    """Inside a jail: list what it has refused or keeps closed, and the remedy for each."""
    from netjail.jail.messages import WHY_PATH

    for address in WHY_NAME, WHY_PATH:
        with suppress(OSError), socket.socket(socket.AF_UNIX) as supervisor:
            supervisor.settimeout(10)
            supervisor.connect(address)
            text = supervisor.makefile(encoding="utf-8", errors="replace").read(MAX_WHY_BYTES)
            break
    else:
        raise NetjailError("this is not inside a jail; from outside, use netjail watch")
    click.echo("\n".join(map(printable, text.splitlines())))
