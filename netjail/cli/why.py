"""netjail why"""

import socket
from contextlib import suppress

import click

from netjail.errors import NetjailError
from netjail.host.control import MAX_WHY_BYTES, WHY_NAME
from netjail.jail.messages import WHY_PATH
from netjail.text import printable


@click.command()
def why() -> None:
    """Inside a jail: list what it has refused or keeps closed, and the remedy for each."""
    for address in WHY_NAME, WHY_PATH:
        with suppress(OSError), socket.socket(socket.AF_UNIX) as supervisor:
            supervisor.settimeout(10)
            supervisor.connect(address)
            text = supervisor.makefile(encoding="utf-8", errors="replace").read(MAX_WHY_BYTES)
            break
    else:
        raise NetjailError("this is not inside a jail; from outside, use netjail watch")
    click.echo("\n".join(map(printable, text.splitlines())))
