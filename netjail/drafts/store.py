"""Where drafts are kept, and what each remembers of its base.

A draft's folder holds `draft.json`, and trees that mirror the host's paths: `files` is the jail's,
and `rules` has the project's .gitignore files as they were. `draft.json` is written last, so a
folder without one was never given to a jail.
"""

import fcntl
import hashlib
import json
import os
import re
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

from netjail.drafts.checkouts import Checkout
from netjail.errors import NetjailError, SetupError
from netjail.linux.confinement import Sight
from netjail.linux.folders import Folder, remove, stored_folder
from netjail.linux.mounts import is_within
from netjail.linux.paths import Found, Resolver
from netjail.text import printable, quoted

VERSION = 1
FILE, PROGRAM, LINK = 0o100644, 0o100755, 0o120000  # git's modes, which are all that crosses
PROJECT = Folder("/")
# git keeps these for as long as an operation waits for its user.
UNFINISHED = (
    *("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"),
    *("rebase-merge", "rebase-apply", "sequencer"),
)
_WRITTEN_BY_GIT = ("HEAD", "index", "logs", "objects", "packed-refs", "reftable", *UNFINISHED)
CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"}  # no work is lost in them
IGNORED = "the project ignores it"
HIDDEN, READ_ONLY = "the policy hides it", "the policy makes it read-only"
_NO_DRAFT = "this project has no draft; see: netjail drafts"
_RECORD = "/draft.json"


class Copy(NamedTuple):
    """One file of the base. The times are those of its copy, and no jail can set the second."""

    mode: int
    size: int
    digest: str
    modified: int = 0
    changed: int = 0

    @classmethod
    def of(cls, status: os.stat_result, digest: str) -> "Copy":
        return cls(mode_of(status), status.st_size, digest, status.st_mtime_ns, status.st_ctime_ns)

    def is_untouched(self, status: os.stat_result | None) -> bool:
        return status is not None and self == Copy.of(status, self.digest)

    def is_at(self, folder: Folder, path: str, status: os.stat_result | None) -> bool:
        if not status or (mode_of(status), status.st_size) != (self.mode, self.size):
            return False
        with folder.open(path) as file:
            return digest_of(file) == self.digest


@dataclass
class Repository:
    top: str
    git: str
    common: str
    branch: str
    commit: str
    refs: dict[str, str]
    index: dict[str, str]
    formats: dict[str, str]  # of its objects and its refs, as its settings name them
    is_sparse: bool
    logged: list[str]  # the stashes, and the commits that HEAD has left on no branch
    stores: list[str]  # its folder of objects, and those that it borrows from
    ways: dict[str, str]  # to those

    @property
    def checkout(self) -> Checkout:
        return Checkout(self.top, self.git, self.common)


@dataclass
class Base:
    name: str
    parts: list[str]
    made_at: int  # by the filesystem's clock
    left_by: str = ""  # the draft of which this is only what was left out, and lacks the rest
    files: dict[str, Copy] = field(default_factory=dict)
    repositories: list[Repository] = field(default_factory=list)
    shared: list[str] = field(default_factory=list)
    objects: list[str] = field(default_factory=list)  # git's folders of them, which are lent
    closed: dict[str, str] = field(default_factory=dict)  # paths that do not cross, and why
    passed: dict[str, str] = field(default_factory=dict)  # folders on the ways to those
    without_git: list[str] = field(default_factory=list)  # work trees whose repository is left out
    hidden: list[str] = field(default_factory=list)  # from any of its jails, and so from git

    def close(self, found: Found, why: str, but: Collection[str] = ()) -> None:
        """With each link on its way. No file may take the place of a folder there."""
        inside = [x for x in found.way if any(is_within(x, part) for part in self.parts)]
        ends = [x for x in inside if x in found.links or x == found.path]
        self.closed |= {x: why for x in ends if x not in but}
        self.passed |= dict.fromkeys(inside, why)

    def sight_of(self, repository: Repository) -> Sight:
        return Sight((*self.parts, *repository.stores), self.hidden, ways=repository.ways)

    def why_closed_to_git(self, repository: Repository, refs: Iterable[str]) -> str:
        """Empty unless the policy protects a file that git would write, to move these refs."""
        names = *_WRITTEN_BY_GIT, *refs
        written = {f"{x}/{name}" for x in (repository.git, repository.common) for name in names}
        unwritten = f"{repository.common}/objects/info"
        for path in (x for x, why in self.closed.items() if why in (HIDDEN, READ_ONLY)):
            is_written = any(is_within(path, x) or is_within(x, path) for x in written)
            if is_written and not is_within(path, unwritten):
                return self.closed[path]
        return ""


