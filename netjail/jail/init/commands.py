"""The rest of init's life: it starts later commands, reaps, and reports.

It never waits for one of its children, which another could have stopped, nor for a caller, nor
for the rest of a request.
"""

import gc
import os
import resource
import selectors
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from netjail.jail.command import later
from netjail.jail.command.interpreter import Interpreter
from netjail.jail.command.signals import deliver, kill_session
from netjail.jail.command_messages import Detach, ExecSpec, Executed, Exited, Signal
from netjail.jail.init.first_command import FirstCommand
from netjail.linux.channel import Channel, fork
from netjail.linux.steps import Step, StepFailed, step

_MAX_ORDER_BYTES = 64


class Commands:
    def __init__(
        self, requests: Channel, first: FirstCommand | None, interpreter: Interpreter
    ) -> None:
        self._requests = requests
        self._first = first
        self._interpreter = interpreter
        self._takes_requests = True
        self._has_children = True
        self._callers: dict[int, Channel] = {}  # these two are by process id
        self._exec_results: dict[int, int] = {}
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

        for number in signal.valid_signals():  # a later command must not inherit these
            if signal.getsignal(number) is signal.SIG_IGN:
                signal.signal(number, signal.SIG_DFL)
        woken, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        self._on_readable(woken, on_wake)

    def _take_request(self) -> None:
        try:
            command, (*descriptors, connection), _ = self._requests.receive(ExecSpec)
        except BlockingIOError:
            return
        except EOFError:
            self._stop_taking_requests()
            self._reap()
            return
        except StepFailed:
            return  # no descriptor is left, so the caller finds its connection closed
        caller = Channel(socket.socket(fileno=connection), _MAX_ORDER_BYTES)
        try:
            self._start(caller, command, descriptors)
        except StepFailed as failure:
            caller.report(failure)
            caller.close()
        for descriptor in descriptors:
            os.close(descriptor)

    def _start(self, caller: Channel, command: ExecSpec, descriptors: list[int]) -> None:
        with step(Step.PROCESS):
            caller.socket.setblocking(False)
            exec_result, exec_errors = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
            try:
                given = caller, command, descriptors, self._interpreter, exec_errors
                pid = fork(caller, partial(later.main, *given))
            except OSError:
                os.close(exec_result)
                raise
            finally:
                os.close(exec_errors)
        self._has_children = True
        self._callers[pid], self._exec_results[pid] = caller, exec_result
        self._on_readable(exec_result, partial(self._report_exec, pid))
        self._on_readable(caller.socket.fileno(), partial(self._obey_caller, pid))

    def _report_exec(self, pid: int) -> None:
        exec_result, code = self._exec_results.pop(pid), 0
        with suppress(BlockingIOError):  # it was killed on the way
            code = int.from_bytes(os.read(exec_result, 1))
        self._selector.unregister(exec_result)
        os.close(exec_result)
        self._tell_caller(pid, Executed(code))

    def _tell_caller(self, pid: int, message: Executed | Exited) -> None:
        if pid in self._callers:
            with suppress(BlockingIOError):  # it reads nothing, and will find its connection closed
                self._callers[pid].send(message)

    def _obey_caller(self, pid: int) -> None:
        order: object = None
        try:
            order, descriptors, _ = self._callers[pid].receive(Signal, Detach)
            for descriptor in descriptors:
                os.close(descriptor)
        except BlockingIOError:
            return
        except (EOFError, StepFailed, ValueError, TypeError, RecursionError):
            pass  # what is not an order counts as hanging up
        match order:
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
        first_status = None
        for pid, status in self._changed_children():
            is_first = self._first is not None and pid == self._first.pid
            if not os.WIFSTOPPED(status):
                exit_status = os.waitstatus_to_exitcode(status)
                self._report_exit(pid, exit_status)
                if is_first:
                    first_status = exit_status
            elif self._first and is_first:
                self._first.report_stop(os.WSTOPSIG(status))
        if self._first and first_status is not None:
            self._stop_taking_requests()
            first, self._first = self._first, None
            first.report_exit(first_status)
            self._reap()

    def _changed_children(self) -> list[tuple[int, int]]:
        changed = []
        try:
            while (child := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                changed.append(child)
        except ChildProcessError:
            self._has_children = False
        return changed

    def _report_exit(self, pid: int, status: int) -> None:
        if pid in self._exec_results:
            self._report_exec(pid)
        self._tell_caller(pid, Exited(status))
        if pid in self._callers:
            self._hang_up(pid)

    def _stop_taking_requests(self) -> None:
        if self._takes_requests:
            self._takes_requests = False
            self._selector.unregister(self._requests.socket.fileno())
            self._requests.close()
