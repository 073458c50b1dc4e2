"""A command's session: its signals, any new terminal, and the leader that stands in for a shell.

Were a command with a terminal the leader, Ctrl-Z would not stop it, and its end would hang up on
all that it had left running.
"""

import fcntl
import os
import signal
import termios
from contextlib import suppress
from typing import NoReturn

from netjail.jail.command_messages import FOR_THE_GROUP, Stopped, TerminalSpec
from netjail.linux.caller import exit_as, open_descriptors
from netjail.linux.channel import Channel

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


def open_terminal(wanted: TerminalSpec) -> tuple[int, int]:
    """The end for the caller, and the end for the command."""
    far_end, own_end = os.openpty()
    settings: list[int | list[int]] = [*wanted.modes, wanted.keys]
    termios.tcsetattr(own_end, termios.TCSANOW, settings)
    termios.tcsetwinsize(own_end, wanted.size)
    return far_end, own_end


def fork_under_a_leader(own_end: int, caller: Channel) -> None:
    """Returns only in the child."""
    fcntl.ioctl(own_end, termios.TIOCSCTTY, 0)
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    if command_pid := os.fork():
        _close_all_but(own_end, caller.socket.fileno())
        _lead(command_pid, own_end, caller)
    os.setpgid(0, 0)
    os.tcsetpgrp(own_end, os.getpid())


def _lead(command_pid: int, terminal: int, caller: Channel) -> NoReturn:
    while True:
        number = signal.sigwait(signal.valid_signals())
        if number != signal.SIGCHLD:
            deliver(command_pid, number)
            continue
        changed, status = os.waitpid(command_pid, os.WNOHANG | os.WUNTRACED)
        if changed and os.WIFSTOPPED(status):
            with suppress(BlockingIOError):  # it has not even read the earlier ones
                caller.send(Stopped(os.WSTOPSIG(status)))
        elif changed:
            with suppress(OSError):  # the group that has the terminal gets SIGHUP at our exit
                os.tcsetpgrp(terminal, os.getpid())
            exit_as(os.waitstatus_to_exitcode(status))


def _close_all_but(*kept: int) -> None:
    for descriptor in set(open_descriptors()).difference(kept):
        with suppress(OSError):  # the listing's own
            os.close(descriptor)
