"""The processes of one launch. The lab gives each launch a session, named by its first process."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tests.lab import wait_until


class Process(NamedTuple):
    pid: int
    name: str
    state: str
    parent: int


def members(session):
    """A jail's init outlives all else in the jail, so it stands in for those that left."""
    found = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            before, _, after = Path(f"/proc/{pid}/stat").read_text().rpartition(")")
            state, parent, _, its_session = after.split()[:4]
            if int(its_session) == session and state != "Z":
                found.append(Process(pid, before.partition("(")[2], state, int(parent)))
    return found


def roles(supervisor):
    """The ids of netjail's own processes, as far as they exist yet."""
    found = {"supervisor": supervisor}
    for process in members(supervisor):
        with suppress(OSError):
            if process.parent == supervisor:
                leads_a_group = os.getpgid(process.pid) == process.pid
                found["keeper" if leads_a_group else "policy loader"] = process.pid
            elif f"\t{process.pid}\t1\n" in Path(f"/proc/{process.pid}/status").read_text():
                found["init"] = process.pid
    return found


def wait_until_empty(session):
    wait_until(lambda: not members(session), "every process of the launch to end")
