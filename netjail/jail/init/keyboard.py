"""Hears Ctrl-C and its kin while the jail has the terminal, so the caller's job can get them too.

Init cannot listen itself: PID 1 never finishes exiting while it is in another process's group.
"""

import os
import signal
from contextlib import suppress

from netjail.jail.command_messages import Typed
from netjail.linux.channel import Channel, fork

_TYPED = {signal.SIGINT, signal.SIGQUIT}  # Ctrl-Z is passed on when the command stops
_DISMISSAL = signal.SIGRTMIN  # delivered after any of the above that are pending
_SI_KERNEL = 0x80  # as from the terminal; no process can forge it


class KeyboardListener:
    def __init__(self, supervisor: Channel, command_pid: int) -> None:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        self._pid = fork(supervisor, lambda: _listen(supervisor))
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        with suppress(PermissionError):  # the command has made its group, and has run, already
            os.setpgid(command_pid, command_pid)
        with suppress(PermissionError):  # ... and has left it
            os.setpgid(self._pid, command_pid)

    def dismiss(self) -> None:
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(self._pid, _DISMISSAL)
            os.kill(self._pid, signal.SIGCONT)
            os.waitpid(self._pid, 0)


def _listen(supervisor: Channel) -> None:
    while (heard := signal.sigwaitinfo({*_TYPED, _DISMISSAL})).si_signo != _DISMISSAL:
        if heard.si_code == _SI_KERNEL:
            supervisor.send(Typed(heard.si_signo))
