"""netjail start"""

import os
from contextlib import ExitStack
from typing import Any

import click

from netjail.cli.early_start import EarlyStart
from netjail.cli.run import chosen_options, finish, jail_options
from netjail.client.jails import jails_named, lock_for_start
from netjail.config.choice import PolicyChoice
from netjail.errors import NetjailError
from netjail.host.supervisor import Run, supervise
from netjail.text import quoted


@click.command()
@jail_options
def start(early_start: EarlyStart, /, **given: Any) -> None:
    """Start a jail with no command, and print its id. It lasts until it is stopped.

    \b
    Example:
      netjail start --name build --policy p.yaml
      netjail exec build -- make test
      netjail stop build
    """
    assert early_start.loader is not None
    plan = early_start.loader.load(PolicyChoice.from_options(given))
    starting = ExitStack()
    if given["name"]:
        starting.enter_context(lock_for_start(given["name"]))
        _refuse_a_taken_name(given["name"])
    (to_caller,) = early_start.not_for_the_jail

    def let_caller_go(run: Run) -> None:
        starting.close()
        run.console.close()
        run.console.history.clear()
        early_start.jail.inheritance.release_descriptors()
        try:
            os.write(to_caller, run.recorder.jail_id.encode())
        except BrokenPipeError:  # it was interrupted, so nobody knows of this jail
            run.end()

    def attach(run: Run) -> None:
        run.files.warn_of_search_paths()
        run.on_ready = lambda: let_caller_go(run)

    finish(supervise(early_start.jail, plan, chosen_options(given), attach), given)


def _refuse_a_taken_name(name: str) -> None:
    for jail in jails_named(name):
        if jail.uid == os.geteuid():
            raise NetjailError(
                f"your jail {jail.id} is named {quoted(name)} already; "
                "stop it, or choose another name"
            )
