"""The jail's view of the filesystem: the host's, but for a few covers."""

import os

from netjail.jail.init import layers, root_covers, socket_covers
from netjail.jail.messages import JailSpec, Layer
from netjail.linux import calls
from netjail.linux.calls import MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_RDONLY
from netjail.linux.mounts import (
    BIND_SOURCES,
    TextCovers,
    cover_folder,
    is_within,
    make_file,
    make_read_only,
    mount_table,
    text_covers,
    with_aliases,
)
from netjail.linux.steps import Step, step


def set_up(spec: JailSpec) -> None:
    umask = os.umask(0o022)
    with step(Step.WORKING_FOLDER):
        working_folder = os.getcwd()
    with step(Step.MOUNT_NAMESPACE):
        calls.unshare(calls.CLONE_NEWNS)
        calls.mount("", "/", flags=calls.MS_REC | calls.MS_SLAVE)
    with step(Step.COVERS):
        # resolv.conf is often a link into /run, so its target is found before /run is covered.
        files = {os.path.realpath(path): text for path, text in spec.files.items()}
        read_only = with_aliases(spec.read_only)
        with text_covers() as covers:
            socket_covers.set_up(spec, working_folder, covers)
            _put_files(files, covers)
        for path in filter(os.path.exists, read_only):
            make_read_only(path)
        _cover_other_procs()
        _show_own_links()
    if spec.layers:
        with step(Step.FILES):
            layers.set_up([Layer(*fields) for fields in spec.layers])
    with step(Step.PROC):
        calls.mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC)
    if spec.uid == 0:
        with step(Step.ROOT_COVERS):
            root_covers.set_up(spec.shows_terminal)
    with step(Step.WORKING_FOLDER):
        _enter_again(working_folder, has_layers=bool(spec.layers))
    os.umask(umask)


def _enter_again(folder: str, has_layers: bool) -> None:
    """The old working folder may lie under a cover, from where relative paths would go round it."""
    try:
        os.chdir(folder)
    except PermissionError:  # as after `sudo -u` in another user's home
        if has_layers or is_within(folder, "/run"):
            raise


def _put_files(files: dict[str, str], covers: TextCovers) -> None:
    for path, text in files.items():
        if is_within(path, "/run"):
            make_file(path)
        if os.path.exists(path):
            covers.cover(path, text)


def _cover_other_procs() -> None:
    """A /proc mounted elsewhere, as in a chroot, would show the host's processes."""
    for mount in mount_table():
        is_other = mount.kind == "proc" and not is_within(mount.point, "/proc")
        if is_other and os.path.isdir(mount.point):
            cover_folder(mount.point)


def _show_own_links() -> None:
    """A sysfs shows the links of whoever mounted it. A whole new one would hide the cgroups."""
    folders = [
        path for path in ("class/net", "devices/virtual/net") if os.path.isdir(f"/sys/{path}")
    ]
    try:
        calls.mount("sysfs", BIND_SOURCES, "sysfs", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC)
    except PermissionError:  # parts of it are hidden, as in a container
        return
    for path in folders:
        calls.mount(f"{BIND_SOURCES}/{path}", f"/sys/{path}", flags=calls.MS_BIND)
    calls.unmount(BIND_SOURCES)
