"""What a draft has changed, and what of that crosses. `diff` and `apply` both go by this alone."""

import os
import stat
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from netjail.drafts.checkouts import common_of, stores_of
from netjail.drafts.commits import BRANCHES, STASH, Commits, read_commits
from netjail.drafts.credentials import is_gits_own
from netjail.drafts.git import Git, GitFailed
from netjail.drafts.making import MAX_DEPTH
from netjail.drafts.store import (
    CACHES,
    HIDDEN,
    IGNORED,
    PROJECT,
    READ_ONLY,
    Copy,
    Draft,
    Repository,
    digest_of,
    mode_of,
)
from netjail.errors import PolicyError, SetupError
from netjail.linux.confinement import Sight
from netjail.linux.folders import remove
from netjail.linux.mounts import is_within
from netjail.linux.paths import Resolver, ancestors
from netjail.text import counted, printable

EXCLUDED = "you left it out"
_GITS_OWN, _SPECIAL = "git's settings and hooks never cross", "it is too deep, or no plain file"
_FOR_GOOD = (_GITS_OWN, _SPECIAL, HIDDEN, READ_ONLY)  # --include does not lift these
_LISTED_IN_GIT = ("config", "hooks", "lfs")  # the rest changes with every command
_OTHER_TOOLS = {".hg", ".jj", ".sl", ".svn"}
_MAX_PATH_BYTES = 3_000


class Change(NamedTuple):
    path: str
    before: Copy | None
    after: os.stat_result | None  # in the draft


@dataclass
class Changes:
    draft: Draft
    scratch: str  # a folder for git, while the changes are being read
    files: list[Change] = field(default_factory=list)
    repositories: list[Commits] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # paths, with the reason for each
    left_out_refs: dict[str, str] = field(default_factory=dict)

    @property
    def has_work(self) -> bool:
        return bool(self.files or self.repositories)

    @property
    def has_leftovers(self) -> bool:
        return bool(self.left_out or self.left_out_refs)

    def summary(self) -> str:
        parts = [counted(len(self.files), "changed file")] if self.files else []
        for each in self.repositories:
            where = (
                ""
                if each.base.top == self.draft.base.parts[0]
                else f" in {self.name_of(each.base.top)}"
            )
            for ref in each.tips:
                number = counted(len(each.arriving(ref)), "commit")
                parts.append(f"{number} on {printable(ref.removeprefix(BRANCHES))}{where}")
        return ", ".join(parts[:10]) or ("changes to git" if self.has_work else "no change")

    def left_out_lines(self) -> list[str]:
        """One for each new folder, however much is in it."""
        known = [*self.draft.base.parts, *(x.path for x in self.files)]
        known += self.draft.base.files.keys() - self.left_out.keys()
        passed = {x for folder in set(map(os.path.dirname, known)) for x in ancestors(folder)}
        passed.update(self.draft.base.parts)
        groups = Counter(
            (next(x for x in reversed([*ancestors(path)]) if x not in passed or x == path), why)
            for path, why in self.left_out.items()
        )
        lines = []
        for (path, why), number in sorted(groups.items()):
            size = "" if path in self.left_out else f"/ ({counted(number, 'file')})"
            lines.append(f"{self.name_of(path)}{size}: {why}")
        return lines + [
            f"{printable(ref)}: {why}" for ref, why in sorted(self.left_out_refs.items())
        ]

    def name_of(self, path: str) -> str:
        return printable(os.path.relpath(path, self.draft.base.parts[0]))


@contextmanager
def changes_of(
    draft: Draft, included: Collection[str] = (), excluded: Collection[str] = ()
) -> Iterator[Changes]:
    """The commits can be read for as long as this lasts."""
    if part := draft.missing_part():
        raise SetupError(
            f"{printable(part)} is gone; move it back, or take what you need from "
            f"{printable(draft.files.root + draft.base.parts[0])}"
        )
    for repository in draft.base.repositories:
        _refuse_new_folders(repository)
    changes = Changes(draft, scratch := f"{draft.folder}/scratch-{os.urandom(4).hex()}")
    closed = dict.fromkeys(excluded, EXCLUDED) | draft.base.closed
    changed = sorted(_changed_files(draft), key=lambda each: each.path)
    sorter = _Sorter(draft, closed, [x.path for x in changed])

    def unless_included(path: str, why: str) -> str:
        if why in _FOR_GOOD or not any(is_within(path, x) for x in included):
            return why
        return EXCLUDED if any(is_within(path, x) for x in excluded) else ""

    for change in changed:
        if not (why := unless_included(change.path, sorter.reason_to_leave_out(change))):
            changes.files.append(change)
        elif (change.after or why != IGNORED) and CACHES.isdisjoint(change.path.split("/")):
            changes.left_out[change.path] = why
    bases = [x for x in draft.base.repositories if draft.files.status(x.git)]
    reasons = {
        x.top: unless_included(f"{x.top}/.git", sorter.closed_above(f"{x.top}/.git", x.git))
        for x in bases
    }
    try:
        os.mkdir(scratch)
        for number, base in enumerate(bases):
            os.mkdir(folder := f"{scratch}/{number}")
            takes_strays = any(is_within(f"{base.top}/.git", x) for x in included)
            _add_commits(changes, base, folder, reasons, takes_strays)
        yield changes
    finally:
        remove(scratch)


