"""What is said about one command.

The *first command* is that of `netjail run`. It inherits from netjail itself, and the supervisor
hears of it. A *later command* is that of `netjail exec`. Its caller's connection is handed to init,
and the caller hears of it there. If it hangs up without Detach, the command is killed.
"""

import errno
import os
import signal
from typing import NamedTuple

from netjail.text import quoted

# A terminal sends the first to a whole group. The others are meant for one process.
FOR_THE_GROUP = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGWINCH)
FOR_THE_COMMAND = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)


class CommandSpec(NamedTuple):
    program: str
    arguments: list[str]
    environment: dict[str, str]
    has_terminal: bool
    withheld_descriptors: list[int]


class Start(NamedTuple):
    """The first command's process may now execute the program."""


class TerminalSpec(NamedTuple):
    streams: list[int]
    size: tuple[int, int]
    modes: list[int]  # these two are as termios gives them
    keys: list[int]
    is_controlling: bool  # or it only carries text


class ExecSpec(NamedTuple):
    """It comes with the descriptors, and on its way to init the caller's connection is added."""

    program: str
    arguments: list[str]
    environment: dict[str, str]
    folder: str
    umask: int
    limits: list[tuple[int, int]]  # soft and hard, in the order of the kernel's numbers
    descriptors: list[int]  # the numbers that they get
    ignored_signals: list[int]
    terminal: TerminalSpec | None  # a new one, like the caller's


class Signal(NamedTuple):
    number: int


class Detach(NamedTuple):
    """The command is to go on without its caller."""


class CommandReady(NamedTuple):
    """The command's process sends it, which tells its id. It comes with any new terminal."""


class Executed(NamedTuple):
    errno: int  # 0 if the program runs


class Typed(NamedTuple):
    signal: int


class Stopped(NamedTuple):
    signal: int


class Exited(NamedTuple):
    status: int  # negative for a signal
    leftover_processes: int = 0  # counted only for the first command


def cannot_run(program: str, code: int) -> str:
    if code == errno.ENOENT:
        return f"cannot run {quoted(program)}: not found; check its name, #! line and PATH"
    return f"cannot run {quoted(program)}: {os.strerror(code)}; check that it is executable"
