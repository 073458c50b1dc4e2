"""Makes a draft: copies what git tracks or would track, and notes the base.

git's objects are not copied but lent, read-only, as an alternate. So those in the draft are new.
"""

import fcntl
import hashlib
import os
import shutil
import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice

from netjail.drafts.checkouts import Checkout, checkout_at, stores_of
from netjail.drafts.credentials import is_a_git_folder, is_gits_own, without_credentials
from netjail.drafts.git import (
    RULE_FILES,
    Git,
    GitFailed,
    has_git,
    included_by,
    new_repository,
    settings_in,
)
from netjail.drafts.programs import run_by_git
from netjail.drafts.store import CACHES, IGNORED, PROJECT, Base, Copy, Draft, Repository, digest_of
from netjail.errors import PolicyError, SetupError
from netjail.linux.confinement import Sight, ways_to
from netjail.linux.folders import open_content
from netjail.linux.mounts import is_within
from netjail.linux.overlays import can_overlay
from netjail.linux.paths import Found, Resolver, ancestors, held
from netjail.text import printable

LENT_OBJECTS = "/run/netjail/objects"
MAX_DEPTH = 100
# Small ignored things are copied too, since git cannot move a folder that leads to a shared one.
_SMALL_NAMES, _SMALL_BYTES, _ALL_SMALL_NAMES = 200, 4 << 20, 5_000
_AT_ONCE_BYTES = 1 << 20
_FICLONE = 0x40049409
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_RUN_BY_GIT = "git runs it, or takes settings from it"
_FORMATS = ("extensions.objectformat", "extensions.refstorage")
CheckStore = Callable[[str, Found], None]  # gets a work tree and a store of its, and may raise


def make(
    draft: Draft,
    parts: list[str],
    hidden: Collection[str],
    listed: Collection[str],
    check_store: CheckStore,
) -> list[str]:
    """Returns warnings. The draft is locked, and its folder is empty."""
    for folder in draft.files.root, draft.rules.root:
        os.mkdir(folder)
    draft.base = Base(draft.name, parts, os.stat(draft.files.root).st_ctime_ns, hidden=[*hidden])
    copier = _Copier(draft, listed, check_store)
    for part in parts:
        draft.files.make_folder(os.path.dirname(part))
        with PROJECT.parent(part) as (source, name), draft.files.parent(part) as (target, _):
            copier.folder(part, name, source, target, wanted=None)
    return list(dict.fromkeys(copier.warnings))


