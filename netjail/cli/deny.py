"""netjail deny"""

import click

from netjail.cli.changing import change_options, change_rules


@click.command()
@change_options
def deny(jail: str, rules: tuple[str, ...], save: bool) -> None:
    """Add deny rules to a running JAIL, and cut the connections that they cover.

    \b
    Example:
      netjail deny agent uploads.example.com
    """
    click.echo(change_rules(jail, "deny", rules, save))
