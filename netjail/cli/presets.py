"""netjail presets"""

import click

from netjail.cli.shared import complete_preset
from netjail.config.presets import check_preset, preset_names, preset_summary, preset_text
from netjail.errors import PolicyError
from netjail.text import quoted


@click.command()
@click.argument("name", required=False, shell_complete=complete_preset)
def presets(name: str | None) -> None:
    """List the presets, or print the one called NAME.

    \b
    Example:
      netjail presets github
    """
    if name is None:
        for each in preset_names():
            click.echo(f"{each:12} {preset_summary(each)}")
        return
    try:
        click.echo(preset_text(check_preset(name.strip().lower())), nl=False)
    except ValueError as error:
        raise PolicyError(f"{quoted(name)}: {error}") from None
