"""`Jail.Popen`: subprocess's pipes and `communicate`, round a command that init starts."""

import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from netjail.api.events import EventBook
from netjail.api.subprocesses import Command, Word, environment_of, words_of
from netjail.audit.events import Event
from netjail.client.command import JailEnded, RemoteCommand
from netjail.jail.command_messages import ExecSpec, Executed, Exited
from netjail.linux import caller
from netjail.linux.channel import MAX_DESCRIPTORS
from netjail.linux.steps import Step, StepFailed

_UNSUPPORTED = ("preexec_fn", "user", "group", "extra_groups")
_MAX_PASSED = MAX_DESCRIPTORS - 4  # the streams and the connection go along


class Home(NamedTuple):
    """What a command needs of its jail."""

    jail_id: str
    book: EventBook  # for the events while it runs
    catch_up: Callable[[], None]
    on_end: Callable[[JailEnded], None]  # raises, unless the jail was closed on purpose


class LaterProcess(subprocess.Popen[Any]):
    def __init__(self, args: Command, home: Home, /, **options: Any) -> None:
        self._command: RemoteCommand | None = None
        if unsupported := [name for name in _UNSUPPORTED if options.get(name) is not None]:
            raise ValueError(f"{unsupported[0]} cannot be used in a Jail, whose init does the fork")
        self.events = home.book.events
        self._home = home
        self._umask = options.get("umask", -1)
        self._waiting = threading.Lock()
        self._closing = threading.Lock()
        self._lacks_last_events = False
        super().__init__(args, **options)

    @property
    def blocked(self) -> list[Event]:
        return self._home.book.blocked

    def poll(self) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            self._wait(0)
        return self.returncode

    def send_signal(self, sig: int) -> None:
        if sig not in signal.valid_signals():
            raise ValueError(f"there is no signal {sig}")
        with self._closing:
            if self._command:
                self._command.send_signal(sig)

    def __del__(self) -> None:
        """As with subprocess, a command that is forgotten goes on running."""
        if self._command:
            self._command.detach()

    # subprocess has no public way to start or await a child by other means than fork and waitpid.

    def _execute_child(
        self,
        args: Command,
        executable: Word | None,
        _preexec_fn: None,
        _close_fds: bool,
        pass_fds: Sequence[int],
        cwd: Word | None,
        env: dict[Any, Any] | None,
        _startupinfo: None,
        _creationflags: int,
        shell: bool,
        *pipes_and_more: Any,
    ) -> None:
        pipes = pipes_and_more[:6]
        handed = _handed((pipes[0], pipes[3], pipes[5]), pass_fds)
        words = words_of(args, shell, executable)
        spec = ExecSpec(
            program=os.fsdecode(executable or words[0]),
            arguments=words,
            environment=dict(os.environ) if env is None else environment_of(env),
            folder=os.path.join(os.getcwd(), os.fsdecode(cwd)) if cwd else os.getcwd(),
            umask=caller.umask() if self._umask < 0 else self._umask,
            limits=caller.limits(),
            descriptors=list(handed),
            ignored_signals=[],
            terminal=None,
        )
        self._start(spec, list(handed.values()))
        self._close_pipe_fds(*pipes)  # type: ignore[attr-defined]

    def _wait(self, timeout: float | None) -> int:
        deadline = None if timeout is None else time.monotonic() + timeout
        if not self._waiting.acquire(timeout=-1 if timeout is None else max(0, timeout)):
            raise subprocess.TimeoutExpired(self.args, timeout or 0)
        try:
            while command := self._command:
                if not _is_readable(command, deadline):
                    raise subprocess.TimeoutExpired(self.args, timeout or 0)
                self._take_message(command)
        finally:
            self._waiting.release()
        if self._lacks_last_events:  # with no lock held, since `on_event` may call `wait` too
            self._home.catch_up()
            self._lacks_last_events = False
        return int(self.returncode)

    def _start(self, spec: ExecSpec, descriptors: list[int]) -> None:
        try:
            command = RemoteCommand(os.geteuid(), self._home.jail_id, spec, descriptors)
            try:
                _await_exec(command, spec)
            except BaseException:
                command.socket.close()
                raise
        except JailEnded as end:
            self._home.on_end(end)
            raise
        self._command, self.pid = command, command.pid

    def _take_message(self, command: RemoteCommand) -> None:
        try:
            message = command.receive()
        except JailEnded as end:
            self._finish(command, -signal.SIGKILL)
            self._home.on_end(end)
            return
        if isinstance(message, Exited):
            self._lacks_last_events = True
            self._finish(command, message.status)

    def _finish(self, command: RemoteCommand, status: int) -> None:
        with self._closing:
            self.returncode, self._command = int(status), None
            command.socket.close()


def _handed(streams: Sequence[int], pass_fds: Sequence[int]) -> dict[int, int]:
    """Ours, by the number that each gets. A stream of -1 is inherited, unless it is closed."""
    if len(pass_fds) > _MAX_PASSED:
        raise ValueError(f"pass_fds can hold at most {_MAX_PASSED} descriptors")
    handed = {descriptor: descriptor for descriptor in pass_fds}
    for number, stream in enumerate(streams):
        with suppress(OSError):
            if stream >= 0 or os.get_inheritable(number):
                handed[number] = stream if stream >= 0 else number
    return handed


def _await_exec(command: RemoteCommand, spec: ExecSpec) -> None:
    try:
        while not isinstance(message := command.receive(), Executed):
            pass
    except StepFailed as failure:
        if failure.step == Step.WORKING_FOLDER and failure.code:
            raise OSError(failure.code, os.strerror(failure.code), spec.folder) from None
        raise
    if message.errno:
        raise OSError(message.errno, os.strerror(message.errno), spec.program)


def _is_readable(command: RemoteCommand, deadline: float | None) -> bool:
    poller = select.poll()
    poller.register(command.socket, select.POLLIN)
    return bool(
        poller.poll(None if deadline is None else max(0, deadline - time.monotonic()) * 1e3)
    )
