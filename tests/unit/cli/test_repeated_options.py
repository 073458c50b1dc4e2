"""Every option of every command either keeps each value or refuses a second."""

import click
import pytest

from netjail.cli.group import netjail as group

_CONTEXT = click.Context(group)
SINGLE_VALUED = [
    (name, option)
    for name in group.list_commands(_CONTEXT)
    for option in group.get_command(_CONTEXT, name).params
    if isinstance(option, click.Option) and not (option.is_flag or option.multiple)
]


def resolve(*words):
    """As far as choosing the command, which is not run."""
    return group.resolve_command(_CONTEXT, list(words))[0]


@pytest.mark.parametrize(
    ("command", "flag"), [(name, flag) for name, option in SINGLE_VALUED for flag in option.opts]
)
def test_a_second_value_is_a_usage_error(command, flag):
    assert resolve(command, flag, "1") == command
    with pytest.raises(click.UsageError, match=f"{flag} is given more than once"):
        resolve(command, flag, "1", f"{flag}=2")


def test_the_error_names_the_fix_and_the_commands_help(netjail):
    done = netjail("report", "--format", "json", "log", "--format", "text")
    assert (done.returncode, done.stdout) == (125, "")
    assert "--format is given more than once; keep one" in done.stderr
    assert "netjail report --help" in done.stderr


@pytest.mark.parametrize(
    "words",
    [
        "--quiet --quiet --allow a --allow b --policy a --policy b true",
        "--name a -- tool --name b --name c",
        "--name a tool --name b --name c",
        "--name --name true",
    ],
)
def test_nothing_else_counts_as_a_repeat(words):
    assert resolve("run", *words.split()) == "run"
