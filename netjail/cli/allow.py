"""netjail allow"""

import click

from netjail.cli.changing import change_options, change_rules


@click.command()
@change_options
def allow(jail: str, rules: tuple[str, ...], save: bool) -> None:
    """Add allow rules to a running JAIL, given by name or id.

    \b
    Example:
      netjail allow agent docs.example.com localhost:5432 --save
    """
    click.echo(change_rules(jail, "allow", rules, save))
