"""Covers a file in a jail that is already running. The keeper does it: init has no rights left."""

import os
from contextlib import ExitStack

from netjail.linux import calls
from netjail.linux.steps import step


def cover(paths: list[str], must_hide: bool, mount_namespace: int) -> None:
    with step("cover it again"), ExitStack() as cleanup:

        def hold(path: str) -> int:
            descriptor = os.open(path, os.O_PATH)
            cleanup.callback(os.close, descriptor)
            return descriptor

        cleanup.callback(os.close, mount_namespace)
        cleanup.callback(_see_from, hold("/"))
        calls.enter_namespace(mount_namespace, calls.CLONE_NEWNS)
        for file in map(hold, filter(os.path.isfile, paths)):
            calls.bind_read_only(hold(os.devnull) if must_hide else file, file)


def _see_from(root: int) -> None:
    """We have no right to go back to the host's mount namespace, but its root gives its view."""
    os.fchdir(root)
    os.chroot(".")
