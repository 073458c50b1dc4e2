"""Mounting by descriptors, so that nobody can swap a path half-way. Needs Linux 5.12.

A *tree* is a descriptor of a mount that is not attached anywhere yet.
"""

import errno
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from netjail.linux.calls import syscall

_OPEN_TREE, _MOVE_MOUNT, _FSOPEN, _FSCONFIG, _FSMOUNT = range(428, 433)
_MOUNT_SETATTR = 442
_AT_EMPTY_PATH = 0x1000
_AT_RECURSIVE = 0x8000
_OPEN_TREE_CLONE = 1
_MOVE_MOUNT_BY_DESCRIPTORS = 0x44
_FSCONFIG_CMD_CREATE = 6
_CLOEXEC = 1
_READ_ONLY = 1
_NO_SUID_OR_DEVICES = 2 | 4
_PLACE = os.O_PATH | os.O_NOFOLLOW


@contextmanager
def held(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def open_exactly(path: str) -> int:
    """Fails if a folder on the way is a symbolic link. One at the end is opened itself."""
    # Not with openat2, which systemd refuses to every unit that has DynamicUser=.
    *folders, last = path.split("/")
    try:
        with ExitStack() as stack:
            folder = stack.enter_context(held(os.open("/" if os.path.isabs(path) else ".", _PLACE)))
            for name in filter(None, folders):
                folder = stack.enter_context(held(_open_folder(name, folder)))
            return os.open(last or ".", _PLACE, dir_fd=folder)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None


def _open_folder(name: str, parent: int) -> int:
    try:
        return os.open(name, _PLACE | os.O_DIRECTORY, dir_fd=parent)
    except NotADirectoryError:  # to callers that means "nothing there", which a link is not
        if stat.S_ISLNK(os.lstat(name, dir_fd=parent).st_mode):
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP)) from None
        raise


def copy_of(source: int) -> int:
    """With all that is mounted beneath it."""
    flags = _OPEN_TREE_CLONE | _AT_RECURSIVE | _AT_EMPTY_PATH | os.O_CLOEXEC
    return syscall(_OPEN_TREE, source, b"", flags)


def empty_folder() -> int:
    """In memory, with the mode of /tmp."""
    with held(syscall(_FSOPEN, b"tmpfs", _CLOEXEC)) as settings:
        syscall(_FSCONFIG, settings, _FSCONFIG_CMD_CREATE, None, None, 0)
        return syscall(_FSMOUNT, settings, _CLOEXEC, _NO_SUID_OR_DEVICES)


def attach(tree: int, target: int) -> None:
    syscall(_MOVE_MOUNT, tree, b"", target, b"", _MOVE_MOUNT_BY_DESCRIPTORS)


def make_all_read_only(mount: int) -> None:
    _change(mount, _AT_RECURSIVE, add=_READ_ONLY)


def make_top_read_only(mount: int) -> None:
    _change(mount, 0, add=_READ_ONLY)


def make_top_writable(mount: int) -> None:
    _change(mount, 0, remove=_READ_ONLY)


def _change(mount: int, flags: int, add: int = 0, remove: int = 0) -> None:
    change = struct.pack("=4Q", add, remove, 0, 0)
    syscall(_MOUNT_SETATTR, mount, b"", _AT_EMPTY_PATH | flags, change, len(change))
