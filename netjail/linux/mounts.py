"""What is mounted where, and the other paths at which mounts show the same files."""

import errno
import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import PurePath
from typing import NamedTuple

Identity = tuple[str, str, str]


class Mount(NamedTuple):
    device: str
    root: str  # the part of its filesystem that it shows
    point: str
    kind: str
    number: str
    options: str

    @property
    def is_read_only(self) -> bool:
        return self.options.startswith("ro")

    @property
    def identity(self) -> Identity:
        """Its point moves when a folder is renamed, and its number alone is used again."""
        return self.number, self.device, self.root


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def outermost(paths: list[str]) -> list[str]:
    """Each once, in their order."""
    return [x for x in dict.fromkeys(paths) if not any(x.startswith(f"{y}/") for y in paths)]


@cache
def run_folders() -> frozenset[str]:
    """/run, and /var/run where that is not a link to it."""
    return frozenset(os.path.realpath(x) for x in ("/run", "/var/run") if os.path.isdir(x))


def mount_table(source: str | int = "/proc/self/mountinfo") -> list[Mount]:
    with open(source, "rb") as file:
        rows = [line.rstrip(b"\n").split(b" ") for line in file]  # it does not escape a CR
    fields = ((*row[2:5], row[row.index(b"-") + 1], row[0], row[5]) for row in rows)
    return [Mount(*map(_unescaped, each)) for each in fields]


def with_aliases(paths: Iterable[str]) -> list[str]:
    """The paths, and the others at which bind mounts show the same files."""
    table = mount_table()
    found = set(map(os.path.realpath, paths))
    return sorted(found | {alias for path in found for alias in aliases_of(path, table)})


def aliases_of(path: str, table: list[Mount]) -> Iterator[str]:
    """With any that cannot be looked at, as in a folder that a jail has closed."""
    names = {name for _, name in mounts_showing(path, table)} - {path}
    return (x for x in names if _may_be_same(path, x))


def _may_be_same(path: str, other: str) -> bool:
    try:
        return os.path.samefile(path, other)
    except OSError as error:  # it may be gone, or under another mount
        return error.errno not in (errno.ENOENT, errno.ENOTDIR)


def second_views(path: str, table: list[Mount]) -> Iterator[tuple[str, str]]:
    """Each part of the path, or the whole, that a mount shows elsewhere: (the part, its alias)."""
    return ((part, alias) for part in _parts(path, table) for alias in aliases_of(part, table))


def masked_views(path: str, table: list[Mount]) -> Iterator[tuple[str, str]]:
    """The same, where the two names lead to one folder and then part, at a *mask*.

    That is another mount on the way. The kernel drops it when the host replaces the name under it.
    """
    for part in _parts(path, table):
        others = {name for _, name in mounts_showing(part, table)} - {part}
        others = {x for x in others if not _may_be_same(part, x)}
        for folder in map(str, PurePath(part).parents) if others else ():
            names = (moved(part, folder, x) for x in aliases_of(folder, table))
            yield from ((part, name) for name in names if name in others)


def mounts_showing(path: str, table: list[Mount]) -> Iterator[tuple[Mount, str]]:
    """Each with the name that it gives the path, unless another mount lies over that."""
    for in_filesystem, other in _mounts_of_its_filesystem(path, table):
        if is_within(in_filesystem, other.root):
            yield other, moved(in_filesystem, other.root, other.point)


def mounts_showing_any_of(path: str, table: list[Mount]) -> Iterator[tuple[Mount, str]]:
    """As `second_views`, but from the table alone, and with the path's own mounts."""
    return (each for part in _parts(path, table) for each in mounts_showing(part, table))


def _parts(path: str, table: list[Mount]) -> list[str]:
    """The path, the mounts in it, and each part of those that is the root of a mount."""
    tops = {path, *(mount.point for mount in table if is_within(mount.point, path))}
    return sorted(tops.union(*(_possible_parts(top, table) for top in tops)))


def _possible_parts(path: str, table: list[Mount]) -> Iterator[str]:
    for in_filesystem, other in _mounts_of_its_filesystem(path, table):
        if is_within(other.root, in_filesystem):
            yield moved(other.root, in_filesystem, path)


def _mounts_of_its_filesystem(path: str, table: list[Mount]) -> Iterator[tuple[str, Mount]]:
    """Each comes with the path as seen from that filesystem's own root."""
    for home in (mount for mount in table if is_within(path, mount.point)):
        in_filesystem = moved(path, home.point, home.root)
        for other in table:
            if other.device == home.device:
                yield in_filesystem, other


def moved(path: str, old_folder: str, new_folder: str) -> str:
    rest = path.removeprefix(old_folder).lstrip("/")
    return os.path.normpath(os.path.join(new_folder, rest))


def _unescaped(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), field))
