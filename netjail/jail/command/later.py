"""A later command's process. It takes on its caller's folder, streams and the rest."""

import fcntl
import os
import resource
import signal
from collections.abc import Sequence

from netjail.jail.command import terminal
from netjail.jail.command.interpreter import Interpreter
from netjail.jail.command.program import become
from netjail.jail.command_messages import CommandReady, ExecSpec, TerminalSpec
from netjail.linux.channel import Channel
from netjail.linux.steps import Step, step


def main(
    caller: Channel,
    command: ExecSpec,
    descriptors: Sequence[int],
    interpreter: Interpreter,
    exec_errors: int,
) -> None:
    os.setsid()
    with step(Step.WORKING_FOLDER):
        _enter(command.folder)
    with step(Step.PROCESS):
        handed = dict(zip(command.descriptors, descriptors, strict=True))
        for_caller = []
        if command.terminal:
            wanted = TerminalSpec(*command.terminal)
            far_end, own_end = terminal.open_new(wanted)
            if wanted.is_controlling:
                terminal.fork_under_a_leader(own_end, caller)
            handed |= dict.fromkeys(wanted.streams, own_end)
            for_caller.append(far_end)
        caller.send(CommandReady(), for_caller)
        exec_errors = _renumber(handed, interpreter, exec_errors)
        _take_on(command.limits)
    os.umask(command.umask)
    for number in command.ignored_signals:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    become(command, interpreter, exec_errors)


def _enter(folder: str) -> None:
    """By its path. A descriptor of the caller's folder would lead round every mount."""
    try:
        os.chdir(folder)
    except PermissionError:  # with --user, the jail may have started where its user cannot go
        if os.getcwd() != folder:
            raise
    # This fails outside the jail's root, where a link to one of init's descriptors could lead.
    os.getcwd()


def _take_on(limits: Sequence[tuple[int, int]]) -> None:
    """None can rise above the jail's hard limit."""
    for kind, (soft, hard) in enumerate(limits):
        ceiling = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (_lower(soft, ceiling), _lower(hard, ceiling)))


def _lower(one: int, other: int) -> int:
    return min(one, other, key=lambda limit: (limit == resource.RLIM_INFINITY, limit))


def _renumber(handed: dict[int, int], interpreter: Interpreter, spared: int) -> int:
    """Returns the new number of `spared`. All else is closed by the exec."""

    def out_of_the_way(descriptor: int) -> int:
        return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, max([2, *handed]) + 1)

    spared = out_of_the_way(spared)
    if interpreter.names is not None:
        interpreter.names = out_of_the_way(interpreter.names)
    copies = {number: out_of_the_way(descriptor) for number, descriptor in handed.items()}
    for number, copy in copies.items():
        os.dup2(copy, number)
    return spared
