"""What several commands have in common."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import click

from netjail.config.presets import preset_names

_Command = TypeVar("_Command", bound=Callable[..., Any])
_COLOURS = {
    **dict.fromkeys(("allow", "working"), "green"),
    **dict.fromkeys(("would-block", "ask", "weaker"), "yellow"),
    **dict.fromkeys(("block", "missing"), "red"),
}

FILE = click.Path(readable=False)  # for completion; our own messages say what is wrong with it


def options(*decorators: Callable[[Any], Any]) -> Callable[[_Command], _Command]:
    def decorate(command: _Command) -> _Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def complete_preset(_context: object, _parameter: object, start: str) -> list[str]:
    return [name for name in preset_names() if name.startswith(start)]


def _paths_option(flag: str, effect: str) -> Callable[[Any], Any]:
    return click.option(
        flag, multiple=True, type=FILE, metavar="PATH", help=f"{effect} May be repeated."
    )


policy_options = options(
    click.option(
        "--policy",
        type=FILE,
        multiple=True,
        metavar="FILE",
        help="The policy. May be repeated. Default: no network.",
    ),
    click.option(
        "--ceiling",
        type=FILE,
        metavar="FILE",
        help="A second policy, which the first can narrow and never widen.",
    ),
    click.option("--allow", multiple=True, metavar="RULE", help="One more rule. May be repeated."),
    click.option(
        "--preset",
        multiple=True,
        metavar="NAME",
        shell_complete=complete_preset,
        help="A ready-made list of hosts. May be repeated.",
    ),
    _paths_option("--write", "Keep this writable, and make all else read-only."),
    _paths_option("--read-only", "Keep the command from changing this."),
    _paths_option("--hide", "Show this as empty."),
    _paths_option("--draft", "Keep the changes to this folder for netjail apply."),
)


def coloured(line: str) -> str:
    """Colour a line's first word if it is a verdict. click strips colour off a terminal."""
    word, space, rest = line.partition(" ")
    if word not in _COLOURS or os.environ.get("NO_COLOR"):
        return line
    return click.style(word, fg=_COLOURS[word]) + space + rest
