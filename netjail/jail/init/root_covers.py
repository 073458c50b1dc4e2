"""Uid 0 needs no capability to write kernel settings or open a disk, so both are put away."""

import errno
import glob
import os
from contextlib import suppress

from netjail.linux import calls
from netjail.linux.mounts import (
    Kept,
    cover_folder,
    is_within,
    make_folders,
    make_read_only,
    mount_table,
    remount_read_only,
)

_DEVICES = "null zero full random urandom tty shm dri nvidia* kfd dxg"
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "fd/0",
    "stdout": "fd/1",
    "stderr": "fd/2",
    "ptmx": "pts/ptmx",
}
_KERNEL_FILESYSTEMS = "sysfs cgroup cgroup2 debugfs tracefs configfs efivarfs binfmt_misc bpf"


def set_up(shows_terminal: bool) -> None:
    for mount in mount_table():
        if is_within(mount.point, "/proc") or not os.path.exists(mount.point):
            continue  # hidden already
        is_other_dev = mount.kind == "devtmpfs" and not is_within(mount.point, "/dev")
        if is_other_dev and os.path.isdir(mount.point):
            cover_folder(mount.point)
        elif is_within(mount.point, "/sys") or mount.kind in _KERNEL_FILESYSTEMS.split():
            _remount_unless_hidden(mount.point)
    for entry in os.scandir("/proc"):
        if not entry.name.isdigit() and not entry.is_symlink():  # not about one process
            make_read_only(entry.path)
    _replace_dev(shows_terminal)


def _remount_unless_hidden(point: str) -> None:
    try:
        remount_read_only(point)
    except OSError as error:
        if error.errno != errno.EINVAL:  # not a mount point any more: another mount lies over it
            raise


def _replace_dev(shows_terminal: bool) -> None:
    """A list of what stays is safe against disks that are attached later."""
    paths = [path for name in _DEVICES.split() for path in glob.glob(f"/dev/{name}")]
    kept = {path: Kept(path) for path in paths}
    if shows_terminal:
        with suppress(StopIteration, OSError):  # no terminal, or none with a name
            kept["/dev/console"] = Kept(os.ttyname(next(filter(os.isatty, (0, 1, 2)))))
    cover_folder("/dev")
    for path, device in kept.items():
        device.show(path)
        device.close()
    make_folders("/dev/pts")
    calls.mount("devpts", "/dev/pts", "devpts", options="newinstance,ptmxmode=0666,mode=0620")
    for name, target in _DEVICE_LINKS.items():
        os.symlink(target, f"/dev/{name}")
