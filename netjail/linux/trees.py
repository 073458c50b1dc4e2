"""Mounting by descriptors, so that nobody can swap a path half-way. Needs Linux 5.12.

A *tree* is a descriptor of a mount that is not attached anywhere yet.
"""

import os
import stat
import struct

from netjail.linux.calls import CLONE_NEWNS, CLONE_NEWUSER, syscall, unshare, write_setting
from netjail.linux.paths import held, open_exactly

_OPEN_TREE, _MOVE_MOUNT, _FSOPEN, _FSCONFIG, _FSMOUNT = range(428, 433)
_MOUNT_SETATTR = 442
_AT_EMPTY_PATH = 0x1000
_AT_RECURSIVE = 0x8000
_OPEN_TREE_CLONE = 1
_MOVE_MOUNT_BY_DESCRIPTORS = 0x44
_MOVE_MOUNT_BENEATH = 0x200
_FSCONFIG_SET_FLAG, _FSCONFIG_SET_STRING, _FSCONFIG_CMD_CREATE = 0, 1, 6
_CLOEXEC = 1
_READ_ONLY = 1
_NO_SUID_OR_DEVICES = 2 | 4


def copy_of(source: int) -> int:
    """With all that is mounted beneath it."""
    flags = _OPEN_TREE_CLONE | _AT_RECURSIVE | _AT_EMPTY_PATH | os.O_CLOEXEC
    return syscall(_OPEN_TREE, source, b"", flags)


def empty_folder() -> int:
    """In memory, with the mode of /tmp."""
    with held(syscall(_FSOPEN, b"tmpfs", _CLOEXEC)) as settings:
        syscall(_FSCONFIG, settings, _FSCONFIG_CMD_CREATE, None, None, 0)
        return syscall(_FSMOUNT, settings, _CLOEXEC, _NO_SUID_OR_DEVICES)


def overlay(upper: int, work: int, *lowers: int) -> int:
    with held(syscall(_FSOPEN, b"overlay", _CLOEXEC)) as settings:
        for key, folders in (b"upperdir", [upper]), (b"workdir", [work]), (b"lowerdir", lowers):
            value = b":".join(b"/proc/self/fd/%d" % each for each in folders)
            syscall(_FSCONFIG, settings, _FSCONFIG_SET_STRING, key, value, 0)
        syscall(_FSCONFIG, settings, _FSCONFIG_SET_FLAG, b"userxattr", None, 0)
        syscall(_FSCONFIG, settings, _FSCONFIG_CMD_CREATE, None, None, 0)
        return syscall(_FSMOUNT, settings, _CLOEXEC, _NO_SUID_OR_DEVICES)


def can_overlay(lower: str, folder: str) -> bool:
    """Whether a jail could have one, with its upper layer in that folder. A child tries."""
    os.makedirs(upper := f"{folder}/overlay/upper", exist_ok=True)
    os.makedirs(work := f"{folder}/overlay/work", exist_ok=True)
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        os.setxattr(upper, "user.netjail", b"")  # without those it mounts, and fails later
        ids = {"uid": os.geteuid(), "gid": os.getegid()}
        unshare(CLONE_NEWUSER | CLONE_NEWNS)
        write_setting("/proc/self/setgroups", "deny")
        for kind, own in ids.items():
            write_setting(f"/proc/self/{kind}_map", f"{own} {own} 1")
        tree = overlay(*map(open_exactly, (upper, work, lower)))
        os.mknod(whiteout := f"{folder}/overlay/whiteout", stat.S_IFCHR, 0)
        os.unlink(whiteout)
        os._exit(is_read_only(tree))
    finally:
        os._exit(1)


def attach(tree: int, target: int, is_beneath: bool = False) -> None:
    flags = _MOVE_MOUNT_BY_DESCRIPTORS | _MOVE_MOUNT_BENEATH * is_beneath
    syscall(_MOVE_MOUNT, tree, b"", target, b"", flags)


def make_read_only(mount: int, is_recursive: bool = True) -> None:
    change = struct.pack("=4Q", _READ_ONLY, 0, 0, 0)
    flags = _AT_EMPTY_PATH | _AT_RECURSIVE * is_recursive
    syscall(_MOUNT_SETATTR, mount, b"", flags, change, len(change))


def is_read_only(place: int | str) -> bool:
    return bool(os.statvfs(place).f_flag & os.ST_RDONLY)


def mount_id(place: int) -> bytes:
    with open(f"/proc/self/fdinfo/{place}", "rb") as file:
        return file.read().partition(b"mnt_id:")[2].split()[0]
