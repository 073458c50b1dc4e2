"""The few kinds of mount that the jail's view is made of."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import NamedTuple

from netjail.linux import calls
from netjail.linux.calls import MS_BIND, MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_RDONLY, MS_REC
from netjail.linux.system_files import id_ranges

# A private place for bind sources: any folder will do, and this one is about to be covered.
BIND_SOURCES = "/proc/sys"
_LOCKED_FLAGS = MS_NOSUID | MS_NODEV | MS_NOEXEC  # statvfs numbers them as mount does


class Mount(NamedTuple):
    device: str
    root: str  # the part of its filesystem that it shows
    point: str
    kind: str


class Kept:
    """A file or folder, held so that it can be shown again once a cover has hidden it."""

    def __init__(self, path: str) -> None:
        self.path = os.path.realpath(path)
        self._descriptor = os.open(path, os.O_PATH)

    def show(self, target: str | None = None) -> None:
        target = target or self.path
        status = os.fstat(self._descriptor)
        if os.path.exists(target) and os.path.samestat(status, os.stat(target)):
            return
        source = f"/proc/self/fd/{self._descriptor}"
        if stat.S_ISDIR(status.st_mode):
            make_folders(target)
            calls.mount(source, target, flags=MS_BIND | MS_REC)
        else:
            make_file(target)
            calls.mount(source, target, flags=MS_BIND)  # MS_REC would bring its cover along

    def close(self) -> None:
        os.close(self._descriptor)


class TextCovers:
    def __init__(self) -> None:
        self._made = 0

    def cover(self, path: str, text: str = "") -> None:
        calls.mount(self.make(text), path, flags=MS_BIND)

    def make(self, text: str) -> str:
        """The path of a new file to mount."""
        self._made += 1
        with open(
            f"{BIND_SOURCES}/{self._made}", "w", encoding="utf-8", errors="surrogateescape"
        ) as f:
            os.fchmod(f.fileno(), 0o644)
            f.write(text)
        return f.name


@contextmanager
def text_covers() -> Iterator[TextCovers]:
    calls.mount("netjail", BIND_SOURCES, "tmpfs")
    yield TextCovers()
    calls.unmount(BIND_SOURCES)  # the files stay: a bind whose source is deleted cannot be nested


def cover_folder(path: str) -> None:
    """Put an empty folder in memory in its place."""
    before = os.stat(path)
    calls.mount("netjail", path, "tmpfs", MS_NOSUID | MS_NODEV)
    copy_owner_and_mode(before, path)


def copy_owner_and_mode(status: os.stat_result, path: str) -> None:
    os.chmod(path, stat.S_IMODE(status.st_mode))
    if os.geteuid() == 0 and _is_mapped(status.st_uid, "uid") and _is_mapped(status.st_gid, "gid"):
        os.chown(path, status.st_uid, status.st_gid)


def make_read_only(path: str) -> None:
    calls.mount(path, path, flags=MS_BIND | MS_REC)
    remount_read_only(path)


def remount_read_only(point: str) -> None:
    flags = calls.MS_REMOUNT | MS_BIND | MS_RDONLY | os.statvfs(point).f_flag & _LOCKED_FLAGS
    calls.mount("", point, flags=flags)


def make_folders(path: str) -> None:
    os.makedirs(path, 0o755, exist_ok=True)


def make_file(path: str) -> None:
    if not os.path.lexists(path):
        make_folders(os.path.dirname(path))
        os.close(os.open(path, os.O_CREAT, 0o644))


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


@cache
def run_folders() -> frozenset[str]:
    """/run, and /var/run where that is not a link to it."""
    return frozenset(os.path.realpath(x) for x in ("/run", "/var/run") if os.path.isdir(x))


def mount_table() -> list[Mount]:
    with open("/proc/self/mountinfo", "rb") as file:
        rows = [line.split() for line in file]
    return [Mount(*map(_unescaped, (*row[2:5], row[row.index(b"-") + 1]))) for row in rows]


def with_aliases(paths: Iterable[str]) -> list[str]:
    """The paths, and the others at which bind mounts show the same files."""
    table = mount_table()
    found = set(map(os.path.realpath, paths))
    return sorted(found | {alias for path in found for alias in aliases_of(path, table)})


def aliases_of(path: str, table: list[Mount]) -> Iterator[str]:
    for alias in set(_possible_aliases(path, table)) - {path}:
        with suppress(OSError):  # gone, or under another mount
            if os.path.samefile(path, alias):
                yield alias


def second_views(path: str, table: list[Mount]) -> Iterator[tuple[str, str]]:
    """Each part of the path, or the whole, that a mount shows elsewhere: (the part, its alias)."""
    tops = {path, *(mount.point for mount in table if is_within(mount.point, path))}
    for top in sorted(tops):
        for part in {top, *_possible_parts(top, table)}:
            yield from ((part, alias) for alias in aliases_of(part, table))


def _possible_parts(path: str, table: list[Mount]) -> Iterator[str]:
    for in_filesystem, other in _mounts_of_its_filesystem(path, table):
        if is_within(other.root, in_filesystem):
            yield moved(other.root, in_filesystem, path)


def _possible_aliases(path: str, table: list[Mount]) -> Iterator[str]:
    for in_filesystem, other in _mounts_of_its_filesystem(path, table):
        if is_within(in_filesystem, other.root):
            yield moved(in_filesystem, other.root, other.point)


def _mounts_of_its_filesystem(path: str, table: list[Mount]) -> Iterator[tuple[str, Mount]]:
    """Each comes with the path as seen from that filesystem's own root."""
    for home in (mount for mount in table if is_within(path, mount.point)):
        in_filesystem = moved(path, home.point, home.root)
        for other in table:
            if other.device == home.device:
                yield in_filesystem, other


def moved(path: str, old_folder: str, new_folder: str) -> str:
    return os.path.normpath(os.path.join(new_folder, os.path.relpath(path, old_folder)))


def _unescaped(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), field))


def _is_mapped(number: int, kind: str) -> bool:
    return any(number in ids for ids in id_ranges(kind))
