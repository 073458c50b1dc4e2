"""Read-only files that have another name with no cover. They are checked when the run ends."""

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256

from netjail.linux.mounts import mount_table
from netjail.linux.paths import (
    NOTHING_THERE,
    Resolver,
    has_hard_link,
    near,
)
from netjail.text import printable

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
