"""netjail publish"""

import click

from netjail.client.jails import find_jail
from netjail.client.protocol import Publish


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
