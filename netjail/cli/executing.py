"""What `netjail exec` does. It stands in for the command, and imports next to nothing."""

import os
import signal
import sys
import time
from contextlib import suppress
from typing import NoReturn

from netjail.audit.saying import say
from netjail.cli.joined_terminal import JoinedTerminal, callers_terminal
from netjail.client.command import JailEnded, RemoteCommand
from netjail.client.jails import RunningJail, find_jail
from netjail.client.protocol import News
from netjail.errors import EXIT_TIMED_OUT, NetjailError
from netjail.jail.command_messages import (
    FOR_THE_COMMAND,
    FOR_THE_GROUP,
    ExecSpec,
    Executed,
    Exited,
    Stopped,
    TerminalSpec,
    cannot_run,
)
from netjail.linux import caller
from netjail.linux.steps import Step, step

_NEWS_SECONDS = 2.0


def execute(wanted: str, words: list[str]) -> NoReturn:
    caller.occupy_closed_streams()
    inheritance = caller.Inheritance()
    jail = find_jail(wanted)
    if jail.uid != os.geteuid() and wanted != jail.id:  # anyone can give a jail the name of root's
        raise NetjailError(
            f"jail {jail.id} belongs to user {jail.uid}, who would get your environment and "
            "streams; if you mean that one, give its whole id"
        )
    spec = _describe(words, inheritance)
    sys.meta_path.clear()  # from here on, any file may be the command's work
    # The command may run before our handlers are in place.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, (*FOR_THE_GROUP, *FOR_THE_COMMAND))
    with step(Step.COMMAND):
        command = RemoteCommand(jail.uid, jail.id, spec, spec.descriptors)
    _pass_signals_on(command, inheritance)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    try:
        status, errno = _stand_in(command, spec.terminal, inheritance)
    except JailEnded:
        _exit_if_timed_out(jail)
        if failure := jail.failure():
            say(failure)
        raise
    _exit_if_timed_out(jail)
    if messages := [cannot_run(words[0], errno)] if errno else _news(jail):
        say("\n".join(messages))
    caller.exit_as(status)


def _describe(words: list[str], inheritance: caller.Inheritance) -> ExecSpec:
    try:
        folder = os.getcwd()
    except FileNotFoundError:
        raise NetjailError("the working folder is gone; start in one that exists") from None
    terminal = callers_terminal()
    streams = {0, 1, 2}.intersection(inheritance.descriptors)
    return ExecSpec(
        program=words[0],
        arguments=words,
        environment=caller.environment(),
        folder=folder,
        umask=caller.umask(),
        limits=caller.limits(),
        descriptors=sorted(streams.difference(terminal.streams if terminal else ())),
        ignored_signals=list(inheritance.ignored_signals),
        terminal=terminal,
    )


def _pass_signals_on(command: RemoteCommand, inheritance: caller.Inheritance) -> None:
    def pause(*_: object) -> None:
        command.send_signal(signal.SIGSTOP)  # with no shell in its session, it would ignore SIGTSTP
        caller.stop_self()
        command.send_signal(signal.SIGCONT)

    for number in (*FOR_THE_GROUP, *FOR_THE_COMMAND):
        signal.signal(number, lambda number, _: command.send_signal(number))
    if signal.SIGTSTP not in inheritance.ignored_signals:
        signal.signal(signal.SIGTSTP, pause)


def _stand_in(
    command: RemoteCommand, wanted: TerminalSpec | None, inheritance: caller.Inheritance
) -> tuple[int, int]:
    inheritance.release_descriptors(keep=(2, *(wanted.streams if wanted else ())))
    if wanted is None:
        return _wait(command, None)
    with JoinedTerminal(command, wanted) as terminal:
        return _wait(command, terminal)


def _wait(command: RemoteCommand, terminal: JoinedTerminal | None) -> tuple[int, int]:
    """The command's status, and the errno with which it could not be run."""
    errno = 0
    while True:
        if terminal:
            terminal.copy_until_message()
        match command.receive():
            case Executed(code):
                errno = code
            case Stopped() if terminal:
                terminal.pause()
            case Exited(status):
                return status, errno


def _exit_if_timed_out(jail: RunningJail) -> None:
    if (deadline := jail.status["deadline"]) and time.monotonic() >= deadline:
        say(f"jail {jail.id} ran past its --timeout, and was ended")
        caller.exit_as(EXIT_TIMED_OUT)


def _news(jail: RunningJail) -> list[str]:
    """A started jail has no standard error of its own on which to announce a refusal."""
    with suppress(NetjailError):
        since = jail.status["said"]
        return list(jail.ask(News(since), _NEWS_SECONDS)["said"])
    return []
