"""Makes the command's own process group behave as if it were part of the caller's job."""

import asyncio
import os
import signal
import termios
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from signal import SIGCONT, SIGINT, SIGQUIT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU

from netjail.jail.command_messages import FOR_THE_COMMAND, FOR_THE_GROUP
from netjail.text import printable

_CALLERS_JOB = 0  # to kill(2), this process's whole group


class Terminal:
    """The controlling terminal, if there is one."""

    def __init__(self) -> None:
        self._descriptor = -1
        with suppress(OSError):
            self._descriptor = os.open("/dev/tty", os.O_RDWR | os.O_NONBLOCK)

    def exists(self) -> bool:
        return self._descriptor >= 0

    def foreground(self) -> int | None:
        return _foreground_of(self._descriptor)

    def give_to(self, group: int) -> None:
        with _from_the_background(), suppress(OSError):  # hung up, or the group is gone
            os.tcsetpgrp(self._descriptor, group)

    def alert(self, text: str) -> None:
        """With the window's title, a desktop notice where the terminal has those, and the bell."""
        notice = f"netjail: {printable(text)}"
        with _from_the_background(), suppress(OSError):  # it is full, or there is none
            os.write(self._descriptor, f"\x1b]2;{notice}\a\x1b]9;{notice}\a\a".encode())

    def is_raw(self) -> bool:
        """Asked of standard error: messages that go anywhere else spoil nobody's screen."""
        try:
            return not termios.tcgetattr(2)[3] & termios.ICANON
        except termios.error:
            return False


class JobControl:
    def __init__(self, command_pid: int, terminal: Terminal, lends_at_once: bool) -> None:
        self._command = command_pid
        self._terminal = terminal
        self._wants_terminal = lends_at_once and None not in (_foreground_of(0), _foreground_of(1))
        self._has_lent = False
        self._has_hung_up = False
        self._once_exited: Callable[[], None] | None = None

    def start(self, ignored_by_caller: Collection[int]) -> None:
        loop = asyncio.get_running_loop()
        for number in (*FOR_THE_GROUP, *FOR_THE_COMMAND):
            loop.add_signal_handler(number, self._forward, number)
        loop.add_signal_handler(SIGCONT, self._resume)
        for number in (SIGTTIN, SIGTTOU):
            if number not in ignored_by_caller:
                loop.add_signal_handler(number, self._on_neighbour_needs_terminal, number)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])  # the command keeps the caller's mask
        self._lend_terminal()

    def on_typed(self, number: int) -> None:
        """The terminal signalled the jail. The rest of the caller's job would have had it too."""
        with _disposition(number, signal.SIG_IGN):
            os.killpg(0, number)

    def on_stopped(self, number: int) -> None:
        if number in (SIGTTIN, SIGTTOU) and self._terminal.exists():
            self._on_command_needs_terminal(number)
        elif number != SIGSTOP or self._has_lent:  # a debugger's stop must not freeze the network
            # A shell takes the terminal back only when the whole job has stopped.
            target = _CALLERS_JOB if self._has_lent else os.getpid()
            self._has_lent = False
            self._stop(target, SIGTSTP)

    def on_exited(self, on_interrupt: Callable[[], None]) -> None:
        """The command's id may pass to another process now, so nothing more is sent to it."""
        self._once_exited = on_interrupt

    def finish(self) -> None:
        """Take the terminal back from a group that is no more."""
        holder = self._terminal.foreground()
        if holder is not None and not _signal_group(holder, 0):
            self._terminal.give_to(os.getpgrp())

    def _forward(self, number: int) -> None:
        if self._once_exited:
            if number in (SIGINT, SIGQUIT):
                self._once_exited()
            return
        if number in FOR_THE_GROUP and _signal_group(self._command, number):
            return
        with suppress(ProcessLookupError):
            os.kill(self._command, number)

    def _stop(self, target: int, number: int) -> None:
        """Stop until continued, then wake the command.

        What was sent meanwhile goes first: a command that stopped again would never act on it.
        """
        held = {*FOR_THE_GROUP, *FOR_THE_COMMAND, SIGCONT} - {SIGTSTP}
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, held)
        with _disposition(number, signal.SIG_DFL):
            os.kill(target, number)
        while sent := signal.sigtimedwait(held, 0):
            if sent.si_signo != SIGCONT:
                self._forward(sent.si_signo)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self._resume()

    def _resume(self) -> None:
        if not self._once_exited:
            self._lend_terminal()
            _signal_group(self._command, SIGCONT)

    def _on_command_needs_terminal(self, number: int) -> None:
        self._wants_terminal, self._has_lent = True, False
        if self._is_foreground():
            self._resume()
        elif not _is_orphaned():
            self._stop(_CALLERS_JOB, number)
        elif not self._has_hung_up:  # no shell will ever wake it: do as the kernel does then
            self._has_hung_up = True
            _signal_group(self._command, signal.SIGHUP)
            _signal_group(self._command, SIGCONT)

    def _on_neighbour_needs_terminal(self, number: int) -> None:
        """Another program of the caller's pipeline, such as a pager, was stopped for using it."""
        if self._has_lent or self._is_foreground():
            self._has_lent = self._wants_terminal = False
            self._terminal.give_to(os.getpgrp())
            os.killpg(0, SIGCONT)
        else:
            _signal_group(self._command, number)

    def _lend_terminal(self) -> None:
        if self._wants_terminal and self._is_foreground():
            self._terminal.give_to(self._command)
            self._has_lent = True

    def _is_foreground(self) -> bool:
        return self._terminal.foreground() == os.getpgrp()


def _foreground_of(descriptor: int) -> int | None:
    try:
        return os.tcgetpgrp(descriptor) or None
    except OSError:
        return None


def _signal_group(group: int, number: int) -> bool:
    """Returns whether the group exists."""
    try:
        os.killpg(group, number)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True


def _is_orphaned() -> bool:
    """Whether the shell that started the caller's job is no longer its parent."""
    ancestor = os.getppid()
    try:
        while ancestor and os.getpgid(ancestor) == os.getpgrp():
            with open(f"/proc/{ancestor}/stat", "rb") as file:
                ancestor = int(file.read().rpartition(b")")[2].split()[1])
        return os.getsid(ancestor) != os.getsid(0)
    except OSError:
        return False


@contextmanager
def _disposition(number: int, action: signal.Handlers) -> Iterator[None]:
    previous = signal.signal(number, action)
    try:
        yield
    finally:
        signal.signal(number, previous)


@contextmanager
def _from_the_background() -> Iterator[None]:
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [SIGTTOU])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
