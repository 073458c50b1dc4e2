"""A draft's changes as a unified diff. All that is no part of the patch starts with #."""

import os
import re
from collections.abc import Iterator
from difflib import diff_bytes, unified_diff
from fnmatch import fnmatchcase
from typing import NamedTuple

from netjail.drafts.applying import conflicts
from netjail.drafts.changes import Change, Changes
from netjail.drafts.commits import BRANCHES, Commits
from netjail.drafts.git import GitFailed
from netjail.drafts.store import LINK, PROJECT, mode_of
from netjail.linux.folders import Folder
from netjail.linux.paths import ancestors
from netjail.text import counted, printable, size_text

MAX_SHOWN_BYTES = 2 * 1024 * 1024
_MAX_COMPARED_LINES = 20_000  # difflib may take the square of this
_SUBMODULE = 0o160000
# Names of files or folders. No such list is whole: it only says where to look first.
_RUN_UNASKED = {
    "git or its hooks": ".githooks .husky .pre-commit-config.y*ml pre_commit* lefthook* .lefthook* "
    ".gitattributes .gitmodules .lfsconfig head",
    "an editor": ".vscode *.code-workspace .idea .zed .devcontainer* .exrc .nvim* .dir-locals.el "
    "eslint.config.* .eslintrc* prettier.config.* .prettierrc*",
    "a shell": ".envrc mise*.toml .mise* .tool-versions",
    "an agent": ".claude .codex .gemini .cursor* .agents .mcp.json claude*.md agents.md gemini.md",
    "a build or a test run": "package.json .npmrc .yarn* .pnpmfile.* setup.py pyproject.toml *.pth "
    "conftest.py sitecustomize.py build.rs .cargo rust-toolchain* *makefile",
    "CI": ".github .gitlab-ci.yml .circleci",
}


class _Side(NamedTuple):
    mode: int = 0  # if it is missing
    size: int = 0
    data: bytes | None = b""  # None if it cannot be shown


def diff_lines(changes: Changes) -> Iterator[str]:
    yield f"# The draft of {printable(changes.draft.base.parts[0])} has {changes.summary()}."
    yield from (f"# ! {line}" for line in marks(changes))
    yield from (f"# conflict: {line}" for line in conflicts(changes))
    yield from (f"# left out: {line}" for line in changes.left_out_lines())
    for each in changes.repositories:
        yield from (f"# {line}".rstrip() for line in _history(changes, each))
    for change in changes.files:
        yield from _patch(changes.name_of(change.path), *_sides(changes, change))


def marks(changes: Changes) -> Iterator[str]:
    """For each changed file that may act before the user has asked for anything."""
    paths = {x.path for x in changes.files}
    for each in changes.repositories:
        commits = {x for ref in each.tips for x in each.arriving(ref)}
        paths.update(f"{each.base.top}/{x[0]}" for y in commits for x in _changed_by(each, y))
    for name in sorted(map(changes.name_of, paths)):
        for tool, patterns in _RUN_UNASKED.items():
            if any(fnmatchcase(x, y) for x in name.lower().split("/") for y in patterns.split()):
                yield f"{name}: {tool} may run this unasked"
    for path in sorted(paths):
        if why := next(filter(None, map(changes.draft.base.closed.get, ancestors(path))), None):
            yield f"{changes.name_of(path)}: it changes, though {why}"
    for change in (x for x in changes.files if x.after and mode_of(x.after) == LINK):
        target = os.fsdecode(_side(changes.draft.files, change.path).data or b"")
        yield f"{changes.name_of(change.path)}: a symbolic link to {printable(target)}"


def _sides(changes: Changes, change: Change) -> tuple[_Side, _Side]:
    before, after = _Side(), _side(changes.draft.files, change.path) if change.after else _Side()
    if change.before:  # the base keeps no content, so the project's stands for it
        before = _side(PROJECT, change.path)
    return before, after


def _side(folder: Folder, path: str) -> _Side:
    if not ((status := folder.status(path)) and mode_of(status)):
        return _Side()
    with folder.open(path) as file:
        data = file.read(MAX_SHOWN_BYTES + 1)
    return _Side(mode_of(status), status.st_size, data if len(data) <= MAX_SHOWN_BYTES else None)


