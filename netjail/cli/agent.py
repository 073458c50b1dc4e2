"""netjail agent"""

import os
import stat
import sys
from contextlib import suppress
from typing import Any

import click

from netjail.audit.saying import say
from netjail.cli.early_start import EarlyStart
from netjail.cli.run import chosen_options, exit_status, jail_options
from netjail.config.choice import BUILTIN, PolicyChoice
from netjail.drafts.checkouts import checkout_at, parts_of, project_of
from netjail.errors import NetjailError
from netjail.host.supervisor import supervise
from netjail.linux import caller
from netjail.linux.folders import config_folder, made_folder
from netjail.linux.mounts import is_within
from netjail.linux.paths import Resolver, ancestors, working_folder

# Its own sandbox cannot start in a jail, and its daemon would end with the jail.
_CODEX_FLAGS = ("--no-daemon", "--sandbox", "danger-full-access")
_CODEX_SETTINGS = (
    "web_search=disabled",  # OpenAI would fetch any URL for it
    "features.plugins=false",  # these two would only be refused
    "check_for_update_on_startup=false",
)
# At a terminal it reads the variable only for a provider that names it.
_CODEX_WITH_A_KEY = (
    "model_provider=netjail",
    'model_providers.netjail={name="OpenAI", env_key="CODEX_API_KEY"}',
)
_OWN_POLICY = "# Your additions to builtin:{}. netjail allow --save writes here.\n"
_LIVE = (
    "--live: the agent writes straight to the project, so what it leaves there can run outside "
    "the jail before you have seen it, even at your next git command"
)


@click.command()
@click.argument("agent", type=click.Choice(["claude", "codex", "gemini"], case_sensitive=False))
@click.option("--live", is_flag=True, help="Write straight to the project, with no draft.")
@jail_options
@click.argument("arguments", metavar="[-- THE AGENT'S ARGUMENTS]", nargs=-1, type=click.UNPROCESSED)
def agent(
    early_start: EarlyStart, /, agent: str, live: bool, arguments: tuple[str, ...], **given: Any
) -> None:
    """Run a coding agent on a draft of this project, with a home of its own.

    \b
    Examples:
      netjail agent claude
      netjail agent codex --allow docs.example.com -- exec "mend the tests"
    """
    assert early_start.loader is not None
    resolver, start = Resolver(), working_folder()
    home = resolver.find(os.path.expanduser("~")).path
    if is_within(home, start):
        raise NetjailError("an agent would get all of your home folder here; start it in a project")
    policies = (BUILTIN + agent, *given["policy"], *_own_policy(agent))
    choice = PolicyChoice.from_options(given)._replace(policy=policies)
    if live:
        choice = _live(choice, project_of(start, resolver, home), home, resolver)
        say(_LIVE)
    plan = early_start.loader.load(choice)
    has_terminal = all(map(os.isatty, (0, 1, 2)))
    options = chosen_options(given | {"command": [agent, *_flags_for(agent), *arguments]})
    outcome = supervise(early_start.jail, plan, options)
    status = exit_status(outcome, given)
    if outcome.draft and has_terminal:
        _become_review(outcome.draft, status if status >= 0 else 128 - status)
    caller.exit_as(status)


def _flags_for(agent: str) -> list[str]:
    if agent != "codex":
        return []
    settings = _CODEX_SETTINGS + _CODEX_WITH_A_KEY * bool(os.environ.get("CODEX_API_KEY"))
    return [*_CODEX_FLAGS, *(word for setting in settings for word in ("-c", setting))]


def _own_policy(agent: str) -> list[str]:
    """It is made, so that a running jail has a file to save to."""
    path = os.path.join(config_folder(), f"{agent}.yaml")
    with (
        suppress(OSError),
        open(os.path.join(made_folder(config_folder()), f"{agent}.yaml"), "x") as file,
    ):
        file.write(_OWN_POLICY.format(agent))
    return [path] if os.path.lexists(path) else []


def _live(choice: PolicyChoice, project: str, home: str, resolver: Resolver) -> PolicyChoice:
    """An earlier run may have spoilt a `.git`, or left a stray one, so each one counts."""
    tops = (x for x in ancestors(project) if not is_within(home, x))
    gits = [git for git in (f"{top}/.git" for top in tops) if resolver.look(git).mode]
    read_only = [git for git in gits if not stat.S_ISDIR(resolver.look(git).mode)]
    folders = [git for git in gits if git not in read_only]
    if checkout := checkout_at(project, resolver):
        folders.append(checkout.common)
        read_only.append(f"{checkout.git}/commondir")
    read_only += (f"{x}/{name}" for x in folders for name in ("hooks/", "config", "commondir"))
    writable = parts_of(project, resolver)
    inside = (x for x in dict.fromkeys(read_only) if any(is_within(x, y) for y in writable))
    write, kept = (list(map(_spelt, each)) for each in (writable, inside))
    return choice._replace(
        write=(*choice.write, *write), read_only=(*choice.read_only, *kept), is_live=True
    )


def _spelt(path: str) -> str:
    """A jail may have chosen its names, and a policy strips a path's ends.

    It starts from the working folder, since a name above that may look like a wildcard.
    """
    end = "/" if path.endswith("/") else "/." if os.path.isdir(path) else ""
    return f"./{os.path.relpath(path)}{end}".replace("$", "$$")


def _become_review(draft: str, status: int) -> None:
    """A supervisor loads no more code once its command has run, and has let go of its streams."""
    for stream in 0, 1:
        os.dup2(2, stream)
    launcher = sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1]
    os.execve(sys.executable, [*launcher, "review", "--", draft, str(status)], caller.environment())
