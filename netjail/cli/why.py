"""netjail why"""

import socket

import click

from netjail.errors import NetjailError
from netjail.host.control import MAX_MESSAGE_BYTES, WHY_NAME
from netjail.text import printable


@click.command()
def why() -> None:
    """Inside a jail: list its recent refusals, and the rule that each needs."""
    try:
        with socket.socket(socket.AF_UNIX) as supervisor:
            supervisor.settimeout(10)
            supervisor.connect(WHY_NAME)
            text = supervisor.makefile(encoding="utf-8", errors="replace").read(MAX_MESSAGE_BYTES)
    except OSError:
        raise NetjailError("this is not inside a jail; from outside, use netjail watch") from None
    click.echo("\n".join(map(printable, text.splitlines())))
