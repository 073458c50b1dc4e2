"""Builds the jail's view of the files: the host's, with the layers and covers on top."""

import os
import stat
from contextlib import nullcontext, suppress
from functools import cache, partial

from netjail.jail.init import devices, socket_covers
from netjail.jail.listing import Listing
from netjail.jail.messages import Access, JailSpec, Layer, Protection, Role
from netjail.jail.view import View, copy_owner_and_mode, follow
from netjail.linux import calls, trees
from netjail.linux.calls import MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_RDONLY
from netjail.linux.mounts import is_within, mount_table, run_folders
from netjail.linux.paths import ancestors, held, look_at, open_exactly
from netjail.linux.steps import Step, step

_KEYS = "/proc/keys"  # it gives the numbers of the user's keys outside
_SPARE_FOLDER = "/proc/sys"  # the jail's own /proc is about to cover it


def set_up(spec: JailSpec) -> View:
    umask, protection = os.umask(0o022), Protection.of(spec.protection)
    with step(Step.WORKING_FOLDER):
        start = os.getcwd()
    with step(Step.MOUNT_NAMESPACE):
        calls.unshare(calls.CLONE_NEWNS)
        # Under `files`, what the host mounts later would arrive writable and uncovered.
        propagation = calls.MS_SLAVE if protection.takes_later_mounts else calls.MS_PRIVATE
        calls.mount("", "/", flags=calls.MS_REC | propagation)
    with step(Step.COVERS):
        sockets = socket_covers.survey(spec, start)
        terminals = devices.callers_terminals() if spec.shows_terminal else []
        if spec.uid == 0:
            devices.freeze_kernel_filesystems()
        _show_own_links()  # backstage too, or a layer would bring back the host's
        view = View.make()
    with step(Step.FILES):
        if spec.ceiling:
            _add_layers(view, spec.ceiling, start)
        with view.as_ceiling() if spec.ceiling else nullcontext():
            _add_layers(view, spec.layers, start)
    with step(Step.COVERS):
        _furnish_run(view, spec)
        socket_covers.set_up(view, sockets, spec.open_sockets)
        for path, target in spec.way.items():
            view.add_to_way(path, target)
        _put_files(view, spec.files)
        _cover_second_mounts(view)
    with step(Step.FILES):
        view.seal()
        _protect(view, protection)
    with step(Step.PROC):
        calls.mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC)
    if not spec.nested_sandboxes and os.path.exists(_KEYS):  # they need all of /proc in sight
        with step(Step.KEYRING), held(view.open(_KEYS)) as keys:
            view.cover(Layer(_KEYS, Access.HIDE), keys)
    if spec.uid == 0:
        with step(Step.ROOT_COVERS):
            devices.close_to_root(view, terminals)
    with step(Step.TERMINALS):
        devices.own_terminals(view, terminals)
    with step(Step.WORKING_FOLDER), held(view.open(start)) as folder:
        os.fchdir(folder)  # the old one lies backstage
    os.umask(umask)
    return view


def _add_layers(view: View, layers: list[Layer], start: str) -> None:
    layers = [Layer(*fields) for fields in layers]  # a channel delivers lists
    with held(os.open(".", os.O_PATH)) as here:
        closed = next((x for x in reversed([*ancestors(start)]) if not _can_enter(x)), None)
        if closed and _access_at(closed, layers) <= Access.READ_ONLY:
            # As after `sudo -u` in another user's home. The jail could see nothing in it anyway.
            is_writable = _access_at(start, layers) == Access.WRITE and not trees.is_read_only(here)
            shown = Layer(start, Access.WRITE if is_writable else Access.READ_ONLY)
            added = [Layer(closed, Access.HIDE), shown]
            layers = sorted({x.path: x for x in (*layers, *added)}.values(), key=lambda x: x.path)
    for layer in layers:
        view.add(layer)


def _can_enter(folder: str) -> bool:
    try:
        os.close(os.open(f"{folder}/.", os.O_PATH))
    except PermissionError:
        return False
    return True


def _access_at(path: str, layers: list[Layer]) -> Access:
    return next((x.access for x in reversed(layers) if is_within(path, x.path)), Access.WRITE)


def _furnish_run(view: View, spec: JailSpec) -> None:
    """Programs expect the folders and links at the top of /run."""
    for run in run_folders():
        with held(open_exactly(run, view.backstage)) as hosts, held(view.open(run)) as own:
            for name in os.listdir(f"/proc/self/fd/{hosts}"):
                with suppress(FileNotFoundError):
                    status, path = os.lstat(name, dir_fd=hosts), f"{run}/{name}"
                    if stat.S_ISLNK(status.st_mode):
                        view.add_to_way(path, os.readlink(name, dir_fd=hosts))
                    elif stat.S_ISDIR(status.st_mode) and _is_own_folder(view, path):
                        copy_owner_and_mode(status, name, own)
        if is_within(spec.runtime_folder, run) and _is_own_folder(view, spec.runtime_folder):
            os.chown(spec.runtime_folder, spec.uid, spec.gid)
            os.chmod(spec.runtime_folder, 0o700)


def _is_own_folder(view: View, path: str) -> bool:
    """It is made if need be."""
    with suppress(OSError), held(view.place(path)) as place:
        return stat.S_ISDIR(os.fstat(place).st_mode) and not view.is_the_hosts(place)
    return False


def _put_files(view: View, files: dict[str, str]) -> None:
    for path, text in files.items():
        is_in_run = any(is_within(path, run) for run in run_folders())
        with suppress(FileNotFoundError, NotADirectoryError):
            with held(view.place(path, is_folder=False) if is_in_run else view.open(path)) as place:
                is_hidden = os.fstat(place).st_dev == os.fstat(view.covers).st_dev
            if not is_hidden:
                view.put_own(path, text)


def _cover_second_mounts(view: View) -> None:
    """As in a chroot. They would show the host's processes and terminals."""
    for mount in mount_table():
        is_usual = is_within(mount.point, "/proc") or mount.point == "/dev/pts"
        if mount.kind in ("proc", "devpts") and not is_usual and os.path.isdir(mount.point):
            view.put_own(mount.point)


def _protect(view: View, protection: Protection) -> None:
    look = cache(partial(look_at, view.open_hosts))
    found = [(guard, follow(guard, look)) for guard in protection.guards]
    hidden = {x.path: guard.text for guard, x in found if guard.access == Access.HIDE and x.mode}
    for stop in sorted({x for guard, each in found if guard.role != Role.SYSTEM for x in each.way}):
        view.pin(stop)
    for number, listed in enumerate(protection.listed):
        with suppress(FileNotFoundError, NotADirectoryError):  # it has just gone, and is watched
            Listing.make(view, number, listed, hidden)


def _show_own_links() -> None:
    """A sysfs shows the links of whoever mounted it. A whole new one would hide the cgroups."""
    folders = [
        path for path in ("class/net", "devices/virtual/net") if os.path.isdir(f"/sys/{path}")
    ]
    try:
        calls.mount("sysfs", _SPARE_FOLDER, "sysfs", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC)
    except PermissionError:  # parts of it are hidden, as in a container
        return
    for path in folders:
        calls.mount(f"{_SPARE_FOLDER}/{path}", f"/sys/{path}", flags=calls.MS_BIND)
    calls.unmount(_SPARE_FOLDER)
