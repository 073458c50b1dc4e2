"""The ids of a new user namespace: the caller's own or, for root, every id."""

import os
from contextlib import suppress

from netjail.linux.calls import CLONE_NEWUSER, unshare, write_setting
from netjail.linux.system_files import id_ranges


def map_ids(pid: int) -> None:
    """For the namespace that another process has just made. Only one outside it may."""
    if os.geteuid() != 0:
        write_setting(f"/proc/{pid}/setgroups", "deny")
    for kind, own in (("uid", os.geteuid()), ("gid", os.getegid())):
        ranges = id_ranges(kind) if os.geteuid() == 0 else [range(own, own + 1)]
        lines = "".join(f"{ids.start} {ids.start} {len(ids)}\n" for ids in ranges)
        write_setting(f"/proc/{pid}/{kind}_map", lines)


def unshare_with_ids(flags: int) -> None:
    """With a user namespace. A child stays outside for a moment, to map its ids."""
    pid, (wait, go) = int(os.readlink("/proc/self")), os.pipe()
    if not (child := os.fork()):
        with suppress(BaseException):
            os.close(go)
            os.read(wait, 1)
            map_ids(pid)
            os._exit(0)
        os._exit(1)
    try:
        unshare(CLONE_NEWUSER | flags)
    finally:
        for end in wait, go:
            os.close(end)
        has_failed = os.waitpid(child, 0)[1]
    if has_failed:
        raise PermissionError("cannot map the ids of a user namespace")
