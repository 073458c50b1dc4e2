"""Hides the host's Unix sockets with mounts. This works on every kernel, for those that exist."""

import errno
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from netjail.jail.messages import Access, JailSpec, Layer
from netjail.jail.view import View
from netjail.linux.mounts import is_within, mount_table, with_aliases
from netjail.linux.paths import held

_SHARED_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")


class Survey(NamedTuple):
    sockets: list[str]
    folders: list[str]  # that may hold some
    uncoverable: list[str]  # covering one of these would hide the command's output from the host


def survey(spec: JailSpec, working_folder: str) -> Survey:
    """Before the jail has mounts of its own."""
    uncoverable = with_aliases([working_folder, *spec.folders_in_use, *_SHARED_FOLDERS])
    # What is mounted in may hold sockets of another network namespace, which the kernel omits.
    mounted_in = [mount.point for mount in mount_table() if mount.root != "/"]
    sockets = with_aliases([*spec.host_sockets, *filter(_is_socket, mounted_in)])
    folders = with_aliases(map(os.path.dirname, spec.host_sockets))
    # In a workspace, a cover on a stale socket would stop the command's server from replacing it.
    folders += [point for point in mounted_in if not _holds_any(point, uncoverable)]
    return Survey(sockets, sorted(set(folders)), uncoverable)


def set_up(view: View, found: Survey, open_sockets: list[str]) -> None:
    for folder in found.folders:
        _cover_sockets_in(view, folder, not _holds_any(folder, found.uncoverable))
    _cover_each(view, filter(_is_socket, found.sockets))  # mounted in, or in an unlistable folder
    for path in open_sockets:
        view.add(Layer(path, Access.READ_ONLY))
        if not _is_socket(path):
            raise OSError(errno.ENOTSOCK, "it is no longer a socket", path)


def _cover_sockets_in(view: View, folder: str, may_cover_folder: bool) -> None:
    """All of them: the kernel lists a socket by its first name, and ssh renames its own."""
    try:
        entries = list(os.scandir(folder))
    except OSError:  # not a folder, closed to this user, or a dead network mount
        return
    sockets = [entry.path for entry in entries if _may_be_socket(entry) and _is_socket(entry.path)]
    # Covering the folder also hides a socket that the host makes anew.
    if may_cover_folder and sockets and len(sockets) == len(entries):
        with suppress(FileNotFoundError):
            view.put_own(folder)
    else:
        _cover_each(view, sockets)


def _cover_each(view: View, sockets: Iterable[str]) -> None:
    for path in sockets:
        with suppress(FileNotFoundError), held(view.open(path)) as place:  # its server may end
            view.cover(Layer(path, Access.HIDE), place)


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