class Draft:
    base: Base

    def __init__(self, name: str) -> None:
        slug = f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:40]}-{_short_hash(name)}"
        self.name = name
        self.folder = os.path.join(stored_folder("drafts"), slug)
        self.files, self.rules = Folder(f"{self.folder}/files"), Folder(f"{self.folder}/rules")
        self.empty_repository = f"{self.folder}/empty"  # to ask git about rules alone
        self._lock: int | None = None

    def lock(self) -> None:
        """Until `unlock`, or until this process ends. The folder is made if need be."""
        while self._lock is None:
            with suppress(FileExistsError):
                os.mkdir(self.folder, 0o700)
            with suppress(FileNotFoundError):  # its last holder has just removed it
                descriptor = os.open(self.folder, os.O_RDONLY | os.O_NOFOLLOW)
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    if os.path.samestat(os.fstat(descriptor), os.lstat(self.folder)):
                        self._lock = os.dup(descriptor)
                except BlockingIOError:
                    raise SetupError(
                        f"the draft {printable(self.name)} is in use; end the jail that has it, "
                        "or give a second jail a draft of its own with --name"
                    ) from None
                finally:
                    os.close(descriptor)

    def unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
        self._lock = None

    def load(self) -> bool:
        """Returns whether there is such a draft."""
        if base := _base_in(self.folder):
            self.base = base
            if base.name != self.name:  # it was about to be set aside
                base.name, base.left_by = self.name, ""
        return base is not None

    def save(self) -> None:
        repositories = list(map(vars, self.base.repositories))
        fields = {"version": VERSION, **vars(self.base), "repositories": repositories}
        Folder(self.folder).write(_RECORD, json.dumps(fields).encode())

    def discard(self) -> None:
        Folder(self.folder).unlink(_RECORD)  # first, or half a draft would read as deletions
        remove(self.folder)
        self.unlock()

    def missing_part(self) -> str | None:
        return next((x for x in self.base.parts if not PROJECT.is_folder(x)), None)

    def is_in_git(self, path: str) -> bool:
        return any(is_within(path, x.common) for x in self.base.repositories)

    def command(self, verb: str) -> str:
        is_default = self.name == default_name(self.base.parts[0])
        return f"netjail {verb}" if is_default else f"netjail {verb} {printable(self.name)}"


def default_name(project: str) -> str:
    return f"{os.path.basename(project)}-{_short_hash(project)}"


def all_drafts() -> Iterator[Draft]:
    folder = stored_folder("drafts")
    for name in sorted(os.listdir(folder)):
        if base := _base_in(os.path.join(folder, name)):
            for draft in map(Draft, filter(None, (base.name, base.left_by))):
                if os.path.basename(draft.folder) == name and draft.load():
                    yield draft


def find_draft(name: str | None, here: str) -> Draft:
    """With no name, that of the project which holds the working folder."""
    if name is not None:
        if (draft := Draft(name)).load():
            return draft
        raise NetjailError(f"there is no draft {quoted(name)}; see: netjail drafts")
    fitting = [x for x in all_drafts() if is_within(here, x.base.parts[0])]
    nearest = max((x.base.parts[0] for x in fitting), default="")
    fitting = [x for x in fitting if x.base.parts[0] == nearest]
    unnamed = [x for x in fitting if x.name == default_name(nearest)]
    match unnamed or [x for x in fitting if not x.base.left_by] or fitting:
        case []:
            raise NetjailError(_NO_DRAFT)
        case [draft]:
            return draft
        case several:
            names = ", ".join(printable(x.name) for x in several)
            raise NetjailError(f"this project has several drafts; name one of {names}")


def find_with_leftovers(name: str | None, here: str) -> list[Draft]:
    """A draft, and what earlier ones of its name and its project left out. Either may be gone."""
    families: dict[tuple[str, str], list[Draft]] = {}
    for draft in all_drafts():
        key = draft.base.left_by or draft.name, draft.base.parts[0]
        families.setdefault(key, []).append(draft)
    top = Resolver().checkout_of(here) or "/"  # one within the project has drafts of its own
    near = [x for x in families if is_within(here, x[1]) and not top.startswith(f"{x[1]}/")]
    named = [x for x in families if x[0] == name]
    fitting = near if name is None else [x for x in named if x in near] or named
    if len(fitting) == 1:
        return families[fitting[0]]
    if name is None and not near:
        raise NetjailError(_NO_DRAFT)
    owner = find_draft(name, here)
    return [owner] if owner.base.left_by else families[owner.name, owner.base.parts[0]]


def mode_of(status: os.stat_result) -> int:
    """0 for what is neither a file nor a link."""
    if stat.S_ISREG(status.st_mode):
        return PROGRAM if status.st_mode & stat.S_IXUSR else FILE
    return LINK if stat.S_ISLNK(status.st_mode) else 0


def digest_of(file: BinaryIO) -> str:
    digest = hashlib.sha256()
    while piece := file.read(1 << 20):
        digest.update(piece)
    return digest.hexdigest()


def _short_hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:8]


def _base_in(folder: str) -> Base | None:
    try:
        with Folder(folder).open(_RECORD) as file:
            fields = json.load(file)
        if fields.pop("version") != VERSION:
            raise SetupError(f"a newer netjail made the draft in {printable(folder)}; upgrade")
        base = Base(**fields)
        base.files = {path: Copy(*each) for path, each in fields["files"].items()}
        base.repositories = [Repository(**each) for each in fields["repositories"]]
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, KeyError, TypeError):
        raise SetupError(
            f"{printable(folder)}{_RECORD} is damaged; take what you need from the files beside "
            "it, and remove that folder"
        ) from None
    return base
