"""Finds a project's git folders as git would, but by the rule for planted links."""

import os
import re
import stat
from typing import NamedTuple

from netjail.errors import PolicyError
from netjail.linux.mounts import is_within
from netjail.linux.paths import NOTHING_THERE, Found, Resolver
from netjail.text import printable

_MAX_STORES = 10
_MAX_POINTER_BYTES = 1024 * 1024


class Checkout(NamedTuple):
    """Every path is real."""

    top: str
    git: str  # holds HEAD and the index
    common: str  # holds the objects and the branches; it differs only for a linked worktree


def project_of(path: str, resolver: Resolver, home: str) -> str:
    """The work tree that holds a real path, unless that is one for dotfiles."""
    top = resolver.checkout_of(path)
    return top if top and not is_within(home, top) else path


def checkout_at(top: str, resolver: Resolver) -> Checkout | None:
    """Raises PolicyError if its .git leads to a folder that may be another project's."""
    git = os.path.join(top, ".git")
    if not stat.S_ISDIR(mode := resolver.look(git).mode):
        if not mode:
            return None
        git = _named_in(git, resolver, top, prefix="gitdir: ")
    common = common_of(git, resolver)
    if not resolver.look(f"{git}/HEAD").mode:
        return None
    if not (is_within(git, top) and is_within(common, top)):
        if git == common:  # as a submodule's does
            named = re.search(r"(?m)^\s*worktree = (.*)", _text(f"{git}/config", resolver))
            leads_back = named and resolver.find(os.path.join(git, named[1])).path == top
            leads_back = leads_back and not is_within(top, git)
        else:
            # A jail may have written all that lies in the work tree, so that vouches for nothing.
            is_its_own = os.path.dirname(git) == f"{common}/worktrees" and not is_within(git, top)
            is_its_own &= all(resolver.look(f"{common}/{x}").mode for x in ("HEAD", "objects"))
            leads_back = is_its_own and _named_in(f"{git}/gitdir", resolver, git) == f"{top}/.git"
        if not leads_back:
            raise PolicyError(
                f"{printable(top)}/.git leads to a git folder that does not name this "
                "folder as its work tree; if it is, run git worktree repair, or set core.worktree"
            )
    return Checkout(top, git, common)


def common_of(git: str, resolver: Resolver) -> str:
    return _named_in(f"{git}/commondir", resolver, git)


def stores_of(checkout: Checkout, resolver: Resolver) -> list[Found]:
    """Its folder of objects, and those that it borrows from, whether or not they exist.

    Raises PolicyError if git might come to others than these.
    """
    ahead, stores = [f"{checkout.common}/objects"], []
    for path in ahead:
        found = _end_of(path, ahead[0], resolver)
        text = _text(f"{found.path}/info/alternates", resolver)
        if re.search('(?m)^"', text) or len(ahead) > _MAX_STORES:
            raise PolicyError(
                f"{printable(checkout.common)} has alternates that netjail cannot follow; "
                "run git repack -a there, and remove objects/info/alternates"
            )
        stores.append(found)
        ahead += (os.path.join(found.path, x) for x in text.split("\n") if x[:1] not in ("", "#"))
    return stores


def parts_of(project: str, resolver: Resolver) -> list[str]:
    checkout = checkout_at(project, resolver)
    is_outside = checkout and not is_within(checkout.common, project)
    return [project, checkout.common] if checkout and is_outside else [project]


def _named_in(file: str, resolver: Resolver, start: str, prefix: str = "") -> str:
    text = _text(file, resolver).removeprefix(prefix).rstrip("\r\n")
    return _end_of(os.path.join(start, text), file, resolver).path


def _end_of(path: str, file: str, resolver: Resolver) -> Found:
    """Of a path that this file of git's names. Through /proc, git would come to another."""
    resolver.refuse_planted_link(found := resolver.find(path), printable(file), tells_target=False)
    if "/proc" in found.way:
        raise PolicyError(f"{printable(file)} leads through /proc; give it a plain path")
    return found


def _text(path: str, resolver: Resolver) -> str:
    """Empty if it is missing. Raises PolicyError if git might read it in another way."""
    resolver.refuse_planted_link(found := resolver.find(path), printable(path), tells_target=False)
    if not found.mode and found.error in NOTHING_THERE:
        return ""
    try:
        with open(resolver.open_to_read(found.path), "rb") as file:
            is_plain = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
            data = file.read(_MAX_POINTER_BYTES + 1) if is_plain else b""
    except OSError as error:
        raise PolicyError(
            f"cannot read {printable(path)} ({error.strerror}); put that right"
        ) from None
    if not is_plain or len(data) > _MAX_POINTER_BYTES or b"\0" in data:
        raise PolicyError(f"{printable(path)} is no short, plain text; mend it, or remove it")
    return os.fsdecode(data)
