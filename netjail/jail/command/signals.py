"""Passes a caller's signal to its command."""

import os
import signal
from contextlib import suppress

from netjail.jail.command_messages import FOR_THE_GROUP

_FOR_THE_GROUP = (*FOR_THE_GROUP, signal.SIGSTOP, signal.SIGCONT, signal.SIGKILL)


def deliver(pid: int, number: int) -> None:
    if number in _FOR_THE_GROUP:
        with suppress(OSError):  # it has no group of its own yet
            return os.killpg(pid, number)
    with suppress(OSError):
        os.kill(pid, number)
    return None


def kill_session(leader: int) -> None:
    """The command and all that it started, but for what has made a session of its own."""
    deliver(leader, signal.SIGKILL)
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):  # it has just ended
            if os.getsid(pid) == leader:
                os.killpg(os.getpgid(pid), signal.SIGKILL)  # so none escapes by forking
