"""netjail check"""

import json
import os
from typing import Any

import click
import yaml

from netjail.audit.explain import advice, subject
from netjail.audit.recorder import decision_event
from netjail.audit.saying import say
from netjail.cli.shared import coloured, policy_options
from netjail.config.choice import PolicyChoice
from netjail.config.model import Policy, chosen_policy, plan_of
from netjail.errors import NetjailError, PolicyError
from netjail.host import ruleset
from netjail.host.files.summary import summary
from netjail.host.jail_files import for_check
from netjail.host.unix_sockets import socket_warnings
from netjail.policy import review
from netjail.policy.asking import rule_to_ask_about
from netjail.policy.ceiling import BeyondCeiling
from netjail.policy.decision import Rulebook
from netjail.policy.dry_run import judge
from netjail.policy.plan import Plan, without_secrets
from netjail.policy.proxy import NO_PROXIES, Proxies
from netjail.policy.target import Decision, Target, Verdict
from netjail.text import counted, printable, quoted


@click.command()
@policy_options
@click.option("--show", is_flag=True, help="Print the effective policy and its nftables ruleset.")
@click.option("--schema", is_flag=True, help="Print the JSON Schema of a policy, for editors.")
@click.option("--method", default="GET", metavar="NAME", help="For URLs of inspected hosts.")
@click.argument("targets", metavar="[TARGET]...", nargs=-1)
def check(show: bool, schema: bool, method: str, targets: tuple[str, ...], **given: Any) -> int:
    """Validate a policy, and explain its verdict on each TARGET.

    A TARGET is a URL, host:port, or host for port 443. Exits with 1 if one is blocked. No network
    is used, so the addresses behind a name are not checked.

    \b
    Example:
      netjail check --policy p.yaml https://api.example.com git.example.com:22
    """
    if schema:
        click.echo(json.dumps(Policy.model_json_schema(), indent=2))
        return 0
    policy = chosen_policy(PolicyChoice.from_options(given))
    plan = plan_of(policy, given["ceiling"])
    unset = [x for x, use in plan.secrets.items() if not (use.from_file or os.environ.get(x))]
    plan = without_secrets(plan, unset)
    rulebook = plan.rulebook._replace(proxies=_proxies(plan))
    verdicts = []
    for text in targets:
        try:
            verdicts.append(judge(rulebook, text, method.upper()))
        except ValueError as error:
            raise NetjailError(f"target {quoted(text.rpartition('@')[2])}: {error}") from None
    for rule, warning in review.warnings(rulebook):
        say(f"warning: {rule.origin}: {rule} {warning}")
    about_keys = *review.proxy_warnings(rulebook), *review.secret_warnings(policy.secrets)
    for warning in *plan.warnings, *about_keys:
        say(f"warning: {warning}")
    for warning in socket_warnings(list(policy.unix_sockets)):
        say(warning)
    paths = _paths_here(plan)
    if show:
        click.echo(yaml.safe_dump(policy.model_dump(mode="json"), sort_keys=False))
        if paths:
            click.echo("\n#   ".join(["# From this folder, files comes to:", *paths]) + "\n")
        click.echo(ruleset.render(rulebook))
    for target, decision in verdicts:
        click.echo(coloured(_verdict_line(target, decision, rulebook)))
    if not (show or targets):
        click.echo(f"valid: {counted(len(policy.allow), 'allow rule')}, {policy.mode} mode")
    return 0 if all(decision.passes for _, decision in verdicts) else 1


def _proxies(plan: Plan) -> Proxies:
    """Those that `run` would use here. A variable's fault does not make the policy invalid."""
    try:
        return Proxies.choose(plan.proxy, os.environ)
    except PolicyError as error:
        say(f"warning: {error}")
        return NO_PROXIES


def _paths_here(plan: Plan) -> list[str]:
    """As with proxies: what is amiss on this machine does not make the policy invalid."""
    try:
        view = for_check(plan)
        for warning in view.all_warnings():
            say(f"warning: {warning}")
        return list(summary(view))
    except BeyondCeiling:
        raise
    except PolicyError as error:
        say(f"warning: a run would stop here: {error}")
        return []


def _verdict_line(target: Target, decision: Decision, rulebook: Rulebook) -> str:
    event = decision_event(target, decision)
    if not decision.passes and (rule := rule_to_ask_about(rulebook, target)):
        return (
            f"ask {subject(event)} [{target.protocol}, {decision.reason}]: a question offers {rule}"
        )
    is_allowed = decision.verdict is Verdict.ALLOW
    why = f"by the rule {decision.rule}" if is_allowed else advice(event, rulebook)
    origin = f" ({decision.rule.origin})" if decision.rule else ""
    if is_allowed and decision.detail:
        origin += f"; {decision.detail}"
    return printable(
        f"{decision.verdict} {subject(event)} [{target.protocol}, {decision.reason}]: {why}{origin}"
    )
