"""`Popen`: a command in a jail, under a launcher process that sends back its events."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from netjail.audit.events import Event, as_lost, from_line, is_refusal, is_routine_lookup
from netjail.config.model import Policy, effective, plan_of
from netjail.errors import PolicyError, SetupError
from netjail.host.options import LAUNCH_FOR_API, Options
from netjail.linux.calls import memory_file

MAX_REFUSALS_KEPT = 1000  # different ones, if events are not kept

Word = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Command = Word | Sequence[Word]


class Popen(subprocess.Popen[Any]):
    """Like `subprocess.Popen`. It returns once the command runs, or raises why it cannot.

    `on_event` is called in a thread of its own. If it raises, the jail is ended and `wait` raises.
    With `keep_events=False`, `events` stays empty.
    """

    def __init__(
        self,
        args: Command,
        *,
        policy: Policy | str | os.PathLike[str] | None = None,
        on_event: Callable[[Event], object] | None = None,
        log: str | os.PathLike[str] | None = None,
        name: str | None = None,
        quiet: bool = True,
        keep_events: bool = True,
        shell: bool = False,
        executable: Word | None = None,
        env: Mapping[Any, Any] | None = None,
        pass_fds: Sequence[int] = (),
        **options: Any,
    ) -> None:
        self.events: list[Event] = []
        self._keeps_events = keep_events
        self._refusals: dict[Event, Event] = {}
        self._on_event = on_event
        self._failure: BaseException | None = None
        self._is_settled = threading.Event()
        self._has_run = False
        self._reader = threading.Thread(target=self._read_events, daemon=True)
        anchored = _anchored_search_paths()
        if anchored:  # for the launcher only: the command gets them as they were
            options["env"] = os.environ | anchored
            env = os.environ if env is None else env
        self._job = Options(
            _words(args, shell, executable),
            log=None if log is None else os.path.abspath(log),
            name=name,
            quiet=quiet,
            program=None if executable is None else os.fsdecode(executable),
            environment=None if env is None else _environment(env),
            lends_terminal=False,
        )
        with open(memory_file(), "w+b") as request:
            pickle.dump((plan_of(_policy(policy)), self._job), request)
            request.seek(0)
            self._link, their_end = socket.socketpair()
            with their_end:
                ours = request.fileno(), their_end.fileno()
                launcher = [*_netjail(), LAUNCH_FOR_API, *map(str, ours)]
                super().__init__(launcher, pass_fds=(*pass_fds, *ours), **options)
        self.args = args
        self._reader.start()
        self._await_exec()

    @property
    def blocked(self) -> list[Event]:
        """The refusals so far, each once, with its repeats added to its `count`."""
        return list(self._refusals.values())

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
                self._link.shutdown(socket.SHUT_WR)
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

    def _read_events(self) -> None:
        with self._link, self._link.makefile("rb") as lines, suppress(OSError):
            for event in filter(None, map(from_line, lines)):
                try:
                    self._take(event)
                except BaseException as failure:
                    self._failure = self._failure or failure
                    self._on_event = None
                    self.kill()
        self._is_settled.set()

    def _take(self, event: Event) -> None:
        if event.event == "error":
            kind = PolicyError if event.details["kind"] == "PolicyError" else SetupError
            raise kind(event.details["text"])
        if event.event == "exec":
            if code := event.details["errno"]:
                raise OSError(code, os.strerror(code), self._job.program or self._job.command[0])
            self._has_run = True
            self._is_settled.set()
            return
        if self._keeps_events:
            self.events.append(event)
        if is_refusal(event) and not is_routine_lookup(event):
            self._count_refusal(event)
        if self._on_event:
            self._on_event(event)

    def _count_refusal(self, event: Event) -> None:
        is_full = not self._keeps_events and len(self._refusals) >= MAX_REFUSALS_KEPT
        if is_full and _kind_of(event) not in self._refusals:
            event = as_lost(event)
        first = self._refusals.get(_kind_of(event), replace(event, count=0))
        self._refusals[_kind_of(event)] = replace(first, count=first.count + event.count)


def _kind_of(refusal: Event) -> Event:
    return replace(refusal, time="", count=0)


def _policy(policy: Policy | str | os.PathLike[str] | None) -> Policy:
    if isinstance(policy, Policy):
        return effective(policy)
    return Policy() if policy is None else Policy.load(policy)


def _words(args: Command, shell: bool, executable: Word | None) -> list[str]:
    given = [args] if isinstance(args, str | bytes | os.PathLike) else list(args)
    words = list(map(os.fsdecode, [executable or "/bin/sh", "-c", *given] if shell else given))
    if not words or any("\0" in word for word in words):
        raise ValueError("args must name a program and hold no NUL")
    return words


def _environment(env: Mapping[Any, Any]) -> dict[str, str]:
    environment = {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}
    if any(not name or "=" in name or "\0" in name + text for name, text in environment.items()):
        raise ValueError("env holds an illegal name or a NUL")
    return environment


def _anchored_search_paths() -> dict[str, str]:
    """The launcher starts in the command's folder, unconfined, and must load no code from it."""
    anchored = {}
    for name in ("PYTHONPATH", "LD_LIBRARY_PATH"):
        entries = os.environ[name].split(":") if os.environ.get(name) else []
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
