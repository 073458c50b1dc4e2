"""Gives the jail's user namespace its ids. Only a process outside it may."""

import os

from netjail.linux import calls
from netjail.linux.steps import Step, step
from netjail.linux.system_files import id_ranges


def map_ids(pid: int) -> None:
    """Give a new user namespace the caller's own ids or, for root, every id."""
    with step(Step.ID_MAP):
        if os.geteuid() != 0:
            calls.write_setting(f"/proc/{pid}/setgroups", "deny")
        for kind, own in (("uid", os.geteuid()), ("gid", os.getegid())):
            ranges = id_ranges(kind) if os.geteuid() == 0 else [range(own, own + 1)]
            lines = "".join(f"{ids.start} {ids.start} {len(ids)}\n" for ids in ranges)
            calls.write_setting(f"/proc/{pid}/{kind}_map", lines)