def _refuse_new_folders(base: Repository) -> None:
    """The launch has checked those that git came to then."""
    resolver = Resolver()
    for git, found in ((x, resolver.find(x)) for x in (base.git, base.common)):
        if found.links or (found.mode and not stat.S_ISDIR(found.mode)):
            raise SetupError(
                f"{printable(git)} is no longer a folder, as it was when the draft was made; "
                "put it back until the draft is gone"
            )
    try:
        common, stores = common_of(base.git, resolver), stores_of(base.checkout, resolver)
    except PolicyError as error:
        raise SetupError(str(error)) from None
    if common != base.common and resolver.look(base.git).mode:
        raise SetupError(
            f"{printable(base.git)}/commondir has come to lead elsewhere since the "
            "draft was made; put it back as it was"
        )
    for store in (
        x.as_written for x in stores if stat.S_ISDIR(x.mode) and x.path not in base.stores
    ):
        raise SetupError(
            f"{printable(base.top)} has come to borrow objects from {printable(store)} since the "
            "draft was made; take that out of its objects/info/alternates, until the draft is gone"
        )


def _add_commits(
    changes: Changes, base: Repository, scratch: str, reasons: dict[str, str], takes_strays: bool
) -> None:
    """`reasons` says, for the top of each repository, why its commits are left out, if they are."""
    draft, why = changes.draft, reasons[base.top]
    label = f"the commits of {changes.name_of(base.top)}"
    # Worktrees share their branches, and none may move under files that stay behind.
    kin = [x for x in draft.base.repositories if x.common == base.common and x.top in reasons]
    behind = {x.branch: reasons[x.top] for x in kin if reasons[x.top] and not why}
    try:
        commits = read_commits(draft, base, scratch, behind, takes_strays)
    except GitFailed as failure:
        if not why:
            raise _unreadable(draft, base, failure) from None
        changes.left_out_refs[label] = why
        return
    changes.left_out_refs |= commits.left_out
    commits.unstaged &= {x.path.removeprefix(f"{base.top}/") for x in changes.files}
    refs = [*commits.moved, *([STASH] if commits.ends_operation else [])]
    if not why and commits.has_work and (protected := draft.base.why_closed_to_git(base, refs)):
        changes.left_out_refs[label] = protected
    elif not why:
        changes.repositories += [commits] if commits.has_work else []
    elif commits.has_new_head or (commits.has_work and all(reasons[x.top] for x in kin)):
        changes.left_out_refs[label] = why


def _unreadable(draft: Draft, base: Repository, failure: GitFailed) -> SetupError:
    fix, shallow = "mend them", f"{base.common}/shallow"
    status, before = draft.files.status(shallow), draft.base.files.get(shallow)
    if status and not (before and before.is_untouched(status)):
        fix = "the jail fetched only a part of their history, so run git fetch --unshallow"
    return SetupError(
        f"the draft's commits cannot be read: {failure}; {fix} in a new run, or take the files "
        f"alone with: {draft.command('apply')} --exclude {printable(base.top)}/.git"
    )


def _changed_files(draft: Draft) -> Iterator[Change]:
    base, seen = draft.base, set()
    git_folders = {x.common for x in base.repositories}
    tops = [x for x in base.parts if x not in git_folders]
    tops += (f"{folder}/{name}" for folder in git_folders for name in _LISTED_IN_GIT)

    def enters(path: str) -> bool:
        is_near = path.count("/") < MAX_DEPTH and len(os.fsencode(path)) < _MAX_PATH_BYTES
        return path not in git_folders and (is_near or path in folders)

    folders = {x for path in set(map(os.path.dirname, base.files)) for x in ancestors(path)}
    for path, status in (each for top in tops for each in draft.files.walk(top, enters)):
        is_a_whiteout = stat.S_ISCHR(status.st_mode) and not status.st_rdev
        if path not in git_folders and not (is_a_whiteout or stat.S_ISSOCK(status.st_mode)):
            seen.add(path)
            before = base.files.get(path) or _shared_file(draft, path)
            if not (
                before and (before.is_untouched(status) or before.is_at(draft.files, path, status))
            ):
                yield Change(path, before, status)
    gone = (x for x in base.files.keys() - seen if not (base.left_by or draft.is_in_git(x)))
    yield from (Change(path, base.files[path], None) for path in gone)