def _history(changes: Changes, commits: Commits) -> Iterator[str]:
    """With each version of a file that arrives in a commit, unless the patch has it."""
    base, git, shown = commits.base, commits.checked, set()
    where = "" if base.top == changes.draft.base.parts[0] else f" in {changes.name_of(base.top)}"
    in_patch = {x.path for x in changes.files if x.after}
    if commits.ends_operation:
        yield f"your merge or rebase{where} ends, since the jail has finished or aborted it"
    if commits.branch != base.branch:
        target = printable(commits.branch.removeprefix(BRANCHES)) or commits.commit
        yield f"HEAD{where} goes to {target}"
    if (lost := commits.left_on_no_branch()) and not commits.ends_operation:
        yield f"HEAD{where} LOSES {counted(len(lost), 'commit')} that no branch has: {lost[0]}"
    for ref in commits.tips:
        name, lost = printable(ref.removeprefix(BRANCHES)), commits.leaving(ref)
        what = "gains these" if ref in base.refs or ref == "HEAD" else "is a new branch"
        yield ""
        yield f"{name}{where} {what}" + (
            f", and LOSES {counted(len(lost), 'commit')}" if lost else ""
        )
        for commit in (x for x in commits.arriving(ref) if x not in shown):
            shown.add(commit)
            head, _, message = git.run("cat-file", "commit", commit).partition(b"\n\n")
            author = re.search(rb"(?m)^author (.*>)", head)
            yield f"commit {commit[:12]} by {_as_text(author[1] if author else b'')}"
            yield from (f"    {_as_text(line)}" for line in message.strip().split(b"\n"))
            for path, *entries in _changed_by(commits, commit):
                before, after = (_object(commits, *each) for each in entries)
                name = changes.name_of(whole := f"{base.top}/{path}")
                if (
                    whole in in_patch
                    and after.data is not None
                    and after == _side(changes.draft.files, whole)
                ):
                    yield f"{name}: as in the patch below"
                else:
                    yield from _patch(name, before, after)


def _changed_by(
    commits: Commits, commit: str
) -> Iterator[tuple[str, tuple[int, str], tuple[int, str]]]:
    """Each path, with the mode and the object that it has in the first parent and here."""
    parents = commits.checked.text("rev-list", "--parents", "-n1", commit).split()[1:2]
    fields = commits.checked.fields(
        "diff-tree",
        "-r",
        "-z",
        "--no-commit-id",
        "--root",
        "--ignore-submodules=none",
        *parents,
        commit,
    )
    for row, path in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old, new, _ = row.removeprefix(":").split()
        yield path, (int(old_mode, 8), old), (int(new_mode, 8), new)


def _object(commits: Commits, mode: int, name: str) -> _Side:
    if mode in (0, _SUBMODULE):
        return _Side(mode, 0, f"Subproject commit {name}\n".encode() if mode else b"")
    try:
        size = int(commits.checked.text("cat-file", "-s", name))
    except GitFailed:  # a partial clone lacks it
        return _Side(mode, 0, None)
    is_shown = size <= MAX_SHOWN_BYTES
    return _Side(mode, size, commits.checked.run("cat-file", "blob", name) if is_shown else None)


def _patch(name: str, before: _Side, after: _Side) -> Iterator[str]:
    if before.mode and after.mode and (before.mode ^ after.mode) >> 12:  # a file for a link
        yield from (*_patch(name, before, _Side()), *_patch(name, _Side(), after))
        return
    yield f"diff --git a/{name} b/{name}"
    if not (before.mode and after.mode):
        yield f"{'new' if after.mode else 'deleted'} file mode {after.mode or before.mode:o}"
    elif before.mode != after.mode:
        yield from (f"old mode {before.mode:o}", f"new mode {after.mode:o}")
    # A shell runs a script with a NUL in it, so that alone must not keep a file from view.
    if after.data is None or after.data.count(0) > 8 + len(after.data) // 1000:
        yield f"# NOT SHOWN, since it is large or no text: {size_text(after.size)}"
        return
    is_comparable = before.data is not None and b"\0" not in before.data
    old, new = (re.findall(rb"[^\n]*\n|[^\n]+", x or b"") for x in (before.data, after.data))
    if not is_comparable:
        yield f"# The old content is not shown: {size_text(before.size)}"
    names = f"a/{name}" if before.mode else os.devnull, f"b/{name}" if after.mode else os.devnull
    lines = _hunks(old if is_comparable else [], new)
    yield from (f"--- {names[0]}", f"+++ {names[1]}") if lines else ()
    for line in lines:
        yield _as_text(line.removesuffix(b"\n"))
        if not line.endswith(b"\n"):
            yield "\\ No newline at end of file"


def _hunks(old: list[bytes], new: list[bytes]) -> list[bytes]:
    if max(len(old), len(new)) <= _MAX_COMPARED_LINES:
        return list(diff_bytes(unified_diff, old, new))[2:]
    head = b"@@ -%d,%d +%d,%d @@\n" % (bool(old), len(old), bool(new), len(new))
    return [head, *(b"-" + x for x in old), *(b"+" + x for x in new)]


def _as_text(line: bytes) -> str:
    return "\t".join(map(printable, line.decode(errors="backslashreplace").split("\t")))
