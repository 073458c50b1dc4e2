"""A protected file's other names. Each is refused, covered, or checked when the run ends."""

import os
import stat
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from itertools import islice

from netjail.host.files.entries import Entry
from netjail.host.files.layout import Layout
from netjail.jail.messages import Access
from netjail.linux.mounts import mount_table
from netjail.linux.paths import NOTHING_THERE, Resolver, has_hard_link, near
from netjail.text import printable

_MAX_NAMES_COMPARED = 200_000  # in the writable folders, for the other names of a file
_MAX_OTHER_NAMES = 100  # for each entry
_MAX_DIGESTS = 100  # for each entry
_MAX_DIGEST_BYTES = 16 * 1024 * 1024  # more than any policy that loads

Files = dict[str, os.stat_result]


class Suspects:
    def __init__(self, resolver: Resolver) -> None:
        self.files: Files = {}  # as they were at launch
        self._digests: dict[str, bytes | None] = {}
        self._resolver = resolver

    def take_digests(self, paths: Iterable[str]) -> None:
        """Without one, a file is judged by its time of change."""
        self._digests |= {path: self._digest(path) for path in paths}

    def join(self, other: "Suspects") -> None:
        self.files |= other.files
        self._digests |= other._digests

    def finish(self) -> str | None:
        """Returns why the read-only files cannot be trusted, now that the run is over."""
        for path in filter(self._may_have_changed, self.files):
            return (
                f"{printable(path)} may have changed during the run, and has a hard link "
                "that the command could write to; review it, and replace it with a copy"
            )
        return None

    def _may_have_changed(self, path: str) -> bool:
        try:
            before, now = self.files[path], os.lstat(near(path))
        except OSError as error:  # the jail cannot remove it, but it can close a folder above it
            return error.errno not in NOTHING_THERE
        if not stat.S_ISREG(before.st_mode):  # a pipe or a device has no content to keep
            return _rights(now) != _rights(before)
        # Even if a new file has taken the name, since a save copies what the old one held.
        if digest := self._digests.get(path):
            return _rights(now) != _rights(before) or digest != self._digest(path)
        # No program can set this time back. A link that comes or goes moves it too.
        return now.st_ctime_ns != before.st_ctime_ns

    def _digest(self, path: str) -> bytes | None:
        """Of the content and the ACL."""
        with suppress(OSError), open(self._resolver.open_to_read(path), "rb") as file:
            content, acl = file.read(_MAX_DIGEST_BYTES + 1), b""
            with suppress(OSError):  # it has none
                acl = os.getxattr(file.fileno(), "system.posix_acl_access")
            return sha256(content).digest() + acl if len(content) <= _MAX_DIGEST_BYTES else None
        return None


@dataclass
class HardLinks:
    layout: Layout  # as the policy alone gives it
    named: set[str]  # by the policy, with the working folder
    resolver: Resolver
    suspects: Suspects
    warn: Callable[[Entry, str], None]

    def other_names(self, entry: Entry, top: str, linked: Files) -> list[Entry]:
        """To cover as well. `linked` holds the files in `top` that have a name outside it."""
        if linked and entry.access == Access.HIDE:
            self._refuse_private(entry, top, linked)
            # No more than get a digest: removing a link to a hidden cache must not fail the run.
            linked = dict(islice(linked.items(), _MAX_DIGESTS))
        return self._sought(entry._replace(access=Access.READ_ONLY), linked) if linked else []

    def _refuse_private(self, entry: Entry, top: str, linked: Files) -> None:
        """The other name could be anywhere. Of a file that all may read, it is like a copy."""
        for path, status in linked.items():
            if path == top or not (stat.S_ISREG(status.st_mode) and status.st_mode & stat.S_IROTH):
                raise entry.mistake(
                    f"{printable(path)} has a hard link, through which the command could read it; "
                    "replace it with a copy, and remove the other name"
                )
        self.warn(entry, f"{printable(min(linked))} has a hard link, which is not hidden")

    def _sought(self, entry: Entry, linked: Files) -> list[Entry]:
        """Those in the folders that the policy names are covered. Any others are suspects."""
        first_names = {(x.st_dev, x.st_ino): path for path, x in linked.items()}
        inodes = {inode for _, inode in first_names}
        others: Files = {}
        for path, each in islice(self._writable_names(), _MAX_NAMES_COMPARED):
            if each.inode() in inodes and path not in linked:
                with suppress(OSError):
                    status = os.lstat(near(path))
                    if (status.st_dev, status.st_ino) in first_names:
                        others[path] = status
        if len(others) > _MAX_OTHER_NAMES:
            others = {}
        left = with_names_elsewhere(linked | others).keys() & linked.keys()
        self.suspects.files |= {path: linked[path] for path in left}
        plain = (path for path in sorted(left) if stat.S_ISREG(linked[path].st_mode))
        self.suspects.take_digests(islice(plain, _MAX_DIGESTS))
        names = {path: first_names[x.st_dev, x.st_ino] for path, x in others.items()}
        return [
            Entry(entry.access, x, self.resolver.find(x), entry.label, note=_hard_link_to(first))
            for x, first in names.items()
        ]

    def _writable_names(self) -> Iterator[tuple[str, os.DirEntry[str]]]:
        layout = self.layout
        ahead = deque(x for x in sorted(self.named) if layout.access_at(x) == Access.WRITE)
        while ahead:
            with suppress(OSError):
                for each in os.scandir(near(folder := ahead.popleft())):
                    path = os.path.join(folder, each.name)
                    if path not in layout.listed and self.resolver.sees(path):
                        yield path, each
                        if each.is_dir(follow_symlinks=False) and self.resolver.may_list(path):
                            ahead.append(path)


def with_names_elsewhere(files: Files) -> Files:
    linked = {x: each for x, each in files.items() if has_hard_link(each)}
    # A second mount of a file, or of its folder, shows a name twice.
    mounted = {mount.point for mount in mount_table()} if len(linked) > 1 else set()
    names = {
        (x.st_dev, x.st_ino, _name_of(path)) for path, x in linked.items() if path not in mounted
    }
    counts = Counter((device, inode) for device, inode, _ in names)
    return {
        x: each for x, each in linked.items() if counts[each.st_dev, each.st_ino] < each.st_nlink
    }


def _name_of(path: str) -> tuple[int, str] | None:
    with suppress(OSError):
        return os.lstat(near(os.path.dirname(path))).st_ino, os.path.basename(path)
    return None


def _rights(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_mode, status.st_uid, status.st_gid


def _hard_link_to(path: str) -> str:
    return f"a hard link to {printable(path)}"
