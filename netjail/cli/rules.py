"""netjail allow and deny, which change a running jail and save the change. `watch` does too."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Literal, TextIO

import click

from netjail.audit.events import Event
from netjail.cli.shared import options
from netjail.client.jails import RunningJail, find_jail
from netjail.client.protocol import AnswerQuestion, ChangeRules
from netjail.client.rules import as_message
from netjail.config.editing import with_entries
from netjail.config.files import lock, open_for_editing, overwrite
from netjail.config.model import Policy, parse_policy
from netjail.errors import NetjailError
from netjail.linux.paths import Resolver
from netjail.policy.rules import Rule, parse_rule
from netjail.policy.spelling import rule_as_yaml, written
from netjail.text import counted, printable

_change_options = options(
    click.argument("jail"),
    click.argument("rules", metavar="RULE...", nargs=-1, required=True),
    click.option("--save", is_flag=True, help="Write the change to the jail's policy file too."),
)


@click.command()
@_change_options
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


@click.command()
@_change_options
def deny(jail: str, rules: tuple[str, ...], save: bool) -> None:
    """Add deny rules to a running JAIL, and cut the connections that they cover.

    \b
    Example:
      netjail deny agent uploads.example.com
    """
    click.echo(change_rules(jail, "deny", rules, save))


def change_rules(
    wanted: str, action: Literal["allow", "deny"], texts: Sequence[str], save: bool
) -> str:
    """Every rule takes effect or none does. Returns what to tell the user."""
    rules: tuple[Rule, ...] = getattr(Policy(lambda _: "rule", **{action: texts}), action)
    request = ChangeRules(action=action, rules=list(map(as_message, rules)), is_saved=save)
    return _apply(find_jail(wanted), request, action, rules)


def answer_question(
    jail_id: str, question: Event, answer: Literal["once", "allow", "deny"], save: bool
) -> str:
    number = question.details["question"]
    request = AnswerQuestion(question=number, answer=answer, is_saved=save)
    action = "allow once" if answer == "once" else answer
    return _apply(find_jail(jail_id), request, action, [parse_rule(str(question.rule))])


def allow_once(wanted: str, texts: Sequence[str]) -> str:
    """Each text must spell the rule of an open question."""
    rules = Policy(lambda _: "rule", allow=texts).allow
    jail = find_jail(wanted)
    numbers = jail.status.get("questions", {})
    for rule in rules:
        if written(rule) not in list(numbers):
            raise NetjailError(
                f"{rule}: no such question is open; open now: {', '.join(numbers) or 'none'}"
            )
    for number in dict.fromkeys(numbers[str(rule)] for rule in rules):
        jail.ask(AnswerQuestion(question=number, answer="once", is_saved=False))
    return f"{jail.id}: allow once {', '.join(map(str, rules))}"


def _apply(
    jail: RunningJail, request: ChangeRules | AnswerQuestion, action: str, rules: Sequence[Rule]
) -> str:
    save = request.is_saved
    with ExitStack() as stack:
        file = stack.enter_context(_policy_file(jail)) if save else None
        edited = file and _edited(file, jail.status["policy"], action, rules)
        cut = jail.ask(request)["cut"]
        if file and edited:
            try:
                overwrite(file, edited)  # in place, so the jail's read-only view of it holds
            except NetjailError as error:
                raise NetjailError(f"the change is in force, but not saved: {error}") from None
    parts = [f"{jail.id}: {action} {', '.join(map(str, rules))}"]
    if cut:
        parts.append(f"cut {counted(cut, 'connection')}")
    if save:
        parts.append(f"saved to {jail.status['policy']}")
    return printable("; ".join(parts))


def _policy_file(jail: RunningJail) -> TextIO:
    if (path := jail.status.get("policy")) is None:
        raise NetjailError(f"jail {jail.id} has no policy file to save to; leave out --save")
    file = open_for_editing(path, Resolver())
    status = os.fstat(file.fileno())
    if [status.st_dev, status.st_ino] != jail.status["policy_inode"]:
        raise NetjailError(
            f"{path} was replaced since the jail started; check it, and edit by hand"
        )
    if jail.uid not in (os.geteuid(), status.st_uid):  # root must not write where a user points
        raise NetjailError(f"{path} does not belong to the jail's user; edit it by hand")
    lock(file)  # or of two changes saved at once, one would be lost
    return file


def _edited(file: TextIO, path: str, key: str, rules: Sequence[Rule]) -> str:
    Policy.load(path)  # says what is wrong with a file that has been edited since
    text = file.read()
    present = list(map(written, getattr(parse_policy(text.removeprefix("\ufeff"), path)[0], key)))
    entries = {rule_as_yaml(rule): "" for rule in rules if written(rule) not in present}
    return with_entries(text, path, key, entries)
