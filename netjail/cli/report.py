"""netjail report"""

import click

from netjail.audit.events import Event, to_line
from netjail.audit.explain import from_whom
from netjail.audit.labels import check_key
from netjail.audit.reading import LogReader
from netjail.audit.reports import FORMATS, Grouping, Tally, cells, row_of
from netjail.audit.saying import say
from netjail.cli.shared import FILE, coloured
from netjail.text import counted, inert

_GROUPINGS = ("destination", "program", "label")


def _grouping(_context: object, _parameter: object, text: str) -> Grouping:
    kind, colon, keys = text.partition(":")
    if kind == "label":
        try:
            label_keys = tuple(check_key(key.strip()) for key in keys.split(",")) if colon else ()
        except ValueError as error:
            raise click.BadParameter(str(error)) from None
        return Grouping(is_by_label=True, label_keys=label_keys)
    if text not in _GROUPINGS:
        raise click.BadParameter("write destination, program, label, or label:KEY for one label")
    return Grouping(is_by_program=text == "program")


@click.command()
@click.argument("logs", metavar="LOG...", nargs=-1, required=True, type=FILE)
@click.option("--format", "layout", type=click.Choice(list(FORMATS)), default="text")
@click.option(
    "--by",
    default="destination",
    callback=_grouping,
    shell_complete=lambda _context, _parameter, start: [
        x for x in _GROUPINGS if x.startswith(start)
    ],
    metavar="WHAT",
    help="destination, program, label, or label:KEY[,KEY] for some labels only.",
)
@click.option("--follow", is_flag=True, help="Print each decision, and wait for more.")
def report(logs: tuple[str, ...], layout: str, by: Grouping, follow: bool) -> None:
    """Sum up logs by destination, and by program or label too if asked.

    \b
    Examples:
      netjail report net.jsonl
      netjail report net.jsonl --by program
      netjail report logs/*.jsonl --by label:task
      netjail report net.jsonl --format markdown >> "$GITHUB_STEP_SUMMARY"
    """
    reader = LogReader(logs)
    if follow:
        if layout not in ("text", "json"):
            raise click.UsageError("--follow prints text or json; choose one of those")
        for event in reader.events(follow=True):
            if event.event == "decision":
                click.echo(to_line(event).strip() if layout == "json" else decision_line(event))
    for line in FORMATS[layout](Tally(reader.events(), by)):
        click.echo(coloured(line))
    if reader.skipped_lines:
        say(f"skipped {counted(reader.skipped_lines, 'line')}, torn or not written by netjail")


def decision_line(event: Event) -> str:
    verdict, destination, protocol, reason, count, *_ = cells(row_of(event))
    repeats = f" x{count}" if event.count > 1 else ""
    text = coloured(f"{verdict:11} {protocol:4} {destination}  {reason}{repeats}{from_whom(event)}")
    return f"{inert(event.time[11:19])} {text}"
