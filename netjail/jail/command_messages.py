"""What is said about one command.

Every command starts in one way. The supervisor hands init an ExecSpec and its caller's connection,
on which the caller then hears of the command and sends it orders. If the caller hangs up without
Detach, the command is killed.

The caller of a *later command* is `netjail exec` or a `Jail`. That of the *first command*, which
`netjail run` and `Popen` have, is the supervisor itself.
"""

import errno
import os
import signal
from collections.abc import Sequence
from typing import NamedTuple

from netjail.text import quoted

# A terminal sends the first to a whole group. The others are meant for one process.
FOR_THE_GROUP = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGWINCH)
FOR_THE_COMMAND = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)


class TerminalSpec(NamedTuple):
    streams: list[int]
    size: tuple[int, int]
    modes: list[int]  # these two are as termios gives them
    keys: list[int]
    is_controlling: bool  # or it only carries text


class ExecSpec(NamedTuple):
    """It comes with the descriptors."""

    program: str
    arguments: list[str]
    environment: dict[str, str]
    folder: str
    umask: int
    limits: list[tuple[int, int]]  # soft and hard, in the order of the kernel's numbers
    descriptors: list[int]  # the numbers that they get
    ignored_signals: list[int]
    terminal: TerminalSpec | None  # a new one, like the caller's
    blocked_signals: Sequence[int] = ()


class Spawn(NamedTuple):
    """To init. It comes with the command's descriptors, and last with its caller's connection.

    The first command stays in the supervisor's session, so it can be lent the terminal. That is no
    part of an ExecSpec, since no other caller may ask for it.
    """

    command: ExecSpec
    is_first: bool = False
    has_keyboard: bool = False  # that session has a terminal


# ---- The caller's orders ----


class Start(NamedTuple):
    """The first command's process waits for this, until the jail's start is on record."""


class Signal(NamedTuple):
    number: int


class Detach(NamedTuple):
    """The command is to go on without its caller."""


# ---- What the caller hears ----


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
