"""netjail report"""

import click

from netjail.audit.events import Event, to_line
from netjail.audit.explain import from_whom
from netjail.audit.reading import LogReader
from netjail.audit.reports import FORMATS, cells
from netjail.audit.saying import say
from netjail.audit.tally import Tally, row_of
from netjail.cli.shared import FILE, coloured
from netjail.text import counted, inert


@click.command()
@click.argument("logs", metavar="LOG...", nargs=-1, required=True, type=FILE)
@click.option("--format", "layout", type=click.Choice(list(FORMATS)), default="text")
@click.option("--by", type=click.Choice(["destination", "program"]), default="destination")
@click.option("--follow", is_flag=True, help="Print each decision, and wait for more.")
def report(logs: tuple[str, ...], layout: str, by: str, follow: bool) -> None:
    """Sum up logs by destination, or by program and destination.

    \b
    Examples:
      netjail report net.jsonl
      netjail report net.jsonl --by program
      netjail report net.jsonl --format markdown >> "$GITHUB_STEP_SUMMARY"
    """
    reader = LogReader(logs)
    if follow:
        if layout not in ("text", "json"):
            raise click.UsageError("--follow prints text or json; choose one of those")
        for event in reader.events(follow=True):
            if event.event == "decision":
                click.echo(to_line(event).strip() if layout == "json" else decision_line(event))
    for line in FORMATS[layout](Tally(reader.events(), is_by_program=by == "program")):
        click.echo(coloured(line))
    if reader.skipped_lines:
        say(f"skipped {counted(reader.skipped_lines, 'line')}, torn or not written by netjail")


def decision_line(event: Event) -> str:
    verdict, destination, protocol, reason, count, *_ = cells(row_of(event))
    repeats = f" x{count}" if event.count > 1 else ""
    text = coloured(f"{verdict:11} {protocol:4} {destination}  {reason}{repeats}{from_whom(event)}")
    return f"{inert(event.time[11:19])} {text}"
