"""netjail run"""

import os
import resource
import signal
from contextlib import suppress
from typing import NoReturn

import click

from netjail.jail.launch import Jail
from netjail.options import Options
from netjail.policy.model import Policy, with_flags
from netjail.supervisor import supervise


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--policy", "policy_file", metavar="FILE", help="The policy. Default: no network.")
@click.option("--allow", multiple=True, metavar="RULE", help="One more rule. May be repeated.")
@click.option("--log", metavar="FILE", help="Append every decision to FILE as JSON Lines.")
@click.option("--quiet", is_flag=True, help="Do not announce refusals or sum up.")
@click.option(
    "--publish",
    multiple=True,
    metavar="[HOSTPORT:]PORT",
    help="Put a port of the jail on the host's loopback.",
)
@click.option("--user", metavar="NAME", help="Run the command as this user. For root only.")
@click.option("--name", metavar="NAME", help="A label for the jail.")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@click.pass_obj
def run(
    jail: Jail,
    policy_file: str | None,
    allow: tuple[str, ...],
    log: str | None,
    quiet: bool,
    publish: tuple[str, ...],
    user: str | None,
    name: str | None,
    command: tuple[str, ...],
) -> None:
    """Run COMMAND in a jail."""
    policy = with_flags(
        Policy() if policy_file is None else Policy.load(policy_file), allow=allow, publish=publish
    )
    exit_as(
        supervise(
            jail, policy, Options(list(command), log=log, user=user, name=name, quiet=quiet)
        ).status
    )


def exit_as(status: int) -> NoReturn:
    """End as the command did, without waiting for lookups that nobody needs any more."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the command's core is the one to keep
        with suppress(OSError):  # SIGKILL needs no help
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        os.kill(os.getpid(), -status)
    os._exit(status if status >= 0 else 128 - status)
