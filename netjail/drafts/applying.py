"""Brings a draft's changes to the project.

Each step takes one thing from its base to its new state, and nothing counts as a conflict that is
in either. So an `apply` that was interrupted is finished by the next.
"""

import os
import shutil
import stat
from collections.abc import Iterator, Mapping

from netjail.drafts.changes import Change, Changes
from netjail.drafts.commits import BRANCHES, STASH, Commits
from netjail.drafts.git import Git
from netjail.drafts.store import (
    LINK,
    PROGRAM,
    PROJECT,
    UNFINISHED,
    Copy,
    Draft,
    Repository,
    digest_of,
    mode_of,
)
from netjail.errors import NetjailError
from netjail.linux.caller import umask
from netjail.linux.folders import remove
from netjail.linux.mounts import is_within
from netjail.linux.paths import ancestors
from netjail.text import printable, quoted

_STOPPED = "the jail stopped in a merge or a rebase; finish or abort that in a new run"
_UNDER_WAY = "you have a merge or a rebase under way; finish or abort that"
_AUTOSTASHES = ("MERGE_AUTOSTASH", "rebase-merge/autostash", "rebase-apply/autostash")
_NOTES_OF_AN_OPERATION = ("MERGE_MSG", "MERGE_MODE", "MERGE_AUTOSTASH", "REBASE_HEAD")
_REASON = "netjail apply"  # for the reflog


def conflicts(changes: Changes) -> Iterator[str]:
    deleted = {x.path for x in changes.files if not x.after}
    for change in changes.files:
        if problem := _file_conflict(changes.draft, change, deleted):
            yield f"{changes.name_of(change.path)}: {problem}"
    for commits in changes.repositories:
        yield from _ref_conflicts(changes, commits)
    yield from _operation_conflicts(changes)


def apply(changes: Changes) -> None:
    """The draft is locked, and there is no conflict."""
    draft, base = changes.draft, changes.draft.base
    gits = [
        Git.to_change(each.base.checkout, base.sight_of(each.base), changes.scratch)
        for each in changes.repositories
    ]
    for commits, git in zip(changes.repositories, gits, strict=True):
        _take_objects(commits, git)
    applied = {}
    for change in sorted(changes.files, key=lambda each: each.after is not None):
        if _file_conflict(draft, change, deleted=set()):
            raise NetjailError(f"{changes.name_of(change.path)} has just changed; apply again")
        if not change.after:
            _delete(draft, change)
        applied[change.path] = _write(draft, change) if change.after else None
    for commits, git in zip(changes.repositories, gits, strict=True):
        _move_refs(commits, git)
        if commits.ends_operation:
            _end_operation(draft, commits.base, git)
    for folder in {x for path in map(os.path.dirname, applied) for x in ancestors(path)}:
        if any(is_within(folder, part) for part in base.parts) and PROJECT.is_folder(folder):
            PROJECT.sync(folder)  # the draft is about to go
    base.files = {x: y for x, y in (base.files | applied).items() if y}
    draft.save()


