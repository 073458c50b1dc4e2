"""The jail's life, from the start of its first command, if it has one, until nothing runs in it."""

import asyncio
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from netjail.errors import SetupError
from netjail.host.control.connection import until
from netjail.host.jail_handle import JailHandle
from netjail.host.job_control import JobControl
from netjail.host.options import Options
from netjail.jail.command_messages import CommandReady, Executed, Exited, Start, Stopped, Typed
from netjail.linux.channel import Channel
from netjail.linux.steps import Step, StepFailed

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_TIMER_ROUNDING_SECONDS = 0.002


class Lifetime:
    def __init__(self, jail: JailHandle, options: Options) -> None:
        self.status = -signal.SIGKILL.value if options.command else 0
        self.command_pid = 0
        self.leftover_processes = 0
        self.has_timed_out = False
        self.deadline: float | None = None  # by time.monotonic; nothing is ended for it sooner
        self._jail = jail
        self._options = options
        self._has_exited = False
        self._failure: SetupError | None = None
        self._followed: Channel | None = None
        self._is_ending = asyncio.Event()
        self._is_grace_over = asyncio.Event()

    @property
    def is_killed(self) -> bool:
        return self._is_grace_over.is_set()

    def stop(self) -> None:
        """End every process, after the grace."""
        self._is_ending.set()

    def kill(self) -> None:
        """End every process, with no grace."""
        self._is_ending.set()
        self._is_grace_over.set()

    async def prepare(self, command: Channel) -> None:
        """Returns when the first command's process exists, confined and awaiting `run_command`."""
        loop = asyncio.get_running_loop()
        await until(loop.add_reader, loop.remove_reader, command.socket)
        with suppress(EOFError):
            message, _, sender = command.receive(CommandReady, Executed)
            if isinstance(message, CommandReady):
                self._command, self.command_pid = command, sender
                return
        raise StepFailed(Step.COMMAND, "init has too few descriptors for it, or it was killed")

    async def run_command(self, job: JobControl, on_exec: Callable[[int], None]) -> None:
        """`on_exec` is given an errno, or 0."""
        self._command.send(Start())
        self._follow(self._command, lambda: self._on_message(job, on_exec))
        try:
            await self._last()
        finally:
            job.finish()

    async def wait_for_stop(self, on_ready: Callable[[], None]) -> None:
        for number in _STOP_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, self.stop)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        on_ready()
        self._follow(self._jail.init, self._on_init_gone)
        await self._last()

    def _follow(self, channel: Channel, on_readable: Callable[[], None]) -> None:
        self._stop_following()
        self._followed = channel
        asyncio.get_running_loop().add_reader(channel.socket.fileno(), on_readable)

    def _stop_following(self) -> None:
        if self._followed:
            asyncio.get_running_loop().remove_reader(self._followed.socket.fileno())

    async def _last(self) -> None:
        jail = self._jail
        if self._options.timeout:
            self.deadline = time.monotonic() + self._options.timeout - _TIMER_ROUNDING_SECONDS
        self.has_timed_out = not await _wait(self._is_ending, self._options.timeout)
        jail.commands.shutdown(socket.SHUT_RDWR)  # init now exits with its last child
        if not self.is_killed:
            running = jail.signal_all(signal.SIGTERM)
            jail.signal_all(signal.SIGCONT)  # or a stopped process would not act on it
            if not self._options.command:
                self._has_exited, self.leftover_processes = True, running
            await _wait(self._is_grace_over, self._options.grace)
        self._stop_following()
        jail.end_processes()
        if self._failure:
            raise self._failure

    def _on_init_gone(self) -> None:
        if not (self.is_killed or self._has_exited):
            self._failure = SetupError(
                "the jail's init process was killed from outside; run it again"
            )
        self.kill()

    def _on_message(self, job: JobControl, on_exec: Callable[[int], None]) -> None:
        if self.is_killed:
            return
        try:
            message = self._command.receive(Typed, Stopped, Executed, Exited).message
        except EOFError:
            self._on_init_gone()
            return
        except StepFailed as failure:
            self._failure = failure
            self.kill()
            return
        match message:
            case Typed(number):
                job.on_typed(number)
            case Stopped(number):
                job.on_stopped(number)
            case Executed(code):
                on_exec(code)
            case Exited(status, leftover_processes):
                self.status, self.leftover_processes = status, leftover_processes
                self._has_exited = True
                self._follow(self._jail.init, self._on_init_gone)
                job.on_exited(on_interrupt=self.kill)
                self._is_ending.set()
                if not leftover_processes:
                    self.kill()


async def _wait(event: asyncio.Event, seconds: float | None) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
    return event.is_set()
