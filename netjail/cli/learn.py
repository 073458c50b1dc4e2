"""netjail learn"""

import os
from typing import Any

import click

from netjail.audit.console import say
from netjail.audit.learning import Learner
from netjail.cli.head_start import HeadStart
from netjail.cli.run import TAKES_A_COMMAND, chosen_options, finish, run_options
from netjail.cli.shared import FILE
from netjail.errors import NetjailError
from netjail.policy.files import open_for_editing, overwrite
from netjail.policy.model import (
    Policy,
    joined,
    plan_of,
    policy_from_options,
    rulebook_of,
    with_flags,
)
from netjail.supervisor import supervise
from netjail.text import counted

_HEADING = "# Written by netjail learn. Review each rule: it allows whatever the command reached.\n"


@click.command(context_settings=TAKES_A_COMMAND)
@click.option("--output", required=True, type=FILE, metavar="FILE", help="The policy to add to.")
@run_options
def learn(head_start: HeadStart, /, output: str, **given: Any) -> None:
    """Run COMMAND in audit mode and write the policy that it needs.

    Every public host is reachable meanwhile, so learn only from a run that you trust.

    \b
    Example:
      netjail learn --output p.yaml -- make test
    """
    asked, is_new = policy_from_options(given), not os.path.lexists(output)
    try:
        # Held open from now on, so that the command cannot put another file in its place.
        with open_for_editing(output, may_create=True) as file:
            known = Policy.load(output)
            policy = joined(asked, known) if given["policy"] else joined(known, asked)
            learner = Learner(rulebook_of(known))
            outcome = supervise(
                head_start.jail,
                plan_of(with_flags(policy, mode=given["mode"] or "audit")),
                chosen_options(given),
                lambda run: run.recorder.listeners.append(learner),
            )
            try:
                text = file.read()  # only now: --save or the user may have added to it
            except UnicodeDecodeError:
                raise NetjailError(f"{output} is no longer UTF-8; save it as UTF-8") from None
            overwrite(file, learner.added_to(text or _HEADING, output))
    except NetjailError:
        if is_new and os.path.isfile(output) and not os.path.getsize(output):
            os.unlink(output)
        raise
    if not given["quiet"]:
        say(f"added {counted(len(learner.entries), 'rule')} to {output}; review it before use")
    finish(outcome, given)
