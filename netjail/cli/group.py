"""The `netjail` command itself. A subcommand is imported only when it is wanted."""

from collections import Counter
from importlib import import_module

import click

from netjail.errors import NetjailError
from netjail.text import did_you_mean, quoted
from netjail.version import VERSION

# Each with its module, in the order of the help.
_COMMANDS = {
    "agent": "agent",
    **dict.fromkeys(("drafts", "diff", "apply", "discard", "review"), "drafts"),
    "run": "run",
    "start": "start",
    "exec": "jails",
    "stop": "jails",
    "learn": "learn",
    "check": "check",
    "report": "report",
    "presets": "presets",
    "doctor": "doctor",
    "ps": "jails",
    "allow": "rules",
    "deny": "rules",
    "publish": "jails",
    "watch": "watch",
    "why": "jails",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            if ctx.resilient_parsing:  # shell completion
                return None
            ctx.fail(f"no command {quoted(cmd_name)}; {did_you_mean(cmd_name, _COMMANDS)}")
        module = import_module(f"netjail.cli.{_COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, words = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            _refuse_repeats(click.Context(command, ctx, name, **command.context_settings), words)
        return name, command, words


def _refuse_repeats(ctx: click.Context, words: list[str]) -> None:
    """click would keep the last value, so whoever can add an option could replace a ceiling."""
    _, _, given = ctx.command.make_parser(ctx).parse_args(list(words))
    for option, count in Counter(given).items():
        if (
            count > 1
            and isinstance(option, click.Option)
            and not (option.multiple or option.is_flag)
        ):
            ctx.fail(f"{option.opts[0]} is given more than once; keep one")


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, message="netjail %(version)s")
def netjail() -> None:
    """Run a command so that it reaches only the hosts that a policy allows.

    \b
    From no policy to an enforced one:
      netjail learn --output p.yaml -- make test
      netjail check --policy p.yaml
      netjail run --policy p.yaml -- make test

    \b
    Shell completion (zsh_source and fish_source work too):
      eval "$(_NETJAIL_COMPLETE=bash_source netjail)"
    """


def dispatch(early_start: object) -> int:
    try:
        return int(netjail.main(prog_name="netjail", obj=early_start, standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        raise NetjailError("name a command") from None
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "netjail"
        raise NetjailError(f"{error.format_message()}\nSee: {path} --help") from None