def apply_to_branch(changes: Changes, name: str) -> list[str]:
    """For git to merge. What the jail has not committed becomes one more commit."""
    draft = changes.draft
    owners = _owners(changes)
    if not (draft.base.repositories and all(owners.values())):
        raise NetjailError("--branch needs every change to lie in a repository; use --exclude")
    wanted: dict[tuple[str, str], tuple[Git, str]] = {}  # by the store of refs, and the name
    for base in sorted(draft.base.repositories, key=lambda each: each.top):
        files = {x.path: x.after for x in changes.files if owners[x.path] is base}
        commits = next((x for x in changes.repositories if x.base is base), None)
        others = (x.removeprefix(BRANCHES) for x in (commits.moved if commits else ()))
        names = [name, *(f"{name}-{x}" for x in (*others, os.path.basename(base.top)))]
        why = draft.base.why_closed_to_git(base, [BRANCHES + x for x in names])
        if why and (files or commits):
            raise NetjailError(
                f"--branch must write in {printable(base.common)}, and {why}; leave it out"
            )
        git = Git.to_change(base.checkout, draft.base.sight_of(base), changes.scratch)
        if commits:
            if commits.is_unfinished:
                raise NetjailError(_STOPPED)
            _take_objects(commits, git)
            for ref in commits.moved.keys() - {commits.branch}:
                wanted[base.common, f"{name}-{ref.removeprefix(BRANCHES)}"] = (
                    git,
                    commits.moved[ref],
                )
            # The jail may have taken a committed change back, which is no change from the base.
            for path in (f"{base.top}/{x}" for x in _index_changes(commits)):
                status = draft.files.status(path)
                is_plain = mode_of(status) if status else not (base.is_sparse or draft.base.left_by)
                if is_plain and path not in changes.left_out and not draft.base.closed.get(path):
                    files.setdefault(path, status)
        if files or (commits and commits.has_new_head):
            is_taken = (base.common, name) in wanted  # by another worktree
            own = f"{name}-{os.path.basename(base.top)}" if is_taken else name
            wanted[base.common, own] = (
                git,
                _commit(changes, base, git, files, (commits or base).commit),
            )
    for (_, branch), (git, _) in wanted.items():
        if BRANCHES + branch in git.refs():
            raise NetjailError(f"there is a branch {quoted(branch)} already; choose another name")
    for (_, branch), (git, tip) in wanted.items():
        git.set_ref("-m", _REASON, BRANCHES + branch, tip, "")
    return [f"{printable(branch)} in {printable(common)}" for common, branch in wanted]


def _owners(changes: Changes) -> dict[str, Repository | None]:
    """The innermost repository of each changed file."""
    by_depth = sorted(changes.draft.base.repositories, key=lambda each: each.top, reverse=True)
    return {
        x.path: next((y for y in by_depth if is_within(x.path, y.top)), None) for x in changes.files
    }


# ---- Files ----


def _file_conflict(draft: Draft, change: Change, deleted: set[str]) -> str:
    path, before, after = change
    status = PROJECT.status(path)
    if status and stat.S_ISDIR(status.st_mode):
        inside = (x for x, _ in PROJECT.walk(path, lambda _: True))
        is_in_the_way = after and not deleted.issuperset(inside)
        return "it is a folder in the project, with other files" if is_in_the_way else ""
    if not status:
        for folder in ancestors(os.path.dirname(path)) if after else ():
            if folder not in deleted and PROJECT.status(folder) and not PROJECT.is_folder(folder):
                return f"{printable(folder)} is no folder in the project"
        return "you have removed it" if before and after else ""
    if before and before.is_at(PROJECT, path, status):
        return ""
    is_alike = after and (mode_of(status), status.st_size) == (mode_of(after), after.st_size)
    if is_alike and after and _as_copy(draft, path, after).is_at(PROJECT, path, status):
        return ""
    return "you have changed it too" if before else "the project has one too"


def _as_copy(draft: Draft, path: str, status: os.stat_result) -> Copy:
    with draft.files.open(path) as file:
        return Copy.of(status, digest_of(file))


def _delete(draft: Draft, change: Change) -> None:
    if (status := PROJECT.status(change.path)) and not stat.S_ISDIR(status.st_mode):
        PROJECT.unlink(change.path)
    for folder in ancestors(os.path.dirname(change.path)):
        is_kept = draft.files.is_folder(folder) or folder in draft.base.passed
        if is_kept or not PROJECT.remove_if_empty(folder):
            break


def _write(draft: Draft, change: Change) -> Copy:
    path, _, after = change
    assert after is not None
    _make_way(path)
    old, folder = PROJECT.status(path), PROJECT.status(os.path.dirname(path))
    with draft.files.open(path) as source:
        if mode_of(after) == LINK:
            PROJECT.link(path, source.read())
        else:
            with PROJECT.replacing(path, 0o600) as file:
                shutil.copyfileobj(source, file)
                if os.geteuid() == 0 and (like := old or folder):
                    os.fchown(file.fileno(), like.st_uid, like.st_gid)
                os.fchmod(file.fileno(), _rights(old, after))
    return _as_copy(draft, path, after)


