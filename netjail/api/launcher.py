"""The process that becomes a jail's supervisor, and the thread that reads its events."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from netjail.api.events import Asker, EventBook, OnAsk
from netjail.audit.events import Event, from_line
from netjail.client.jails import RunningJail
from netjail.client.protocol import Answer, CatchUp, Logged, Refusal, Request
from netjail.errors import PolicyError, SetupError
from netjail.host.options import LAUNCH_FOR_API, Options
from netjail.linux.caller import code_search_paths
from netjail.linux.calls import memory_file
from netjail.linux.channel import Channel

if TYPE_CHECKING:
    from netjail.config.choice import PolicyChoice
    from netjail.policy.plan import Plan


class Launcher(subprocess.Popen[Any]):
    """It returns once the jail is ready and its command runs, or raises why not."""

    def __init__(
        self,
        policy: "Plan | PolicyChoice",
        job: Options,
        book: EventBook,
        on_event: Callable[[Event], object] | None,
        on_ask: OnAsk | None,
        pass_fds: Sequence[int] = (),
        **options: Any,
    ) -> None:
        self._jail_id = ""
        self._book = book
        self._on_event = on_event
        self._failure: BaseException | None = None
        self._is_settled = threading.Event()
        self._has_run = False
        self._held: list[Event] = []
        self._marks = threading.Condition()
        self._marks_asked = 0
        self._marks_read = 0.0
        self._reader = threading.Thread(target=self._read_events, daemon=True)
        if anchored := _anchored_search_paths():  # the command gets them as they were
            options["env"] = os.environ | anchored
            if job.environment is None:
                job = job._replace(environment=dict(os.environ))
        self._job = job
        with open(memory_file(), "w+b") as request:
            pickle.dump((policy, job), request)
            request.seek(0)
            self._channel, theirs = Channel.pair()
            self._channel.socket.setblocking(True)  # whatever the program's default is
            with closing(theirs):
                ours = request.fileno(), theirs.socket.fileno()
                launcher = [*_netjail(), LAUNCH_FOR_API, *map(str, ours)]
                super().__init__(launcher, pass_fds=(*pass_fds, *ours), **options)
        self._asker = Asker(on_ask, self._ask, self._fail) if on_ask else None
        self._reader.start()
        self._await_exec()

    def poll(self) -> int | None:
        return None if super().poll() is None else self.wait()

    def wait(self, timeout: float | None = None) -> int:
        status = super().wait(timeout)
        if threading.current_thread() is not self._reader:
            self._reader.join()
            failure, self._failure = self._failure, None
            if failure:
                raise failure
        return status

    def send_signal(self, sig: int) -> None:
        if super().poll() is not None:
            return
        if sig == signal.SIGKILL:  # asked for, so that the jail is empty by the time `wait` returns
            with suppress(OSError):
                self._channel.socket.shutdown(socket.SHUT_WR)
            sig = signal.SIGCONT
        with suppress(ProcessLookupError):
            os.kill(self.pid, sig)

    def _await_exec(self) -> None:
        try:
            self._is_settled.wait()
        finally:
            if not self._has_run:
                self.kill()
                with self:  # closes the pipes, waits, and raises the failure
                    pass
        if not self._has_run:
            raise SetupError(
                f"the launcher ended early, with {self.returncode}; try: netjail doctor"
            )

    def _ask(self, request: Request) -> None:
        """On a connection of its own, since the reader may be in `on_event`."""
        try:
            running = RunningJail(os.geteuid(), self._jail_id)
        except OSError:
            raise SetupError(f"jail {self._jail_id} has ended; start a new one") from None
        with closing(running):
            running.ask(request)

    def _catch_up(self) -> None:
        """Return once every event so far has been taken."""
        with self._marks:
            self._marks_asked += 1
            ours = self._marks_asked
            with suppress(OSError):  # the jail has ended, and the reader will too
                self._channel.send(CatchUp())
            self._marks.wait_for(lambda: self._marks_read >= ours)

    def _note_marks(self, count: float) -> None:
        with self._marks:
            self._marks_read += count
            self._marks.notify_all()

    def _read_events(self) -> None:
        with closing(self._channel), suppress(OSError, EOFError):
            while True:
                reply = self._channel.receive(Logged, Answer, Refusal).message
                try:
                    self._take(reply)
                except BaseException as failure:
                    self._on_event = None
                    self._fail(failure)
        if self._asker:
            self._asker.close()
        self._is_settled.set()
        self._note_marks(float("inf"))

    def _fail(self, failure: BaseException) -> None:
        self._failure = self._failure or failure
        self.kill()

    def _take(self, reply: object) -> None:
        match reply:
            case Refusal(text, is_about_policy):
                raise (PolicyError if is_about_policy else SetupError)(text)
            case Answer({"errno": code}) if code:
                raise OSError(code, os.strerror(code), self._job.program or self._job.command[0])
            case Answer({"id": jail_id}):
                self._jail_id, self._has_run = jail_id, True
                self._is_settled.set()
                self._pass_on()
            case Logged(line) if event := from_line(line.encode()):
                self._take_event(event)

    def _take_event(self, event: Event) -> None:
        if event.event == "mark":
            self._note_marks(1)
            return
        self._jail_id = event.jail  # a question may come before the answer
        self._book.add(event)
        if self._asker:
            self._asker.take(event)
        self._held.append(event)
        if self._has_run or self._job.command:  # a Jail cannot be used until it is ready
            self._pass_on()

    def _pass_on(self) -> None:
        held, self._held = self._held, []
        for event in held:
            if self._on_event:
                self._on_event(event)


def _anchored_search_paths() -> dict[str, str]:
    """The launcher starts in the command's folder, unconfined, and must load no code from it."""
    anchored = {}
    for name, entries in code_search_paths().items():
        if not all(map(os.path.isabs, entries)):
            anchored[name] = ":".join(map(os.path.abspath, entries))
    return anchored


def _netjail() -> list[str]:
    """The installed command if there is one, since an AppArmor profile is tied to its path."""
    script = Path(sysconfig.get_path("scripts"), "netjail")
    if os.access(script, os.X_OK):
        return [str(script)]
    start = (
        f"import sys; sys.path.append({str(Path(__file__).parents[1])!r}); import netjail.__main__"
    )
    return [sys.executable, "-P", "-c", start]
