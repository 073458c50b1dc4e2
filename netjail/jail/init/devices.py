"""Devices that lead out of a jail: other terminals and, for root, disks and kernel settings."""

import errno
import glob
import os
import re
import resource
from contextlib import ExitStack, suppress

from netjail.jail.messages import Access, Layer
from netjail.jail.view import View
from netjail.linux import calls, trees
from netjail.linux.mounts import is_within, mount_table
from netjail.linux.paths import held, open_exactly

_DEVICES = "null zero full random urandom tty shm dri nvidia* kfd dxg"
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "fd/0",
    "stdout": "fd/1",
    "stderr": "fd/2",
    "ptmx": "pts/ptmx",
}
_KERNEL_FILESYSTEMS = "sysfs cgroup cgroup2 debugfs tracefs configfs efivarfs binfmt_misc bpf proc"


def callers_terminals() -> list[str]:
    names = set()
    for stream in 0, 1, 2:
        with suppress(OSError):  # no terminal, or none with a name
            names.add(os.ttyname(stream))
    return sorted(names)


def own_terminals(view: View, shown: list[str]) -> None:
    """The jail sees only the terminals that it makes, and its caller's, under the same name."""
    for path in glob.glob("/dev/tty[0-9]*"):  # whoever logs in at the console owns one
        if path not in shown and os.access(path, os.W_OK):
            with held(view.open(path)) as place:
                view.cover(Layer("/dev/tty*", Access.HIDE), place)
    if not os.path.isdir("/dev/pts"):
        return
    calls.mount("devpts", "/dev/pts", "devpts", options="newinstance,ptmxmode=0666,mode=0620")
    numbers = {int(found[1]) for x in shown if (found := re.fullmatch(r"/dev/pts/(\d+)", x))}
    with suppress(OSError):  # there are too few to spare, so it goes without a name
        _take_numbers(numbers)
        for number in numbers:
            view.add(Layer(f"/dev/pts/{number}", Access.WRITE))


def _take_numbers(numbers: set[int]) -> None:
    """A name there exists only while its terminal does, and they are given out in order."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        for number in range(max(numbers, default=-1) + 1):
            descriptor = os.open("/dev/pts/ptmx", os.O_RDWR | os.O_NOCTTY)
            if number not in numbers:
                stack.callback(os.close, descriptor)


def freeze_kernel_filesystems() -> None:
    """Before the tree is copied. A writable one, even backstage, lets a sandbox mount another."""
    for mount in mount_table():
        if is_within(mount.point, "/sys") or mount.kind in _KERNEL_FILESYSTEMS.split():
            try:
                with held(open_exactly(mount.point)) as place:
                    trees.make_read_only(place, is_recursive=False)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOENT):  # it lies under another mount
                    raise


def close_to_root(view: View, terminals: list[str]) -> None:
    """Uid 0 needs no capability to write kernel settings or open a disk, so both are put away."""
    for mount in mount_table():
        is_other_dev = mount.kind == "devtmpfs" and not is_within(mount.point, "/dev")
        if is_other_dev and os.path.isdir(mount.point):
            view.put_own(mount.point)
    for entry in os.scandir("/proc"):
        if not entry.name.isdigit() and not entry.is_symlink():  # not about one process
            with held(view.open(entry.path)) as place:
                view.cover(Layer(entry.path, Access.READ_ONLY), place)
    _replace_dev(view, terminals)
    view.seal()


def _replace_dev(view: View, terminals: list[str]) -> None:
    """A list of what stays is safe against disks that are attached later."""
    paths = [path for name in _DEVICES.split() for path in glob.glob(f"/dev/{name}")]
    paths += (path for path in terminals if not is_within(path, "/dev/pts"))
    with ExitStack() as stack:
        kept = {}
        for path in paths:
            with held(os.open(path, os.O_PATH)) as device:  # /dev/shm may be a link
                kept[path] = trees.copy_of(device)
            stack.callback(os.close, kept[path])
        view.put_own("/dev")
        for path, tree in kept.items():
            view.attach(tree, path)
    view.add_to_way("/dev/pts")
    for name, target in _DEVICE_LINKS.items():
        view.add_to_way(f"/dev/{name}", target)