class _Copier:
    def __init__(self, draft: Draft, listed: Collection[str], check_store: CheckStore) -> None:
        self._draft, self._base, self._check_store = draft, draft.base, check_store
        inside = tuple(f"{part}/" for part in draft.base.parts)
        self._hidden = {x for x in draft.base.hidden if x.startswith(inside)}
        self._listed = {x for path in listed for x in ancestors(path)}
        self._resolver = Resolver(draft.base.parts)
        self.warnings: list[str] = []
        self._small_names = 0
        self._can_share = cache(self._can_overlay)

    def folder(
        self, path: str, name: str, source: int, target: int, wanted: set[str] | None
    ) -> None:
        """`wanted` holds what git does not ignore, with the folders above. None stands for all."""
        if path.count("/") > 2 * MAX_DEPTH:
            raise SetupError(f"{printable(path[:200])}... is too deep for a draft; remove it")
        with held(os.open(name, _FOLDER, dir_fd=source)) as source:
            os.mkdir(name, stat.S_IMODE(os.fstat(source).st_mode) | 0o700, dir_fd=target)
            names = {
                x.name: x for x in os.scandir(source) if f"{path}/{x.name}" not in self._hidden
            }
            if "HEAD" in names and self._is_a_git_folder(path):
                names = {
                    x: y
                    for x, y in names.items()
                    if is_gits_own(x) or f"{path}/{x}" in self._listed
                }
            elif "HEAD" in names and is_a_git_folder(
                path
            ):  # a bare one, whose files are only files
                self._close_what_git_runs(Checkout(path, path, path))
            if ".git" in names or (
                f"{path}/.git" in self._hidden and PROJECT.status(f"{path}/.git")
            ):
                wanted = self._note_work_tree(path) or wanted
            elif path in self._base.parts and has_git():  # the user's settings may name files here
                self._close_what_git_runs(Checkout(path, f"{path}/.git", f"{path}/.git"))
            with held(os.open(name, _FOLDER, dir_fd=target)) as target:
                for each in names.values():
                    with suppress(FileNotFoundError, PermissionError):  # gone, or another user's
                        self._take(f"{path}/{each.name}", each, source, target, wanted)

    def _take(
        self, path: str, entry: os.DirEntry[str], source: int, target: int, wanted: set[str] | None
    ) -> None:
        is_gits = entry.name in ("objects", "lfs") and self._is_a_git_folder(os.path.dirname(path))
        if entry.name == ".gitignore":
            self._keep_rules(path)
        if is_gits and entry.name == "objects" and entry.is_dir(follow_symlinks=False):
            self._lend_objects(path)
        elif (wanted is None or path in wanted) and not is_gits:
            self._copy(path, entry, source, target, wanted)
        elif entry.name in CACHES and self._small_names > _ALL_SMALL_NAMES:
            return  # were it shared, its package could not be moved
        elif not self._shares(path):
            known = len(self._base.repositories)
            self._copy(path, entry, source, target, wanted)
            # Its own rules do not know that it is ignored.
            self._base.closed |= {x.top: IGNORED for x in self._base.repositories[known:]}

    def _is_tracked(self, path: str) -> bool:
        return any(path.removeprefix(f"{x.top}/") in x.index for x in self._base.repositories)

    def _is_a_git_folder(self, path: str) -> bool:
        return is_a_git_folder(path) and self._draft.is_in_git(path)

    def _copy(
        self, path: str, entry: os.DirEntry[str], source: int, target: int, wanted: set[str] | None
    ) -> None:
        if entry.is_dir(follow_symlinks=False):
            has_wanted = wanted is not None and f"{path}/" in wanted
            self.folder(path, entry.name, source, target, wanted if has_wanted else None)
        elif entry.is_symlink() or entry.is_file():
            is_gits = self._draft.is_in_git(path)
            if not (is_gits and entry.name.endswith(".lock")):
                text = None if entry.is_symlink() else without_credentials(path)
                if text is not None and self._is_tracked(
                    path
                ):  # a test may keep a repository in git
                    text = None
                self._base.files[path] = _copy_file(entry.name, source, target, text)

    # ---- What is ignored ----

    def _shares(self, path: str) -> bool:
        """Returns whether it is left to the lower layer."""
        status = PROJECT.status(path)
        # The kernel could not copy it up, since the jail has no other ids.
        is_others = (
            status
            and os.geteuid()
            and (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid())
        )
        if not status or is_others or stat.S_ISLNK(status.st_mode) or self._is_small(path, status):
            return False
        if not self._can_share(next(x for x in self._base.parts if is_within(path, x))):
            return False
        self._base.shared.append(path)
        if stat.S_ISDIR(status.st_mode):
            self._keep_rules(f"{path}/.gitignore")  # it may be why all in there is ignored
        return True

    def _can_overlay(self, part: str) -> bool:
        return can_overlay(part, f"{self._draft.folder}/overlay/{self._base.parts.index(part)}")

    def _is_small(self, path: str, status: os.stat_result) -> bool:
        if self._small_names > _ALL_SMALL_NAMES:
            return False
        inside = [status]
        if stat.S_ISDIR(status.st_mode):
            inside += islice(_statuses_in(path), _SMALL_NAMES)
        is_small = len(inside) <= _SMALL_NAMES and sum(x.st_size for x in inside) <= _SMALL_BYTES
        self._small_names += len(inside) * is_small
        return is_small

    def _keep_rules(self, path: str) -> None:
        with suppress(PermissionError):
            if (status := PROJECT.status(path)) and stat.S_ISREG(status.st_mode):
                os.makedirs(self._draft.rules.root + os.path.dirname(path), exist_ok=True)
                with PROJECT.open(path) as rules, open(self._draft.rules.root + path, "wb") as copy:
                    shutil.copyfileobj(rules, copy)

    # ---- Repositories ----

    def _note_work_tree(self, top: str) -> set[str] | None:
        """Returns what is wanted in it, unless its repository is hidden or belongs elsewhere."""
        os.makedirs(self._draft.rules.root + top, exist_ok=True)
        try:
            checkout = checkout_at(top, self._resolver)
        except PolicyError:  # so we cannot tell what its git runs
            self._base.closed[top] = "its repository lies elsewhere"
            return None
        if not checkout or checkout.common == top:
            return None
        self._close_what_git_runs(checkout)
        is_hidden = any(
            x in self._hidden for y in (f"{top}/.git", *checkout[1:]) for x in ancestors(y)
        )
        if not is_hidden and any(is_within(checkout.common, x) for x in self._base.parts):
            return self._note_repository(checkout)
        if not self._base.without_git:
            new_repository(self._draft.empty_repository, {})
        self._base.without_git.append(top)
        return None

    def _close_what_git_runs(self, checkout: Checkout) -> None:
        for found in run_by_git(checkout, self._base.parts, self._resolver):
            self._base.close(found, _RUN_BY_GIT, but=[*ancestors(checkout.top)])

    def _note_repository(self, checkout: Checkout) -> set[str]:
        """Returns what is wanted in it. A folder that holds some of that has a slash too."""
        ends = stores_of(checkout, Resolver())
        stores, ways = [x.path for x in ends if stat.S_ISDIR(x.mode)], ways_to(ends)
        for store in ends:  # before git is shown any
            self._check_store(checkout.top, store)
        sight = Sight((*self._base.parts, *stores), self._base.hidden, ways=ways)
        git, top = Git.to_read(checkout, sight), checkout.top
        try:
            settings = git.settings()
            formats = {x: y for x, y in settings if x in _FORMATS}
            written = settings_in([f"{checkout.common}/config"], self._resolver)
            if not formats and any(x.key in _FORMATS for x in written):
                raise PolicyError(
                    f"git cannot read {printable(top)} while its settings are hidden; "
                    "hide the whole git folder, or none of it"
                )
            index = git.index()
            is_sparse = dict(settings).get("core.sparsecheckout") == "true"
            logged = git.stashes() + git.left_detached()
            found = Repository(
                *checkout, *git.head(), git.refs(), index, formats, is_sparse, logged, stores, ways
            )
            others = git.fields("ls-files", "--others", "--exclude-standard", "-z")
        except GitFailed as failure:
            fix = failure.fix + ", or hide it" * (top not in self._base.parts)
            raise SetupError(f"in {printable(top)}, {failure}; {fix}") from None
        self._base.repositories.append(found)
        self.warnings += (
            f"{printable(os.path.join(top, x))} is a symbolic link, so its rules do not hold for "
            "the draft; put a copy in its place"
            for x in sorted(git.unread)
        )
        self._warn_of_unseen_settings(top, git)
        wanted = {f"{top}/{x.rstrip('/')}" for x in (*index, *others, ".git")} | {checkout.common}
        for folder in {os.path.dirname(x) for x in wanted}:
            wanted.update(x + end for x in ancestors(folder) for end in ("", "/"))
        return wanted

    def _warn_of_unseen_settings(self, top: str, git: Git) -> None:
        files = {
            x.file: self._resolver.find(os.path.join(top, x.file)).path for x in git.all_settings
        }
        inside = {
            x for x, real in files.items() if any(is_within(real, y) for y in self._base.parts)
        }
        own = [x for x in git.all_settings if x.file in inside]
        rules = (x.value for x in own if x.key in RULE_FILES.values())
        for path in *included_by(own), *map(os.path.expanduser, rules):
            found = self._resolver.find(os.path.join(top, path))
            if not git.sees(found.path) and path not in (
                "",
                os.devnull,
            ):  # whether or not it exists, since it may be hidden
                self.warnings.append(
                    f"the project's git settings name {printable(path)}, which lies outside "
                    "it, so that does not hold for the draft; name it in your own, with includeIf"
                )

    def _lend_objects(self, path: str) -> None:
        self._draft.files.make_folder(f"{path}/info")
        self._draft.files.make_folder(f"{path}/pack")
        if not any(is_within(x, path) for x in self._hidden):
            with open(f"{self._draft.files.root}{path}/info/alternates", "x") as file:
                print(f"{LENT_OBJECTS}/{len(self._base.objects)}", file=file)
            self._base.objects.append(path)


