"""netjail exec, for its help and its mistakes. A plain call goes straight to `executing`."""

import click

from netjail.cli.executing import execute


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
    execute(jail, list(command))
