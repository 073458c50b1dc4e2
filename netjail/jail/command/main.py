"""A command's process. It takes on its caller's folder, streams and the rest, and then executes."""

import errno
import os
import resource
import signal
import socket
import warnings  # noqa: F401  (os.get_exec_path imports it, and by then the mounts have changed)
from collections.abc import Sequence

from netjail.errors import EXIT_CANNOT_RUN, EXIT_NOT_FOUND
from netjail.jail.command import session
from netjail.jail.command.interpreter import Interpreter
from netjail.jail.command_messages import CommandReady, ExecSpec, TerminalSpec
from netjail.linux.channel import Channel
from netjail.linux.steps import Step, step


def main(
    caller: Channel,
    command: ExecSpec,
    descriptors: Sequence[int],
    interpreter: Interpreter,
    init: int,
    is_first: bool,
) -> None:
    """`init` is a socket, which brings the first command's Start and takes an exec's errno."""
    signal.set_wakeup_fd(-1)  # init's, whose number may soon be the command's
    if is_first:
        os.setpgid(0, 0)  # or `kill 0` would reach the caller's whole process group
    else:
        os.setsid()
    with step(Step.WORKING_FOLDER):
        _enter(command.folder)
    with step(Step.PROCESS):
        handed = dict(zip(command.descriptors, descriptors, strict=True))
        for_caller = []
        if command.terminal:
            wanted = TerminalSpec(*command.terminal)
            far_end, own_end = session.open_terminal(wanted)
            if wanted.is_controlling:
                session.fork_under_a_leader(own_end, caller)
            handed |= dict.fromkeys(wanted.streams, own_end)
            for_caller.append(far_end)
        caller.send(CommandReady(), for_caller)
        init = _renumber(handed, caller, interpreter, init)
        _take_on(command.limits)
    if is_first and not os.read(init, 1):
        raise EOFError
    os.umask(command.umask)
    for number in command.ignored_signals:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, command.blocked_signals)
    _become(command, interpreter, init)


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


def _renumber(
    handed: dict[int, int], caller: Channel, interpreter: Interpreter, spared: int
) -> int:
    """Returns the new number of `spared`. All else is closed by the exec.

    It works in place, since the command may get nearly as many as a process can hold.
    """
    names = [] if interpreter.names is None else [interpreter.names]
    needed = [caller.socket.detach(), spared, *names, *handed.values()]
    try:
        for number in reversed(handed):
            if number in needed:
                copy = os.dup(number)
                needed = [copy if each == number else each for each in needed]
            os.dup2(source := needed.pop(), number)
            if source not in needed:  # a terminal serves several streams
                os.close(source)
    finally:
        caller.socket = socket.socket(fileno=needed[0])  # a failure must still reach the caller
    if names:
        interpreter.names = needed[2]
    return needed[1]


def _become(command: ExecSpec, interpreter: Interpreter, exec_errors: int) -> None:
    """`exec_errors` gets the errno of a failure. A good exec closes it with nothing written."""
    try:
        _execute(command.program, command.arguments, command.environment, interpreter)
    except OSError as error:
        os.write(exec_errors, bytes([error.errno or errno.ENOEXEC]))
        os._exit(EXIT_NOT_FOUND if error.errno == errno.ENOENT else EXIT_CANNOT_RUN)


def _execute(
    program: str, command: list[str], environment: dict[str, str], interpreter: Interpreter
) -> None:
    if "/" not in program:
        # Unlike execvp, pass over folders that the user cannot search: "not found" says more.
        candidates = [os.path.join(folder, program) for folder in os.get_exec_path(environment)]
        found = [path for path in candidates if os.path.isfile(path)]
        if not found:
            raise FileNotFoundError(errno.ENOENT, "")
        program = next((path for path in found if os.access(path, os.X_OK)), found[0])
    try:
        interpreter.execve(program, command, environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        # As a shell would.
        interpreter.execve("/bin/sh", ["sh", program, *command[1:]], environment)
