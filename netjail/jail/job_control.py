"""Makes the command's own process group behave as if it were part of the caller's job."""

import asyncio
import os
import signal
import termios
from collections.abc import Collection
from contextlib import suppress
from signal import SIGCONT, SIGINT, SIGQUIT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGWINCH

# A terminal sends these to a whole group; the others are meant for one process.
_FOR_THE_GROUP = (SIGINT, SIGQUIT, SIGTSTP, SIGWINCH)
_FOR_THE_COMMAND = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)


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
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [SIGTTOU])
        with suppress(OSError):  # hung up, or the group is gone
            os.tcsetpgrp(self._descriptor, group)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def is_raw(self) -> bool:
        try:
            return not termios.tcgetattr(self._descriptor)[3] & termios.ICANON
        except (termios.error, ValueError):
            return False


class JobControl:
    def __init__(self, command_pid: int, terminal: Terminal) -> None:
        self._command = command_pid
        self._terminal = terminal
        self._wants_terminal = None not in (_foreground_of(0), _foreground_of(1))
        self._has_lent = False

    def start(self, ignored_by_caller: Collection[int]) -> None:
        loop = asyncio.get_running_loop()
        for number in (*_FOR_THE_GROUP, *_FOR_THE_COMMAND):
            loop.add_signal_handler(number, self._forward, number)
        loop.add_signal_handler(SIGCONT, self._resume)
        for number in (SIGTTIN, SIGTTOU):
            if number not in ignored_by_caller:
                loop.add_signal_handler(number, self._on_neighbour_needs_terminal, number)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])  # the command keeps the caller's mask
        self._lend_terminal()

    def on_typed(self, number: int) -> None:
        """The terminal signalled the jail. The rest of the caller's job would have had it too."""
        previous = signal.signal(number, signal.SIG_IGN)
        os.killpg(0, number)
        signal.signal(number, previous)

    def on_stopped(self, number: int) -> None:
        if number in (SIGTTIN, SIGTTOU):
            self._wants_terminal = True
            if self._is_foreground():
                self._resume()
            else:
                _stop_self(number)
        elif number != SIGSTOP or self._has_lent:  # a debugger's stop must not freeze the network
            self._has_lent = False
            _stop_self(SIGTSTP)
            self._resume()

    def finish(self) -> None:
        """Take the terminal back from a group that is no more."""
        holder = self._terminal.foreground()
        if holder is not None and not _signal_group(holder, 0):
            self._terminal.give_to(os.getpgrp())

    def _forward(self, number: int) -> None:
        if number in _FOR_THE_GROUP and _signal_group(self._command, number):
            return
        with suppress(ProcessLookupError):
            os.kill(self._command, number)

    def _resume(self) -> None:
        self._lend_terminal()
        _signal_group(self._command, SIGCONT)

    def _on_neighbour_needs_terminal(self, number: int) -> None:
        """Another program of the caller's pipeline, such as a pager, was stopped for using it."""
        if self._has_lent:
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


def _stop_self(number: int) -> None:
    previous = signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    signal.signal(number, previous)
