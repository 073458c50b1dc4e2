"""A mount covers one name. Finds the links that lead round the cover of a protected path.

What a search finds depends only on the policy's own entries, and never on what another link has
closed. Or a planted link could steer a search past something.
"""

import errno
import os
import stat
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from itertools import islice
from pathlib import Path

import uvloop

from netjail.host.files.entries import PACKAGE, Entry
from netjail.host.files.layout import Layout
from netjail.jail.messages import Access
from netjail.linux.mounts import is_within
from netjail.linux.paths import Found, Resolver, held
from netjail.text import printable

MAX_FILES_SEARCHED = 10_000  # in each protected folder
_MAX_NAMES_COMPARED = 200_000  # in the writable folders, for the other names of a file
_MAX_OTHER_NAMES = 100  # for each entry
_MAX_DIGESTS = 100  # for each entry
_MAX_DIGEST_BYTES = 16 * 1024 * 1024  # more than any policy that loads
_SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/etc", "/opt", "/nix", "/snap")

_Files = dict[str, os.stat_result]


class Links:
    def __init__(self, layout: Layout, resolver: Resolver, start: str) -> None:
        """The layout holds the policy's own entries, and no more yet."""
        self.warnings: list[str] = []
        self._layout = layout
        self._resolver = resolver
        self._decided = set(layout.listed)
        self._explicit = {start, *layout.listed}  # no link changes what the jail has there
        self._searched: set[tuple[str, Access]] = set()
        self.suspects: _Files = {}  # read-only files that have a name with no cover
        self.digests: dict[str, bytes | None] = {}

    def search(self, entry: Entry) -> list[Entry]:
        """What else to cover. Raises PolicyError for a hidden file that has another name."""
        top = entry.found.path
        is_unseen = self._resolver.planted_link(entry.found) and not self._is_in_sight(top)
        if is_unseen or (top, entry.access) in self._searched:
            return []
        self._searched.add((top, entry.access))
        files = dict(islice(self._walk(top), MAX_FILES_SEARCHED + 1))
        if len(files) > MAX_FILES_SEARCHED:
            self._warn(
                entry, f"only its first {MAX_FILES_SEARCHED:,} files were searched for links"
            )
        links = [path for path, status in files.items() if stat.S_ISLNK(status.st_mode)]
        more = [each for link in links if (each := self._target_of(link, entry))]
        if linked := _with_names_elsewhere(files):
            if entry.access == Access.HIDE:
                self._refuse_private(entry, linked)
            else:
                more += self._other_names(entry, linked)
        return more

    def suspect_own_code(self) -> None:
        """An installer such as uv links the packages in from its cache."""
        packages = (Path(PACKAGE), Path(uvloop.__file__).parent)
        linked = (each for each in packages if (each / "__init__.py").stat().st_nlink > 1)
        for folder in {str(package.resolve().parent) for package in linked}:
            self.suspects |= _with_names_elsewhere(dict(self._walk(folder)))

    def digest(self, path: str) -> bytes | None:
        with suppress(OSError), open(self._open(path), "rb") as file:
            return sha256(file.read(_MAX_DIGEST_BYTES)).digest()
        return None

    def finish(self) -> str | None:
        """Returns why the read-only files cannot be trusted, now that the run is over."""
        for path, before in self.suspects.items():
            with suppress(OSError):
                now = os.lstat(path)
                # No program can set this time back. A link that comes or goes moves it too.
                is_touched = os.path.samestat(before, now) and now.st_ctime_ns != before.st_ctime_ns
                digest = self.digests.get(path) if now.st_mode == before.st_mode else None
                if is_touched and not (digest and digest == self.digest(path)):
                    return (
                        f"{printable(path)} may have changed during the run, and has a hard link "
                        "that the command could write to; review it, and replace it with a copy"
                    )
        return None

    # ---- Symbolic links ----

    def _target_of(self, link: str, entry: Entry) -> Entry | None:
        top, text = entry.found.path, self._resolver.look(link).target
        path = os.path.join(os.path.dirname(link), text)
        found = self._resolver.find(path)
        is_decided = found.path in self._explicit or is_within(top, found.path)
        is_special = found.mode and not (stat.S_ISREG(found.mode) or stat.S_ISDIR(found.mode))
        if is_decided or is_special or any(is_within(stop, "/proc") for stop in found.way):
            return None
        if entry.access == Access.HIDE:
            is_open = self._is_private(found) and not is_within(found.path, top)
        else:
            is_open = self._can_change(found, top)
        note = f"{printable(link)} leads here"
        return Entry(entry.access, path, found, entry.label, note=note) if is_open else None

    def _is_private(self, found: Found) -> bool:
        """Hiding the machine's own folders, or a program, would only break the jail."""
        is_the_systems = any(is_within(found.path, folder) for folder in _SYSTEM_FOLDERS)
        is_public = found.mode & stat.S_IROTH or not found.mode
        if is_public and (is_the_systems or os.path.dirname(found.path) == "/"):
            return False
        if not found.mode:  # it may come later
            return found.error == errno.ENOENT and self._layout.access_at(found.path) != Access.OWN
        if stat.S_ISREG(found.mode) and found.mode & stat.S_IXUSR:
            with suppress(OSError), held(self._open(found.path)) as file:
                return os.read(file, 4) != b"\x7fELF"
        return True

    def _can_change(self, found: Found, top: str) -> bool:
        if is_within(found.path, top):  # then only a detour matters, unless an entry opens it
            has_detour = not all(is_within(link, top) for link in found.links)
            return has_detour and self._layout.access_at(found.path) != Access.WRITE
        return self._layout.can_write(found.path) or self._layout.can_redirect(found)

    # ---- Hard links ----

    def _refuse_private(self, entry: Entry, linked: _Files) -> None:
        """The other name could be anywhere. Of a file that all may read, it is like a copy."""
        for path, status in linked.items():
            if path == entry.found.path or not status.st_mode & stat.S_IROTH:
                raise entry.mistake(
                    f"{printable(path)} has a hard link, through which the command could read it; "
                    "replace it with a copy, and remove the other name"
                )
        self._warn(entry, f"{printable(min(linked))} has a hard link, which is not hidden")

    def _other_names(self, entry: Entry, linked: _Files) -> list[Entry]:
        """Those in the folders that the policy names are covered. Any others are suspects."""
        first_names = {(x.st_dev, x.st_ino): path for path, x in linked.items()}
        inodes = {inode for _, inode in first_names}
        others: _Files = {}
        for each in islice(self._writable_names(), _MAX_NAMES_COMPARED):
            if each.inode() in inodes and each.path not in linked:
                with suppress(OSError):
                    status = each.stat(follow_symlinks=False)
                    if (status.st_dev, status.st_ino) in first_names:
                        others[each.path] = status
        if len(others) > _MAX_OTHER_NAMES:
            others = {}
        left = _with_names_elsewhere(linked | others).keys() & linked.keys()
        self.suspects |= {path: linked[path] for path in left}
        self.digests |= {path: self.digest(path) for path in islice(sorted(left), _MAX_DIGESTS)}
        names = {path: first_names[x.st_dev, x.st_ino] for path, x in others.items()}
        self._searched |= {(path, entry.access) for path in names}
        return [
            Entry(entry.access, x, self._resolver.find(x), entry.label, note=_hard_link_to(first))
            for x, first in names.items()
        ]

    def _writable_names(self) -> Iterator[os.DirEntry[str]]:
        layout = self._layout
        ahead = deque(x for x in sorted(self._explicit) if layout.access_at(x) == Access.WRITE)
        while ahead:
            with suppress(OSError):
                for each in os.scandir(ahead.popleft()):
                    if each.path not in layout.listed and self._resolver.sees(each.path):
                        yield each
                        if each.is_dir(follow_symlinks=False):
                            ahead.append(each.path)

    # ---- Plumbing ----

    def _walk(self, top: str) -> Iterator[tuple[str, os.stat_result]]:
        """Nearest first, and not into what a more specific entry decides."""
        ahead, sees = deque([top]), self._resolver.sees
        while ahead:
            path = ahead.popleft()
            with suppress(OSError):  # gone, or closed to the jail's user too
                status = os.lstat(path)
                yield path, status
                if stat.S_ISDIR(status.st_mode):
                    inside = (os.path.join(path, name) for name in os.listdir(path))
                    ahead += (x for x in inside if x not in self._decided and sees(x))

    def _is_in_sight(self, path: str) -> bool:
        return self._layout.shows(os.path.dirname(path))

    def _open(self, real_path: str) -> int:
        with held(self._resolver.open_place(os.path.dirname(real_path))) as folder:
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            return os.open(os.path.basename(real_path), flags, dir_fd=folder)

    def _warn(self, entry: Entry, problem: str) -> None:
        self.warnings.append(f"{entry.label}: {problem}")


def _hard_link_to(path: str) -> str:
    return f"a hard link to {printable(path)}"


def _with_names_elsewhere(files: _Files) -> _Files:
    linked = {
        x: each for x, each in files.items() if stat.S_ISREG(each.st_mode) and each.st_nlink > 1
    }
    counts = Counter((each.st_dev, each.st_ino) for each in linked.values())
    return {
        x: each for x, each in linked.items() if counts[each.st_dev, each.st_ino] < each.st_nlink
    }
