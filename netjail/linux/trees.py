"""Mounting by descriptors, so that nobody can swap a path half-way. Needs Linux 5.12.

A *tree* is a descriptor of a mount that is not attached anywhere yet.
"""

import os
import struct
from collections.abc import Mapping

from netjail.linux.calls import syscall
from netjail.linux.paths import held

_OPEN_TREE, _MOVE_MOUNT, _FSOPEN, _FSCONFIG, _FSMOUNT = range(428, 433)
_MOUNT_SETATTR = 442
_AT_EMPTY_PATH = 0x1000
_AT_RECURSIVE = 0x8000
_OPEN_TREE_CLONE = 1
_MOVE_MOUNT_BY_DESCRIPTORS = 0x44
_MOVE_MOUNT_BENEATH = 0x200
_FSCONFIG_SET_FLAG, _FSCONFIG_SET_STRING, _FSCONFIG_CMD_CREATE = 0, 1, 6
_CLOEXEC = 1
_READ_ONLY, _NO_SYMFOLLOW = 1, 0x200000
_NO_SUID_OR_DEVICES = 2 | 4


def copy_of(source: int) -> int:
    """With all that is mounted beneath it."""
    flags = _OPEN_TREE_CLONE | _AT_RECURSIVE | _AT_EMPTY_PATH | os.O_CLOEXEC
    return syscall(_OPEN_TREE, source, b"", flags)


def empty_folder() -> int:
    """In memory, with the mode of /tmp."""
    with held(new_filesystem("tmpfs", {})) as settings:
        create(settings)
        return tree_of(settings)


def new_filesystem(kind: str, options: Mapping[str, str | None]) -> int:
    """Returns its settings, for `create` and then `tree_of`. None stands for a flag."""
    with held(syscall(_FSOPEN, kind.encode(), _CLOEXEC)) as settings:
        for key, value in options.items():
            action = _FSCONFIG_SET_FLAG if value is None else _FSCONFIG_SET_STRING
            syscall(_FSCONFIG, settings, action, key.encode(), value.encode() if value else None, 0)
        return os.dup(settings)


def create(settings: int) -> None:
    syscall(_FSCONFIG, settings, _FSCONFIG_CMD_CREATE, None, None, 0)


def tree_of(settings: int) -> int:
    return syscall(_FSMOUNT, settings, _CLOEXEC, _NO_SUID_OR_DEVICES)


def attach(tree: int, target: int, is_beneath: bool = False) -> None:
    flags = _MOVE_MOUNT_BY_DESCRIPTORS | _MOVE_MOUNT_BENEATH * is_beneath
    syscall(_MOVE_MOUNT, tree, b"", target, b"", flags)


def make_read_only(mount: int, is_recursive: bool = True) -> None:
    _set(mount, _READ_ONLY, is_recursive)


def open_no_links_or_devices(mount: int) -> None:
    _set(mount, _NO_SYMFOLLOW | _NO_SUID_OR_DEVICES, is_recursive=True)


def _set(mount: int, attribute: int, is_recursive: bool) -> None:
    change = struct.pack("=4Q", attribute, 0, 0, 0)
    flags = _AT_EMPTY_PATH | _AT_RECURSIVE * is_recursive
    syscall(_MOUNT_SETATTR, mount, b"", flags, change, len(change))


def is_read_only(place: int | str) -> bool:
    return bool(os.statvfs(place).f_flag & os.ST_RDONLY)


def mount_id(place: int) -> bytes:
    with open(f"/proc/self/fdinfo/{place}", "rb") as file:
        return file.read().partition(b"mnt_id:")[2].split()[0]