def _statuses_in(top: str) -> Iterator[os.stat_result]:
    for _, folders, files, parent in os.fwalk(top):
        yield from (os.lstat(name, dir_fd=parent) for name in (*folders, *files))


def _copy_file(name: str, source: int, target: int, text: bytes | None) -> Copy:
    """The time of modification is kept, so that builds stay valid."""
    status = os.lstat(name, dir_fd=source)
    with open_content(name, source) as file:
        if text is None and status.st_size <= _AT_ONCE_BYTES:
            text = file.read()
        if stat.S_ISLNK(status.st_mode):
            os.symlink(text or b"", name, dir_fd=target)
            return Copy.of(os.lstat(name, dir_fd=target), hashlib.sha256(text or b"").hexdigest())
        flags, mode = os.O_RDWR | os.O_CREAT | os.O_EXCL, status.st_mode & 0o777
        with open(os.open(name, flags, mode | 0o400, dir_fd=target), "r+b") as copy:
            if text is not None:
                copy.write(text)
                digest = hashlib.sha256(text).hexdigest()
            else:
                try:
                    fcntl.ioctl(copy, _FICLONE, file.fileno())
                except OSError:
                    shutil.copyfileobj(file, copy, _AT_ONCE_BYTES)
                copy.seek(0)
                digest = digest_of(copy)
            copy.flush()
            os.utime(copy.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
            return Copy.of(os.fstat(copy.fileno()), digest)
