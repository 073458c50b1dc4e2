"""The paths that the user's git would run, or take settings from. They may lie in the work tree.

netjail's own git misses the settings that are hidden from it, and those that apply only on another
branch. So these are read from each file, under any condition. They can only keep a change out.
"""

import os
import re
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress

from netjail.drafts.checkouts import Checkout
from netjail.drafts.git import Setting, included_by, settings_in, users_settings_files
from netjail.linux.mounts import is_within
from netjail.linux.paths import Found, Resolver

_COMMANDS = re.compile(
    r"core\.(askpass|editor|fsmonitor|pager|sshcommand)|diff\.external"
    r"|gpg\..*program|pager\..*|sequence\.editor"
    r"|(diff|filter|hook|merge)\..*\.(clean|command|driver|process|smudge|textconv)"
)


def run_by_git(checkout: Checkout, parts: Collection[str], resolver: Resolver) -> Iterator[Found]:
    settings = _settings(checkout, parts, resolver)

    def find(path: str) -> Found:
        return resolver.find(os.path.join(checkout.top, os.path.expanduser(path)))

    yield from map(find, included_by(settings))
    named = (x.value for x in settings if x.key == "core.hookspath" and x.value)
    for folder in f"{checkout.common}/hooks", *named:
        yield (hooks := find(folder))
        with suppress(OSError):
            yield from (find(f"{hooks.path}/{name}") for name in os.listdir(hooks.path))
    for command in (x.value for x in settings if _COMMANDS.fullmatch(x.key)):
        for word in re.split(r"""[\s!"']+""", command):
            # One that may lead out counts whatever lies there, since that may be hidden.
            if (found := find(word)).links or ".." in word or stat.S_ISREG(found.mode):
                yield found


def _settings(checkout: Checkout, parts: Collection[str], resolver: Resolver) -> list[Setting]:
    """Raises PolicyError if the project names any that lie behind a planted link."""
    own = [f"{checkout.common}/config", f"{checkout.git}/config.worktree"]
    projects, users = settings_in(own, resolver), settings_in(users_settings_files(), resolver)
    inside = [x for x in users if any(is_within(resolver.find(x.file).path, y) for y in parts)]
    for file in map(resolver.find, included_by([*projects, *inside])):
        resolver.refuse_planted_link(file, "the project's git settings", tells_target=False)
    return [*users, *projects]