def _make_way(path: str) -> None:
    for folder in reversed([*ancestors(os.path.dirname(path))]):
        if not PROJECT.status(folder):
            with PROJECT.parent(folder) as (parent, name):
                os.mkdir(name, dir_fd=parent)
                if os.geteuid() == 0:
                    like = os.fstat(parent)
                    os.chown(name, like.st_uid, like.st_gid, dir_fd=parent, follow_symlinks=False)
    if PROJECT.is_folder(path):  # it holds no file
        for folder, _, _ in os.walk(path, topdown=False):
            PROJECT.remove_if_empty(folder)


def _rights(old: os.stat_result | None, new: os.stat_result) -> int:
    """Of an old file's, only whether it may be run changes."""
    is_old = old and stat.S_ISREG(old.st_mode)
    mode = old.st_mode & 0o777 if old and is_old else (new.st_mode | 0o600) & 0o666 & ~umask()
    if old and mode_of(old) == mode_of(new):
        return mode
    return mode | (mode & 0o444) >> 2 if mode_of(new) == PROGRAM else mode & 0o666


# ---- Commits ----


def _ref_conflicts(changes: Changes, commits: Commits) -> Iterator[str]:
    base = commits.base
    git = Git.to_read(base.checkout, changes.draft.base.sight_of(base))
    refs, (branch, commit) = git.refs(), git.head()
    if commits.is_unfinished:
        yield f"{changes.name_of(base.top)}: {_STOPPED}"
    following = {"", *(x.base.top for x in changes.repositories)}
    for ref, tip in commits.moved.items():
        name = f"the branch {printable(ref.removeprefix(BRANCHES))}"
        if refs.get(ref) not in (base.refs.get(ref), tip):
            yield f"{name}: you have changed it too"
        elif clash := next(
            (x for x in refs if x != ref and (is_within(x, ref) or is_within(ref, x))), None
        ):
            yield f"{name}: its name clashes with {printable(clash)}"
        elif ref != branch and refs.get(ref) != tip:
            folder = git.text("for-each-ref", "--format=%(worktreepath)", ref)
            if folder not in following:
                yield f"{name}: it is checked out in {printable(folder)}"
    if not (commits.has_new_head or commits.ends_operation or commits.unstaged):
        if branch != base.branch and branch in commits.moved:
            yield f"the branch {printable(branch.removeprefix(BRANCHES))}: you have switched to it"
        return
    where = f"HEAD of {changes.name_of(base.top)}"
    is_on_its_way = {base.commit, commits.commit, commits.moved.get(base.branch)}
    is_behind = (
        commits.branch not in ("", *commits.moved) and refs.get(commits.branch) != commits.commit
    )
    if (
        branch not in (base.branch, commits.branch)
        or is_behind
        or (commit not in is_on_its_way and branch not in commits.moved)
    ):
        yield f"{where}: you have switched or committed meanwhile"
    index = git.index()
    for path, entry in _index_changes(commits).items():
        if index.get(path) not in (base.index.get(path), entry):
            yield f"{changes.name_of(f'{base.top}/{path}')}: you have staged a change to it"


def _index_changes(commits: Commits) -> dict[str, str | None]:
    old, new = map(commits.checked.tree, (commits.base.commit, commits.commit))
    old = commits.base.index if commits.ends_operation else old  # all that it has staged goes
    changed = {x for x in old.keys() | new.keys() if old.get(x) != new.get(x)}
    return {x: new.get(x) for x in changed | commits.unstaged}


def _operation_conflicts(changes: Changes) -> Iterator[str]:
    """Aborting it would take the jail's work along. One that the jail was given is no surprise."""
    draft, with_files = changes.draft, {x.top for x in _owners(changes).values() if x}
    for base in draft.base.repositories:
        commits = next((x for x in changes.repositories if x.base is base), None)
        is_ended = bool(commits and commits.ends_operation)
        moves_head = bool(commits and commits.has_new_head)
        tops = (f"{base.git}/{name}" for name in UNFINISHED)
        state = dict(each for top in tops for each in PROJECT.walk(top, lambda _: True))
        given = ((draft.base.files.get(path), path, status) for path, status in state.items())
        is_as_given = all(copy and copy.is_at(PROJECT, x, y) for copy, x, y in given)
        if not is_as_given and (base.top in with_files or moves_head or is_ended):
            yield f"{changes.name_of(base.top)}: {_UNDER_WAY}"
        elif state and moves_head and not is_ended:
            yield f"{changes.name_of(base.top)}: {_STOPPED}"


