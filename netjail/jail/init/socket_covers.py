"""Hides the host's Unix sockets with mounts. This works on every kernel, for those that exist."""

import errno
import os
import stat
from contextlib import suppress
from typing import NamedTuple

from netjail.jail.messages import Access, JailSpec, Layer
from netjail.jail.view import View
from netjail.linux.mounts import is_within, mount_table, with_aliases
from netjail.linux.paths import held

_SHARED_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")


class Survey(NamedTuple):
    sockets: list[str]
    folders: list[str]  # that hold nothing else; a cover also hides what the host makes there later
    workspaces: list[str]  # in which output is expected, so a cover must not swallow it


def survey(spec: JailSpec, working_folder: str) -> Survey:
    """Before the jail has mounts of its own, so that no layer bears on what is closed."""
    # Covering one of these would hide the command's output from the host.
    uncoverable = with_aliases([working_folder, *spec.folders_in_use, *_SHARED_FOLDERS])
    # What is mounted in may hold sockets of another network namespace, which the kernel omits.
    mounted_in = [mount.point for mount in mount_table() if mount.root != "/"]
    writable = [
        working_folder,
        *(path for path, access, *_ in spec.layers if access == Access.WRITE),
    ]
    shared = [*spec.folders_in_use, *_SHARED_FOLDERS]  # a program's own sockets go there too
    workspaces = [folder for folder in writable if not _holds_any(folder, shared)]
    sockets = with_aliases([*spec.host_sockets, *filter(_is_socket, mounted_in)])
    found = Survey(sockets, [], workspaces)
    folders = with_aliases(map(os.path.dirname, spec.host_sockets))
    # In a workspace, a cover on a stale socket would stop the command's server from replacing it.
    folders += [point for point in mounted_in if not _holds_any(point, uncoverable)]
    for folder in sorted(set(folders)):
        with suppress(OSError):  # not a folder, closed to this user, or a dead network mount
            entries = list(os.scandir(folder))
            # All of them: the kernel lists a socket by its first name, and ssh renames its own.
            sockets = [x.path for x in entries if _may_be_socket(x) and _is_socket(x.path)]
            found.sockets.extend(sockets)
            if sockets and len(sockets) == len(entries) and not _holds_any(folder, uncoverable):
                found.folders.append(folder)
    return found


def set_up(view: View, found: Survey, open_sockets: list[str]) -> None:
    for folder in found.folders:
        with suppress(FileNotFoundError, PermissionError), held(view.open(folder)) as place:
            if view.is_the_hosts(place) and any(is_within(folder, x) for x in found.workspaces):
                view.add(Layer(folder, Access.HIDE))
            elif view.is_the_hosts(place):
                view.put_own(folder)
    for path in filter(_is_socket, found.sockets):  # those that are still in sight
        with suppress(FileNotFoundError), held(view.open(path)) as place:  # its server may end
            view.cover(Layer(path, Access.HIDE), place)
    for path in open_sockets:
        view.add(Layer(path, Access.READ_ONLY))
        if not _is_socket(path):
            raise OSError(errno.ENOTSOCK, "it is no longer a socket", path)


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
