"""netjail drafts, diff, apply and discard"""

import os
import sys
import termios
from collections.abc import Iterator
from contextlib import contextmanager

import click

from netjail.audit.saying import say
from netjail.cli.shared import FILE, options
from netjail.drafts import applying
from netjail.drafts.changes import EXCLUDED, Changes, changes_of
from netjail.drafts.diff import diff_lines, marks
from netjail.drafts.git import GitFailed
from netjail.drafts.making import MAX_DEPTH
from netjail.drafts.store import Draft, all_drafts, find_draft, find_with_leftovers
from netjail.errors import NetjailError, SetupError
from netjail.linux.folders import Folder, reported
from netjail.linux.mounts import is_within
from netjail.linux.paths import working_folder
from netjail.text import printable, size_text

EXIT_CONFLICT = 1
_MAX_LINES = 20
_COLOURS = {"# !": "yellow", "# conflict": "red", "diff ": "cyan", "+": "green", "-": "red"}

_draft_argument = click.argument("name", metavar="[DRAFT]", required=False)
_choice_options = options(
    _draft_argument,
    click.option(
        "--include",
        multiple=True,
        type=FILE,
        metavar="PATH",
        help="Take this though it is left out.",
    ),
    click.option("--exclude", multiple=True, type=FILE, metavar="PATH", help="Leave this out."),
)


