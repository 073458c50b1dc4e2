"""netjail learn"""

import os
from typing import Any

import click

from netjail.audit.learning import MAX_RULES, Learner
from netjail.audit.saying import say
from netjail.cli.early_start import EarlyStart
from netjail.cli.run import TAKES_A_COMMAND, chosen_options, finish, run_options
from netjail.cli.shared import FILE
from netjail.config.choice import PolicyChoice
from netjail.config.files import open_for_editing, refuse_editing_ceiling
from netjail.config.learnt_file import LearntFile
from netjail.config.model import (
    MAX_FILES,
    chosen_policy,
    joined,
    loaded,
    plan_of,
    rulebook_of,
    with_flags,
)
from netjail.config.presets import preset_names
from netjail.errors import NetjailError, PolicyError
from netjail.host.files.entries import writable_paths
from netjail.host.supervisor import supervise
from netjail.linux.paths import Resolver
from netjail.text import counted


@click.command(context_settings=TAKES_A_COMMAND)
@click.option("--output", required=True, type=FILE, metavar="FILE", help="The policy to add to.")
@run_options
def learn(early_start: EarlyStart, /, output: str, **given: Any) -> None:
    """Run COMMAND in audit mode and write the policy that it needs.

    Every public host is reachable meanwhile, so learn only from a run that you trust.

    \b
    Example:
      netjail learn --output p.yaml -- make test
    """
    asked, is_new = chosen_policy(PolicyChoice.from_options(given)), not os.path.lexists(output)
    # Before the file is made, since a link to it may lie in a folder that these leave writable.
    before = plan_of(asked, given["ceiling"])
    resolver = Resolver(writable_paths(before, os.environ))
    open_for_editing(output, resolver, may_create=True).close()
    try:
        known = loaded(output, given["ceiling"])
        policy = joined(asked, known) if given["policy"] else joined(known, asked)
        flags = {"mode": given["mode"] or "audit", "nested_sandboxes": given["nested_sandboxes"]}
        plan = plan_of(with_flags(policy, **flags), given["ceiling"])
        if plan.ceiling:
            refuse_editing_ceiling(output, plan.ceiling.policy_files)
        # The command is trusted, and no name could be learnt where only the proxy resolves them.
        trusts_proxy = policy.trust_proxy or "trust_proxy" not in policy.model_fields_set
        rulebook = plan.rulebook._replace(carries_udp=True, trusts_proxy=trusts_proxy)
        plan = plan._replace(rulebook=rulebook)
        # Presets count as files.
        spare_files = MAX_FILES - len(plan.policy_files) - len(preset_names())
        file = LearntFile(output, resolver, spare_files)
        learner = Learner(rulebook_of(known), rulebook)
        try:
            outcome = supervise(
                early_start.jail,
                plan,
                chosen_options(given),
                lambda run: run.recorder.listeners.append(learner),
            )
        except NetjailError as failure:
            _save_despite(failure, learner, file, output)
            raise
        report = _save(learner, file, output)
    except NetjailError:
        if is_new and os.path.isfile(output) and not os.path.getsize(output):
            os.unlink(output)
        raise
    if not given["quiet"]:
        say(report)
    finish(outcome, given)


def _save(learner: Learner, file: LearntFile, output: str) -> str:
    beside = file.save(learner.entries, learner.notes)
    if learner.is_full:
        say(f"one run adds at most {MAX_RULES:,} rules; learn again for the rest")
    where = f"{', '.join(beside)}, which {output} now extends" if beside else output
    report = f"added {counted(len(learner.entries), 'rule')} to {where}; review it before use"
    if hosts := ", ".join(sorted(learner.hosts_with_proposals)):
        report += f"; a comment in {(beside or [output])[0]} proposes a service for {hosts}"
    return report


def _save_despite(failure: NetjailError, learner: Learner, file: LearntFile, output: str) -> None:
    if learner.entries or learner.notes:
        try:
            say(_save(learner, file, output))
        except PolicyError as error:
            raise NetjailError(f"{failure}\n{error}") from None
