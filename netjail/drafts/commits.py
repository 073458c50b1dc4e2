"""How a draft's commits cross: as a pack that git has checked, as it does a stranger's.

The draft's refs and objects are put in a repository with netjail's own settings, and packed there.
All that is shown or applied then comes from a second one, which has only the checked pack.
"""

import hashlib
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from netjail.drafts.git import Git, GitFailed, new_repository
from netjail.drafts.making import MAX_DEPTH
from netjail.drafts.store import FILE, PROGRAM, PROJECT, UNFINISHED, Draft, Repository, mode_of
from netjail.linux.mounts import is_within
from netjail.wire.git_index import staged_objects

BRANCHES = "refs/heads/"
_MAX_INDEX_BYTES = 256 * 1024 * 1024
_MAX_STRAYS = 1_000
_REFS = ("HEAD", "logs", "packed-refs", "refs", "reftable")
_STRAY = "only branches cross; --include .git makes one of it"
_LEFT_DETACHED = re.compile(r"(?m)^checkout: moving from ([0-9a-f]{40,64}) ")
_HASH = re.compile(rb"[0-9a-f]{40,64}")
_OBJECT = re.compile(r"objects/(pack/[\w-]+\.(pack|idx)|[0-9a-f]{2}/[0-9a-f]+)")


@dataclass
class Commits:
    """What has become of one repository's branches."""

    base: Repository
    branch: str  # of HEAD, if it has one
    commit: str
    checked: Git
    pack: str
    moved: dict[str, str] = field(default_factory=dict)  # new and moved branches, with their tips
    left_out: dict[str, str] = field(default_factory=dict)
    is_unfinished: bool = False  # the jail has stopped in a merge or a rebase of its own
    ends_operation: bool = False  # it has finished or aborted the user's

    @property
    def has_work(self) -> bool:
        return bool(self.moved) or self.has_new_head or self.is_unfinished or self.ends_operation

    @property
    def has_new_head(self) -> bool:
        return (self.branch, self.commit) != (self.base.branch, self.base.commit)

    @property
    def tips(self) -> dict[str, str]:
        is_detached = self.has_new_head and self.commit and self.branch not in self.moved
        return self.moved | ({"HEAD": self.commit} if is_detached else {})

    def arriving(self, ref: str) -> list[str]:
        """The commits that the ref gains, oldest first."""
        old = self.base.commit if ref == "HEAD" else self.base.refs.get(ref)
        return _listed(self.checked, [self.tips[ref]], [old] if old else _known(self.base))[::-1]

    def leaving(self, ref: str) -> list[str]:
        old = self.base.refs.get(ref)
        return _listed(self.checked, [old], [self.tips[ref]]) if old else []


def read_commits(
    draft: Draft, base: Repository, scratch: str, closed: Mapping[str, str], takes_strays: bool
) -> Commits:
    """Raises GitFailed if the draft's repository is not sound. `scratch` is an empty folder.

    `closed` gives the branches that stay behind, and why.
    """
    theirs = _gathered(draft, base, f"{scratch}/theirs")
    refs, checked = theirs.refs(), Git(_borrowing(base, f"{scratch}/checked"))
    found = Commits(base, *theirs.head(), checked, f"{scratch}/pack")
    changed = {ref: tip for ref, tip in refs.items() if tip != base.refs.get(ref)}
    found.moved = {x: y for x, y in changed.items() if x.startswith(BRANCHES) and x not in closed}
    found.left_out = {x: closed[x] for x in changed if x in closed}
    gone = {x for x in base.refs.keys() - refs.keys() if x.startswith(BRANCHES)}
    others = {x: y for x, y in changed.items() if not x.startswith((BRANCHES, "refs/remotes/"))}
    for label, tip in _strays(draft, base, theirs, checked, others, [*refs.values(), found.commit]):
        gone.discard(branch := f"{BRANCHES}netjail/{tip[:12]}")
        if branch in base.refs:  # it has been taken
            continue
        if takes_strays and tip:
            found.moved[branch] = tip
        else:
            found.left_out[label] = _STRAY if tip else "only branches cross"
    found.left_out |= dict.fromkeys(gone, "the jail deleted this branch")
    if not found.commit:  # there is nothing to follow
        found.branch, found.commit = base.branch, base.commit
    elif not found.branch.startswith(BRANCHES):
        found.branch = ""
    tips = list(found.tips.values())
    with open(found.pack, "w+b") as pack:
        if tips and (new := _listed(theirs, tips, _known(base), "--objects")):
            theirs.run("pack-objects", "--stdout", "-q", given=_lines(new), into=pack)
            pack.seek(0)
            checked.run("index-pack", "--strict", "--stdin", given=pack)
    for tip in set(tips):
        if checked.text("cat-file", "-t", tip) != "commit":
            raise GitFailed(f"a branch names {tip}, which is no commit")
    _listed(checked, tips, _known(base), "--objects")  # fails if anything is missing
    states = (f"{base.git}/{name}" for name in UNFINISHED)
    found.is_unfinished = any(draft.files.status(x) and not _was_there(draft, x) for x in states)
    is_over = not any(draft.files.status(f"{base.git}/{x}") for x in (*UNFINISHED, "sequencer"))
    had_one = any(_was_there(draft, f"{base.git}/{name}") for name in UNFINISHED)
    found.ends_operation = had_one and is_over
    found.left_out |= dict.fromkeys(_only_staged(draft, found), "it is in no file and no commit")
    return found