def _shared_file(draft: Draft, path: str) -> Copy | None:
    """The base has no copy of it. If it is older than the draft, it is its own base."""
    if not any(is_within(path, x) for x in draft.base.shared):
        return None
    with suppress(PermissionError):
        status = PROJECT.status(path)
        if status and mode_of(status) and status.st_ctime_ns <= draft.base.made_at:
            with PROJECT.open(path) as file:
                return Copy(mode_of(status), status.st_size, digest_of(file))
    return None


class _Sorter:
    def __init__(self, draft: Draft, closed: dict[str, str], paths: list[str]) -> None:
        self._draft, self._closed = draft, closed
        inner = (x.top for x in draft.base.repositories if x.top not in draft.base.parts)
        for top in (x for x in inner if not draft.files.status(f"{x}/.git")):
            self._closed = {top: "the jail moved or removed this repository"} | self._closed
        strictest_last = sorted(
            [*closed.items(), *draft.base.passed.items()], key=lambda each: each[1] in _FOR_GOOD
        )
        self._on_the_way = {x: why for path, why in strictest_last for x in ancestors(path)}
        self._ignored = set(self._ignored_of(paths))
        self._old_folders = {
            x for path in set(map(os.path.dirname, draft.base.files)) for x in ancestors(path)
        } | set(draft.base.parts)
        self._about_folder = cache(self._judge_folder)
        self._looks_like_git = cache(self._has_what_git_seeks)

    def closed_above(self, *paths: str) -> str:
        reasons = [self._closed[x] for path in paths for x in ancestors(path) if x in self._closed]
        return next((x for x in reasons if x in _FOR_GOOD), reasons[0] if reasons else "")

    def reason_to_leave_out(self, change: Change) -> str:
        path, before, after = change
        part = next(x for x in self._draft.base.parts if is_within(path, x))
        way = [x for x in ancestors(path) if x.startswith(f"{part}/")]
        names = {os.path.basename(x).casefold() for x in way}
        reasons = [*filter(None, [self.closed_above(path)])]
        reasons += filter(None, map(self._about_folder, reversed(way[1:])))
        if ".git" in names or self._draft.is_in_git(path) or self._is_for_git(path, part):
            reasons.append(_GITS_OWN)
        if after and path in self._on_the_way:  # it would lead round, or take a folder's place
            reasons.append(self._on_the_way[path])
        if after and not mode_of(after):
            reasons.append(_SPECIAL)
        if names & _OTHER_TOOLS:
            reasons.append("it belongs to a version control system")
        if (
            before
            and after
            and not after.st_size
            and before.size
            and after.st_mtime_ns == before.modified
        ):
            reasons.append("a crash has emptied its copy")
        if path in self._ignored:
            reasons.insert(0, IGNORED)
        return next((x for x in reasons if x in _FOR_GOOD), reasons[0] if reasons else "")

    def _judge_folder(self, folder: str) -> str:
        if folder in self._old_folders:
            return ""
        if self._draft.files.status(f"{folder}/.git"):
            return "it is a repository of its own"
        return "it is a cache" if self._draft.files.status(f"{folder}/CACHEDIR.TAG") else ""

    def _is_for_git(self, path: str, part: str) -> bool:
        """git takes any folder with the right names for a repository, and obeys its settings."""
        for stop in (x for x in ancestors(path) if x.startswith(f"{part}/")):
            folder, name = os.path.split(stop)
            is_gits = name.casefold() == "head" or is_gits_own(name) or is_gits_own(name.casefold())
            if is_gits and self._looks_like_git(folder):
                return True
        return False

    def _has_what_git_seeks(self, folder: str) -> bool:
        def has(name: str) -> bool:
            return any(x.status(f"{folder}/{name}") for x in (self._draft.files, PROJECT))

        return has("HEAD") and (has("commondir") or (has("objects") and has("refs")))

    def _ignored_of(self, paths: list[str]) -> Iterator[str]:
        """By the rules of the base, so that the jail cannot hide a change or bring one in."""
        draft = self._draft
        known = {x.top: x for x in draft.base.repositories}
        for top in sorted([*known, *draft.base.without_git], reverse=True):
            inside = {x.removeprefix(f"{top}/") for x in paths if is_within(x, top) and x != top}
            paths = [x for x in paths if not is_within(x, top)]
            base = known.get(top)
            if asked := inside.difference(base.index if base else ()):
                folder = base.git if base else draft.empty_repository
                folders = *draft.base.parts, draft.rules.root, folder
                git = Git(folder, draft.rules.root + top, Sight(folders, draft.base.hidden))
                given = os.fsencode("".join(f"./{x}\0" for x in asked))
                found = git.fields("check-ignore", "--no-index", "--stdin", "-z", given=given)
                yield from (f"{top}/{x.removeprefix('./')}" for x in found)
