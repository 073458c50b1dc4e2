"""The rest of init's life: it starts every command, reaps, and reports.

It never waits for one of its children, which another could have stopped, nor for a caller but the
supervisor, nor for the rest of a request.
"""

import gc
import os
import resource
import selectors
import signal
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

from netjail.jail.command import main as command_process
from netjail.jail.command.interpreter import Interpreter
from netjail.jail.command.session import deliver, kill_session
from netjail.jail.command_messages import (
    Detach,
    ExecSpec,
    Executed,
    Exited,
    Signal,
    Spawn,
    Start,
    Stopped,
    Typed,
)
from netjail.linux.channel import Channel, fork
from netjail.linux.steps import Step, StepFailed, step

_MAX_ORDER_BYTES = 64
_TYPED = {signal.SIGINT, signal.SIGQUIT}  # Ctrl-Z is passed on when the command stops
_DISMISSAL = signal.SIGRTMIN  # delivered after any of the above that are pending
_SI_KERNEL = 0x80  # as from the terminal; no process can forge it


class Commands:
    def __init__(self, requests: Channel, interpreter: Interpreter) -> None:
        self._requests = requests
        self._interpreter = interpreter
        self._first: int | None = None  # the first command, while it runs
        self._keyboard: _KeyboardListener | None = None
        self._takes_requests = True
        self._has_children = True
        self._callers: dict[int, Channel] = {}  # these two are by process id
        self._starting: dict[int, socket.socket] = {}  # to a process that has yet to exec
        self._selector = selectors.DefaultSelector()

    def serve(self) -> None:
        """Returns when no command can come and no process is left. Our exit would kill them."""
        hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
        gc.freeze()
        gc.enable()
        self._listen_for_children()
        self._requests.socket.setblocking(False)
        self._on_readable(self._requests.socket.fileno(), self._take_request)
        self._reap()
        while self._takes_requests or self._has_children:
            for key, _ in self._selector.select():
                if self._selector.get_map().get(key.fd) is key:  # or it has just been closed
                    key.data()

    def _on_readable(self, descriptor: int, action: Callable[[], None]) -> None:
        self._selector.register(descriptor, selectors.EVENT_READ, action)

    def _listen_for_children(self) -> None:
        def on_wake() -> None:
            os.read(woken, 4096)
            self._reap()

        for number in signal.valid_signals():  # a command must not inherit these
            if signal.getsignal(number) is signal.SIG_IGN:
                signal.signal(number, signal.SIG_DFL)
        woken, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        self._on_readable(woken, on_wake)

    def _take_request(self) -> None:
        try:
            spawn, (*descriptors, connection), _ = self._requests.receive(Spawn)
        except BlockingIOError:
            return
        except EOFError:
            self._takes_requests = False
            self._selector.unregister(self._requests.socket.fileno())
            self._requests.close()
            self._reap()
            return
        except StepFailed:
            return  # no descriptor is left, so the caller finds its connection closed
        caller = Channel(socket.socket(fileno=connection), _MAX_ORDER_BYTES)
        try:
            with step(Step.PROCESS):
                self._start(caller, spawn, descriptors)
        except StepFailed as failure:
            caller.report(failure)
            caller.close()

    def _start(self, caller: Channel, spawn: Spawn, descriptors: list[int]) -> None:
        with ExitStack() as theirs, ExitStack() as ours:
            for descriptor in descriptors:
                theirs.callback(os.close, descriptor)
            caller.socket.setblocking(spawn.is_first)  # the supervisor must miss nothing
            our_end, their_end = socket.socketpair()
            ours.callback(our_end.close)  # in Python 3.15, enter_context would import a module
            theirs.callback(their_end.close)
            our_end.setblocking(False)
            init = their_end.fileno()
            given = caller, ExecSpec(*spawn.command), descriptors, self._interpreter, init
            pid = fork(caller, partial(command_process.main, *given, spawn.is_first))
            theirs.close()  # or the listener would hold them
            if spawn.has_keyboard:
                self._keyboard = _KeyboardListener(caller, pid)
            ours.pop_all()
        if spawn.is_first:
            self._first = pid
        self._has_children = True
        self._callers[pid], self._starting[pid] = caller, our_end
        self._on_readable(our_end.fileno(), partial(self._report_exec, pid))
        self._on_readable(caller.socket.fileno(), partial(self._obey_caller, pid))

    def _report_exec(self, pid: int) -> None:
        code = 0
        with self._starting.pop(pid) as process:
            self._selector.unregister(process.fileno())
            with suppress(OSError):  # it was killed on the way
                code = int.from_bytes(process.recv(1))
        self._tell_caller(pid, Executed(code))

    def _tell_caller(self, pid: int, message: Executed | Stopped | Exited) -> None:
        if pid in self._callers:
            with suppress(BlockingIOError):  # it reads nothing, and will find its connection closed
                self._callers[pid].send(message)

    def _obey_caller(self, pid: int) -> None:
        order: object = None
        try:
            order, descriptors, _ = self._callers[pid].receive(Start, Signal, Detach)
            for descriptor in descriptors:
                os.close(descriptor)
        except BlockingIOError:
            return
        except (EOFError, StepFailed, ValueError, TypeError, RecursionError):
            pass  # what is not an order counts as hanging up
        match order:
            case Start() if pid in self._starting:
                with suppress(OSError):  # it was killed on the way
                    self._starting[pid].send(b"!", socket.MSG_NOSIGNAL)
            case Start():
                pass  # the same, and the caller is being told
            case Signal(signal.SIGKILL):
                kill_session(pid)
            case Signal(int(number)) if 0 < number < signal.NSIG:
                deliver(pid, number)
            case Detach():
                self._hang_up(pid)
            case _:
                kill_session(pid)
                self._hang_up(pid)

    def _hang_up(self, pid: int) -> None:
        caller = self._callers.pop(pid)
        self._selector.unregister(caller.socket.fileno())
        caller.close()

    def _reap(self) -> None:
        # The first goes last, since the jail may be ended as soon as its exit is known.
        for pid, status in sorted(self._changed_children(), key=lambda x: x[0] == self._first):
            if not os.WIFSTOPPED(status):
                self._report_exit(pid, os.waitstatus_to_exitcode(status))
            elif pid == self._first:
                self._tell_caller(pid, Stopped(os.WSTOPSIG(status)))

    def _changed_children(self) -> list[tuple[int, int]]:
        changed = []
        try:
            while (child := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                changed.append(child)
        except ChildProcessError:
            self._has_children = False
        return changed

    def _report_exit(self, pid: int, status: int) -> None:
        if pid in self._starting:
            self._report_exec(pid)
        self._tell_caller(pid, Exited(status, self._leave_first() if pid == self._first else 0))
        if pid in self._callers:
            self._hang_up(pid)

    def _leave_first(self) -> int:
        """Returns how many processes the first command has left."""
        self._first = None
        if self._keyboard:
            self._keyboard.dismiss()
        return sum(name.isdigit() for name in os.listdir("/proc")) - 1


class _KeyboardListener:
    """Hears Ctrl-C and its kin while the jail has the terminal, so the caller's job gets them too.

    Init cannot listen itself: PID 1 never finishes exiting while it is in another process's group.
    """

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