@click.command()
def drafts() -> None:
    """List the drafts, with their sizes and their changes."""
    with reported("list the drafts"):
        rows = [("DRAFT", "SIZE", "PROJECT", "HAS")] + [
            (printable(x.name), size_text(_size(x)), printable(x.base.parts[0]), _state(x))
            for x in all_drafts()
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


@click.command()
@_choice_options
def diff(name: str | None, include: tuple[str, ...], exclude: tuple[str, ...]) -> None:
    """Show what apply would do, as a unified diff.

    DRAFT is the jail's --name. Without it, this is the draft of the project that you are in.
    """
    with _changes(name, include, exclude, "read the draft", is_locked=False) as changes:
        _show(changes)


@click.command()
@_choice_options
@click.option("--branch", metavar="NAME", help="Put it all on a new branch, for git to merge.")
def apply(
    name: str | None, include: tuple[str, ...], exclude: tuple[str, ...], branch: str | None
) -> int:
    """Bring a draft's commits and files to the project. On a conflict, nothing changes.

    \b
    Example:
      netjail diff && netjail apply
    """
    with _changes(name, include, exclude, "apply the draft", is_locked=True) as changes:
        if branch is not None:
            for made in applying.apply_to_branch(changes, branch):
                click.echo(f"made the branch {made}")
            _say_left_out(changes.left_out_lines())
            click.echo(f"merge that, and then run: {changes.draft.command('discard')}")
            return 0
        changes.draft.base.closed = (
            dict.fromkeys(map(_real, exclude), EXCLUDED) | changes.draft.base.closed
        )
        status = _apply(changes)
    if not status:
        _discard_if_empty(changes)
    return status


@click.command()
@_draft_argument
def discard(name: str | None) -> None:
    """Delete a draft, and all that its project's earlier drafts of that name have left out."""
    with reported("discard the draft"):
        for draft in find_with_leftovers(name, working_folder()):
            draft.lock()
            draft.discard()
            click.echo(f"discarded {printable(draft.name)}")


@click.command(hidden=True)
@click.argument("name")
@click.argument("status", type=int)
def review(name: str, status: int) -> int:
    """What `netjail agent` becomes once its jail has ended. `status` is the agent's."""
    with _changes(name, (), (), "apply the draft", is_locked=True) as changes:
        for line in _at_most(list(marks(changes))):
            click.echo(f"! {line}")
        while (answer := _ask("[s]how the changes, [a]pply them, or [k]eep the draft? ")) == "s":
            _show(changes)
        is_applied = answer == "a" and not _apply(changes)
    if is_applied:
        _discard_if_empty(changes)
    return status


def _ask(question: str) -> str:
    """Only a whole line counts, since a jail can have the terminal type replies of its own."""
    answer = ""
    while answer not in ("s", "show", "a", "apply", "k", "keep"):
        termios.tcflush(0, termios.TCIFLUSH)
        click.echo(question, nl=False)
        answer = (sys.stdin.readline() or "k").strip().lower()
    return answer[0]


def _discard_if_empty(changes: Changes) -> None:
    if not changes.has_leftovers:
        with reported("remove the applied draft"):
            changes.draft.discard()


@contextmanager
def _changes(
    name: str | None,
    include: tuple[str, ...],
    exclude: tuple[str, ...],
    action: str,
    is_locked: bool,
) -> Iterator[Changes]:
    try:
        with reported(action):
            draft = find_draft(name, working_folder())
            if is_locked:
                draft.lock()
                if not draft.load():
                    raise NetjailError("the draft has just been removed; see: netjail drafts")
            paths = {text: _real(text) for text in (*include, *exclude)}
            for text, path in paths.items():
                if not (
                    draft.files.status(path) or any(is_within(x, path) for x in draft.base.files)
                ):
                    raise NetjailError(
                        f"the draft has no {printable(text)}; see: {draft.command('diff')}"
                    )
            with changes_of(
                draft, *([paths[x] for x in each] for each in (include, exclude))
            ) as changes:
                yield changes
    except GitFailed as failure:
        raise SetupError(f"cannot {action}: {failure}; put that right, and try again") from None


def _real(path: str) -> str:
    return os.path.normpath(os.path.join(working_folder(), path))


def _show(changes: Changes) -> None:
    lines = (_coloured(line) + "\n" for line in diff_lines(changes))
    if os.isatty(1):
        click.echo_via_pager(lines)
        return
    for line in lines:
        click.echo(click.unstyle(line).encode(), nl=False)


def _coloured(line: str) -> str:
    colour = next((y for x, y in _COLOURS.items() if line.startswith(x)), None)
    return click.style(line, fg=colour) if colour and not os.environ.get("NO_COLOR") else line


def _apply(changes: Changes) -> int:
    draft = changes.draft
    if conflicts := list(applying.conflicts(changes)):
        ways = [
            f"to keep your version of a file: {draft.command('apply')} --exclude PATH",
            f"to merge by hand, see {printable(draft.files.root + draft.base.parts[0])}",
        ]
        if draft.base.repositories:
            ways.insert(0, f"to merge with git: {draft.command('apply')} --branch NAME")
        say(
            "\n".join(
                [
                    "nothing was applied, because of these conflicts:",
                    *(f"  {x}" for x in _at_most(conflicts)),
                    *ways,
                ]
            )
        )
        return EXIT_CONFLICT
    summary, left_out = changes.summary(), changes.left_out_lines()
    applying.apply(changes)
    click.echo(f"applied {summary}")
    _say_left_out(left_out)
    if left_out:
        click.echo(f"those stay in the draft until you run: {draft.command('discard')}")
    return 0


def _say_left_out(lines: list[str]) -> None:
    for line in _at_most(lines):
        click.echo(f"left out: {line}")


def _at_most(lines: list[str]) -> list[str]:
    more = [f"and {len(lines) - _MAX_LINES:,} more, which diff lists"]
    return lines if len(lines) <= _MAX_LINES + 1 else lines[:_MAX_LINES] + more


def _size(draft: Draft) -> int:
    found = Folder(draft.folder).walk("/files", lambda path: path.count("/") < MAX_DEPTH)
    return sum(status.st_blocks * 512 for _, status in found)


def _state(draft: Draft) -> str:
    if draft.missing_part():
        return "no project any more"
    try:
        with changes_of(draft) as changes:
            return (
                changes.summary()
                if changes.has_work or not changes.has_leftovers
                else "only what is left out"
            )
    except SetupError:
        return "commits that cannot be read"
