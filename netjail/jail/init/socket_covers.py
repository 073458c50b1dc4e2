"""Hides the host's Unix sockets with mounts. This works on every kernel, for those that exist."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress

from netjail.jail.init import own_run
from netjail.jail.messages import JailSpec
from netjail.linux.mounts import (
    Kept,
    TextCovers,
    cover_folder,
    is_within,
    mount_table,
    with_aliases,
)

_SHARED_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")


def set_up(spec: JailSpec, working_folder: str, covers: TextCovers) -> None:
    # Covering one of these would hide the command's own output from the host.
    uncoverable = with_aliases([working_folder, *spec.folders_in_use, *_SHARED_FOLDERS])
    # What is mounted in may hold sockets of another network namespace, which the kernel omits.
    mounted_in = [mount.point for mount in mount_table() if mount.root != "/"]
    sockets = with_aliases([*spec.host_sockets, *filter(_is_socket, mounted_in)])
    folders = with_aliases(map(os.path.dirname, spec.host_sockets))
    # In a workspace, a cover on a stale socket would stop the command's server from replacing it.
    folders += [point for point in mounted_in if not _holds_any(point, uncoverable)]
    opened = {path: Kept(path) for path in spec.open_sockets}

    own_run.set_up(spec)
    for folder in sorted(set(folders)):
        _cover_sockets_in(folder, not _holds_any(folder, uncoverable), covers)
    _cover_each(filter(_is_socket, sockets), covers)  # mounted in, or in an unlistable folder
    for path, kept in opened.items():
        kept.show()
        kept.show(os.path.realpath(path))  # the way to it may have led through a hidden link
        kept.close()


def _cover_sockets_in(folder: str, may_cover_folder: bool, covers: TextCovers) -> None:
    """All of them: the kernel lists a socket by its first name, and ssh renames its own."""
    try:
        entries = list(os.scandir(folder))
    except OSError:  # not a folder, closed to this user, or a dead network mount
        return
    sockets = [entry.path for entry in entries if _may_be_socket(entry) and _is_socket(entry.path)]
    # Covering the folder also hides a socket that the host makes anew.
    if may_cover_folder and sockets and len(sockets) == len(entries):
        with suppress(FileNotFoundError):
            cover_folder(folder)
    else:
        _cover_each(sockets, covers)


def _cover_each(sockets: Iterable[str], covers: TextCovers) -> None:
    for path in sockets:
        with suppress(FileNotFoundError):  # its server has just ended
            covers.cover(path)


def _holds_any(folder: str, paths: list[str]) -> bool:
    return any(is_within(path, folder) for path in paths)


def _may_be_socket(entry: os.DirEntry[str]) -> bool:
    """Known from the listing alone. Following a link could fail, or hang."""
    return not (entry.is_symlink() or entry.is_file() or entry.is_dir())


def _is_socket(path: str) -> bool:
    try:
        return stat.S_ISSOCK(os.lstat(path).st_mode)
    except OSError:
        return False
