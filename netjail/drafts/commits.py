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
from itertools import islice

from netjail.drafts.git import MAX_LOGGED, Git, GitFailed, new_repository
from netjail.drafts.making import MAX_DEPTH
from netjail.drafts.store import FILE, PROGRAM, PROJECT, UNFINISHED, Draft, Repository, mode_of
from netjail.linux.mounts import is_within
from netjail.wire.git_index import staged_objects

BRANCHES, STASH = "refs/heads/", "refs/stash"
_MAX_INDEX_BYTES = 256 * 1024 * 1024
_REFS = ("HEAD", "logs", "packed-refs", "refs", "reftable")
_STRAY = "only branches cross; --include .git makes one of it"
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
    unstaged: set[str] = field(default_factory=set)  # the user's paths that it has made like HEAD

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

    def left_on_no_branch(self) -> list[str]:
        """By the user's detached HEAD."""
        kept = [self.commit, *(self.base.refs | self.moved).values()]
        is_detached = self.base.commit and not self.base.branch
        return _listed(self.checked, [self.base.commit], kept) if is_detached else []


def read_commits(
    draft: Draft, base: Repository, scratch: str, closed: Mapping[str, str], takes_strays: bool
) -> Commits:
    """Raises GitFailed if the draft's repository is not sound. `scratch` is an empty folder.

    `closed` gives the branches that stay behind, and why.
    """
    folders = _gathered(draft, base, f"{scratch}/theirs"), _borrowing(base, f"{scratch}/checked")
    sight = draft.base.sight_of(base)._replace(writable=[scratch])
    theirs, checked = (Git(x, sight=sight) for x in folders)
    refs = theirs.refs()
    found = Commits(base, *theirs.head(), checked, f"{scratch}/pack")
    changed = {ref: tip for ref, tip in refs.items() if tip != base.refs.get(ref)}
    found.moved = {x: y for x, y in changed.items() if x.startswith(BRANCHES) and x not in closed}
    found.left_out = {x: closed[x] for x in changed if x in closed}
    gone = {x for x in base.refs.keys() - refs.keys() if x.startswith(BRANCHES)}
    for label, tip in _strays(draft, found, theirs, refs):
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
            # What the project borrows may be hidden from the jail, so none of that is copied.
            theirs.run("pack-objects", "--local", "--stdout", "-q", given=_lines(new), into=pack)
            pack.seek(0)
            checked.run("index-pack", "--strict", "--stdin", given=pack)
    for tip in set(tips):
        if checked.text("cat-file", "-t", tip) != "commit":
            raise GitFailed(f"a branch names {tip}, which is no commit")
    _listed(checked, tips, _known(base), "--objects")  # fails if anything is missing
    found.is_unfinished, found.ends_operation = _operation_state(draft, base)
    staged = {os.fsdecode(x): y for x, y in staged_objects(_index_of(draft, base)).items()}
    tree = checked.tree(found.commit)
    only_staged = _only_staged(draft, base, staged, tree)
    found.left_out |= dict.fromkeys(only_staged, "it is in no file and no commit")
    was_staged = (x for x, entry in base.index.items() if entry != tree.get(x))
    found.unstaged = {x for x in was_staged if tree.get(x, "")[7:] == staged.get(x, "")}
    return found


def _strays(
    draft: Draft, commits: Commits, theirs: Git, refs: dict[str, str]
) -> Iterator[tuple[str, str]]:
    """What the jail has put on no branch, with its commit if it has one."""
    base, refs = commits.base, {ref: tip for ref, tip in refs.items() if ref != STASH}
    changed = (x for x, tip in refs.items() if tip != base.refs.get(x))
    others = [x for x in changed if not x.startswith((BRANCHES, "refs/remotes/"))]
    yield from zip(others, _commits_named(theirs, [refs[x] for x in others]), strict=True)
    kinds = dict.fromkeys(theirs.left_detached(), "commit")
    kinds |= dict.fromkeys(theirs.stashes(), "stash")
    for folder in _new_worktrees(draft, base):
        kinds |= {x.decode(): "commit" for x in _HASH.findall(_start_of(draft, f"{folder}/HEAD"))}
        top = os.path.dirname(os.fsdecode(_start_of(draft, f"{folder}/gitdir")).strip())
        if os.path.isabs(top) and not any(is_within(top, x) for x in draft.base.parts):
            commits.left_out[f"the worktree {top}"] = "its files lie outside the draft"
    new = {*_commits_named(theirs, kinds.keys() - base.logged)} & kinds.keys()
    with suppress(GitFailed):  # if one is not whole, all are listed
        kept = [*filter(None, [commits.commit]), *refs.values(), *_known(base)]
        new &= set(_listed(theirs, list(new), kept))
    yield from ((f"the {kinds[commit]} {commit[:12]}", commit) for commit in sorted(new))


def _new_worktrees(draft: Draft, base: Repository) -> list[str]:
    with suppress(OSError):
        names = draft.files.names(folder := f"{base.common}/worktrees")
        new = (x for x in names if f"{folder}/{x}/gitdir" not in draft.base.files)
        return [f"{folder}/{name}" for name in islice(new, MAX_LOGGED)]
    return []


def _start_of(draft: Draft, path: str) -> bytes:
    with suppress(OSError), draft.files.open(path) as file:
        return file.read(4096)
    return b""


def _commits_named(git: Git, objects: Collection[str]) -> list[str]:
    """An empty text for each that is missing, or leads to none."""
    asked = _lines([f"{name}^{{commit}}" for name in objects])
    found = git.run("cat-file", "--batch-check=%(objectname)", given=asked) if objects else b""
    return ["" if " " in line else line for line in found.decode().splitlines()]


def _operation_state(draft: Draft, base: Repository) -> tuple[bool, bool]:
    """Whether the jail has stopped in a merge or a rebase, and whether it has ended the user's."""
    tops = [f"{base.git}/{name}" for name in UNFINISHED]
    walks = (draft.files.walk(top, lambda x: x.count("/") < MAX_DEPTH) for top in tops)
    state = dict(each for walk in walks for each in walk)
    given = {x: y for x, y in draft.base.files.items() if any(is_within(x, top) for top in tops)}
    is_as_given = all(x in given and given[x].is_at(draft.files, x, y) for x, y in state.items())
    return not is_as_given, bool(given and not state)


def _index_of(draft: Draft, base: Repository) -> bytes:
    with suppress(OSError), draft.files.open(f"{base.git}/index") as file:
        return file.read(_MAX_INDEX_BYTES)
    return b""


def _only_staged(
    draft: Draft, base: Repository, staged: dict[str, str], tree: dict[str, str]
) -> Iterator[str]:
    """The index does not cross, so what only it has is listed."""
    known = {x.split()[1] for x in base.index.values()}
    known |= {hashlib.new(x, b"blob 0\0").hexdigest() for x in ("sha1", "sha256")}  # of add -N
    for path, name in staged.items():
        if name in known or tree.get(path, "").endswith(name) or ".." in path.split("/"):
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


def _gathered(draft: Draft, base: Repository, folder: str) -> str:
    _borrowing(base, folder)
    _link_in(draft, base.common, (*_REFS, "objects"), folder)
    if base.git == base.common:
        return folder
    os.makedirs(own := f"{folder}/worktrees/own")
    _write(f"{own}/commondir", b"../..\n")
    _link_in(draft, base.git, ("HEAD", "logs", "reftable"), own)
    return own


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
