"""The jail's view of the filesystem: the host's, but for a few covers."""

import os

from netjail.jail import linux
from netjail.jail.channel import step
from netjail.jail.linux import MS_BIND, MS_NODEV, MS_NOEXEC, MS_NOSUID
from netjail.jail.spec import JailSpec


def set_up(spec: JailSpec) -> None:
    with step("create a mount namespace"):
        linux.unshare(linux.CLONE_NEWNS)
        linux.mount("", "/", flags=linux.MS_REC | linux.MS_SLAVE)
    with step("mount the resolver files"):
        # /proc is about to be covered, so a tmpfs on it is a private place for bind sources.
        linux.mount("tmpfs", "/proc/sys", "tmpfs")
        for number, (path, text) in enumerate(spec.files.items()):
            if os.path.exists(path):
                with open(f"/proc/sys/{number}", "w", errors="surrogateescape") as file:
                    os.fchmod(file.fileno(), 0o644)
                    file.write(text)
                linux.mount(file.name, path, flags=MS_BIND)
        linux.unmount("/proc/sys")
    with step("mount /proc"):
        linux.mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC)
