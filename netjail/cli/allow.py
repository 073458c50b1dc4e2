"""netjail allow"""

import click

from netjail.cli.changing import allow_once, change_options, change_rules


@click.command()
@change_options
@click.option("--once", is_flag=True, help="In ask mode: only for the connections that wait now.")
def allow(jail: str, rules: tuple[str, ...], save: bool, once: bool) -> None:
    """Add allow rules to a running JAIL, given by name or id.

    In ask mode, this answers each open question that a rule covers.

    \b
    Example:
      netjail allow agent docs.example.com localhost:5432 --save
    """
    if once and save:
        raise click.UsageError("--once adds no rule that --save could write; leave one out")
    click.echo(allow_once(jail, rules) if once else change_rules(jail, "allow", rules, save))