def _end_operation(draft: Draft, base: Repository, git: Git) -> None:
    """As git's --quit does, it keeps an autostash as a stash."""
    for path in (f"{base.git}/{name}" for name in _AUTOSTASHES):
        if PROJECT.status(path):
            with PROJECT.open(path) as file:
                stash = os.fsdecode(file.read(100)).strip()
            git.set_ref("--create-reflog", "-m", "autostash", "--", STASH, stash)
    tops = [f"{base.git}/{name}" for name in (*UNFINISHED, *_NOTES_OF_AN_OPERATION)]
    for top in tops:
        remove(top)
    for path in [x for x in draft.base.files if any(is_within(x, top) for top in tops)]:
        del draft.base.files[path]


def _take_objects(commits: Commits, git: Git) -> None:
    if os.path.getsize(commits.pack):
        with open(commits.pack, "rb") as pack:
            git.run("index-pack", "--strict", "--stdin", given=pack)


def _move_refs(commits: Commits, git: Git) -> None:
    base, refs = commits.base, git.refs()
    if entries := _index_changes(commits):
        _update_index(git, entries, len(commits.commit or base.commit))
        absent = [x for x, y in entries.items() if y and not PROJECT.status(f"{base.top}/{x}")]
        if base.is_sparse and absent:
            given = os.fsencode("".join(f"{path}\0" for path in absent))
            git.run("update-index", "--skip-worktree", "-z", "--stdin", given=given)
    for ref, tip in commits.moved.items():
        if refs.get(ref) != tip:
            git.set_ref("-m", _REASON, ref, tip, base.refs.get(ref, ""))
    if commits.branch and commits.branch != base.branch:
        git.run("symbolic-ref", "-m", _REASON, "HEAD", commits.branch)
    elif commits.has_new_head and not commits.branch and commits.commit:
        git.set_ref("-m", _REASON, "HEAD", commits.commit)
    base.refs |= commits.moved
    base.branch, base.commit = commits.branch, commits.commit
    base.index = {x: y for x, y in (base.index | entries).items() if y}


def _update_index(
    git: Git, entries: Mapping[str, str | None], digits: int, **variables: str
) -> None:
    rows = (
        f"{entry or '0 ' + '0' * digits}\t{path}\0"
        for path, entry in sorted(entries.items(), key=lambda x: bool(x[1]))
    )
    git.run(
        "update-index",
        "-z",
        "--replace",
        "--index-info",
        given=os.fsencode("".join(rows)),
        variables=variables,
    )


def _commit(
    changes: Changes,
    base: Repository,
    git: Git,
    files: Mapping[str, os.stat_result | None],
    parent: str,
) -> str:
    draft, own = changes.draft, {"GIT_INDEX_FILE": f"{changes.scratch}/index"}
    git.run("read-tree", parent or "--empty", variables=own)
    before = git.run("write-tree", variables=own).decode().strip()
    entries: dict[str, str | None] = {}
    for path, after in files.items():
        entries[name := os.path.relpath(path, base.top)] = None
        if after:
            with draft.files.open(path) as file:
                given = file.read() if mode_of(after) == LINK else file
                blob = git.run("hash-object", "-w", "--stdin", given=given).decode().strip()
            entries[name] = f"{mode_of(after):o} {blob}"
    _update_index(git, entries, len(before), **own)
    tree = git.run("write-tree", variables=own).decode().strip()
    if parent and tree == before:
        return parent
    options = [
        "--no-gpg-sign",
        "-m",
        "Add what the jail did not commit",
        *(["-p", parent] if parent else []),
    ]
    return git.run("commit-tree", *options, tree).decode().strip()