def _strays(
    draft: Draft, base: Repository, theirs: Git, project: Git, refs: dict[str, str], tips: list[str]
) -> Iterator[tuple[str, str]]:
    """New commits on no branch, each after its name. A ref that names no commit has none."""
    yield from zip(refs, _commits_named(theirs, refs.values()), strict=True)
    limit, named = f"-n{_MAX_STRAYS}", []
    with suppress(GitFailed):  # there is no such log
        named += theirs.text("rev-list", "-g", limit, "refs/stash").split()
    with suppress(GitFailed):
        named += _LEFT_DETACHED.findall(theirs.text("log", "-g", limit, "--format=%gs", "HEAD"))
    with suppress(OSError):
        for name in list(draft.files.names(folder := f"{base.common}/worktrees"))[:_MAX_STRAYS]:
            with suppress(OSError), draft.files.open(f"{folder}/{name}/HEAD") as file:
                named += (x.decode() for x in _HASH.findall(file.read(100))[:1])
    new = {*_commits_named(theirs, named)} - {"", *_commits_named(project, named)}
    with suppress(GitFailed):  # if one is not whole, all are listed
        new &= set(_listed(theirs, list(new), [*filter(None, tips), *_known(base)]))
    yield from ((f"the commit {commit[:12]}", commit) for commit in sorted(new))


def _commits_named(git: Git, objects: Collection[str]) -> list[str]:
    """An empty text for each that is missing, or leads to none."""
    asked = _lines([f"{name}^{{commit}}" for name in objects])
    found = git.run("cat-file", "--batch-check=%(objectname)", given=asked) if objects else b""
    return ["" if " " in line else line for line in found.decode().splitlines()]


def _was_there(draft: Draft, path: str) -> bool:
    return any(is_within(each, path) for each in draft.base.files)


def _only_staged(draft: Draft, commits: Commits) -> Iterator[str]:
    """The index does not cross, and is read only so that nothing in it is lost unlisted."""
    base, index = commits.base, b""
    with suppress(OSError), draft.files.open(f"{base.git}/index") as file:
        index = file.read(_MAX_INDEX_BYTES)
    known = {x.split()[1] for x in base.index.values()}
    known |= {
        hashlib.new(kind, b"blob 0\0").hexdigest() for kind in ("sha1", "sha256")
    }  # as add -N stages
    new = {path: name for path, name in staged_objects(index).items() if name not in known}
    committed = commits.checked.tree(commits.commit) if new else {}
    for path, name in ((os.fsdecode(x), y) for x, y in new.items()):
        if committed.get(path, "").endswith(name) or ".." in path.split("/"):
            continue
        with suppress(OSError), draft.files.open(f"{base.top}/{path}") as file:
            data, kind = file.read(_MAX_INDEX_BYTES), "sha1" if len(name) == 40 else "sha256"
            if hashlib.new(kind, b"blob %d\0" % len(data) + data).hexdigest() == name:
                continue
        yield f"what is staged of {path}"


def _known(base: Repository) -> list[str]:
    return [x for x in (base.commit, *base.refs.values()) if x]


def _listed(git: Git, tips: list[str], known: list[str], *options: str) -> list[str]:
    """The project may have pruned one that was known."""
    if not tips:
        return []
    there = git.run("cat-file", "--batch-check", given=_lines(known)).decode().splitlines()
    ends = [f"^{line.split()[0]}" for line in there if not line.endswith(" missing")]
    found = git.run("rev-list", "--no-object-names", *options, "--stdin", given=_lines(tips + ends))
    return found.decode().split()


def _lines(words: list[str]) -> bytes:
    return "".join(f"{word}\n" for word in words).encode()


def _gathered(draft: Draft, base: Repository, folder: str) -> Git:
    _borrowing(base, folder)
    _link_in(draft, base.common, (*_REFS, "objects"), folder)
    if base.git == base.common:
        return Git(folder)
    os.makedirs(own := f"{folder}/worktrees/own")
    _write(f"{own}/commondir", b"../..\n")
    _link_in(draft, base.git, ("HEAD", "logs", "reftable"), own)
    return Git(own)


def _link_in(draft: Draft, source: str, names: tuple[str, ...], target: str) -> None:
    """Only regular files, and so no alternates of the jail's."""
    for top in (f"{source}/{name}" for name in names):
        for path, status in draft.files.walk(top, lambda x: x.count("/") < MAX_DEPTH):
            inner = path.removeprefix(f"{source}/")
            is_wanted = _OBJECT.fullmatch(inner) or not inner.startswith("objects")
            if is_wanted and mode_of(status) in (FILE, PROGRAM):
                os.makedirs(os.path.dirname(new := f"{target}/{inner}"), exist_ok=True)
                with suppress(FileNotFoundError):
                    os.unlink(new)
                with suppress(FileNotFoundError), draft.files.open(path) as file:
                    os.link(f"/proc/self/fd/{file.fileno()}", new, src_dir_fd=file.fileno())


def _borrowing(base: Repository, folder: str) -> str:
    """A new repository that borrows the project's objects."""
    new_repository(folder, base.formats)
    os.symlink(f"{base.common}/objects", f"{folder}/borrowed")  # its path may hold a line end
    _write(f"{folder}/objects/info/alternates", b"../borrowed\n")
    if PROJECT.status(shallow := f"{base.common}/shallow"):
        with PROJECT.open(shallow) as file:
            _write(f"{folder}/shallow", file.read())
    return folder


def _write(path: str, data: bytes) -> None:
    with open(path, "xb") as file:
        file.write(data)
