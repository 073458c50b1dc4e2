"""netjail run"""

from typing import Any

import click

from netjail.audit.labels import parse_labels
from netjail.cli.early_start import EarlyStart
from netjail.cli.shared import FILE, options, policy_options
from netjail.config.choice import PolicyChoice
from netjail.errors import EXIT_BLOCKED, EXIT_TIMED_OUT
from netjail.host.options import GRACE_SECONDS, Options
from netjail.host.supervisor import Outcome, supervise
from netjail.linux.caller import exit_as

_MAX_SECONDS = 100_000_000
TAKES_A_COMMAND = {"allow_interspersed_args": False}


def _seconds(_context: object, _parameter: object, value: float | None) -> float | None:
    if value is not None and not 0 <= value < _MAX_SECONDS:
        raise click.BadParameter(f"give a number of seconds, from 0 up to {_MAX_SECONDS:,}")
    return value


def _labels(_context: object, _parameter: object, texts: tuple[str, ...]) -> dict[str, str]:
    try:
        return parse_labels(texts)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


jail_options = options(
    policy_options,
    click.option(
        "--mode",
        type=click.Choice(["enforce", "audit", "ask"], case_sensitive=False),
        help="For an unlisted public host, audit lets it pass and logs it, and ask waits for you.",
    ),
    click.option(
        "--log",
        "logs",
        type=FILE,
        multiple=True,
        metavar="FILE",
        help="Append every decision as JSON Lines. May be repeated.",
    ),
    click.option(
        "--log-fd",
        "log_fds",
        type=int,
        multiple=True,
        metavar="N",
        help="Log to a descriptor that the command does not get. May be repeated.",
    ),
    click.option(
        "--timeout",
        type=float,
        callback=_seconds,
        metavar="SECONDS",
        help="End the jail after this long, with status 124.",
    ),
    click.option(
        "--grace",
        type=float,
        callback=_seconds,
        default=GRACE_SECONDS,
        metavar="SECONDS",
        help="From SIGTERM to SIGKILL, for what is left at the end. Default: 5.",
    ),
    click.option("--fail-on-block", is_flag=True, help="Exit with 123 if anything was blocked."),
    click.option("--quiet", is_flag=True, help="Do not announce refusals or sum up."),
    click.option(
        "--publish",
        multiple=True,
        metavar="[HOSTPORT:]PORT",
        help="Put a port of the jail on the host's loopback; auto for each that it listens on.",
    ),
    click.option(
        "--nested-sandboxes", is_flag=True, help="Let the command run bubblewrap and its like."
    ),
    click.option(
        "--fake-ip-range",
        multiple=True,
        metavar="RANGE",
        help="Where a VPN's resolver puts public names.",
    ),
    click.option("--user", metavar="NAME", help="Run the command as this user. For root only."),
    click.option("--name", metavar="NAME", help="A name for the jail."),
    click.option(
        "--label",
        "labels",
        multiple=True,
        callback=_labels,
        metavar="KEY=VALUE",
        help="Put this on every line of the log. May be repeated.",
    ),
    click.pass_obj,
)
command_argument = click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
run_options = options(jail_options, command_argument)


@click.command(context_settings=TAKES_A_COMMAND)
@run_options
def run(early_start: EarlyStart, /, **given: Any) -> None:
    """Run COMMAND so that it reaches only what the policy allows.

    \b
    Examples:
      netjail run --policy p.yaml -- python agent.py
      netjail run --preset anthropic --allow localhost:5432 -- python agent.py
      netjail run --policy ci.yaml --fail-on-block --log net.jsonl -- make test
    """
    assert early_start.loader is not None
    plan = early_start.loader.load(PolicyChoice.from_options(given))
    finish(supervise(early_start.jail, plan, chosen_options(given)), given)


def chosen_options(given: dict[str, Any]) -> Options:
    keys = ("logs", "log_fds", "user", "name", "labels", "quiet", "grace")
    passed_on = {key: given[key] for key in keys}
    return Options(
        list(given.get("command", ())),
        timeout=given["timeout"] or None,  # as for timeout(1), 0 means none
        fails_on_block=given["fail_on_block"],
        **passed_on,
    )


def finish(outcome: Outcome, given: dict[str, Any]) -> None:
    exit_as(exit_status(outcome, given))


def exit_status(outcome: Outcome, given: dict[str, Any]) -> int:
    if outcome.has_timed_out:
        return EXIT_TIMED_OUT
    has_failed_on_block = given["fail_on_block"] and outcome.blocked and outcome.status == 0
    return EXIT_BLOCKED if has_failed_on_block else outcome.status
