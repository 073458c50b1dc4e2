"""`Jail`: one jail for many commands. pydantic and asyncio are imported only if they are used."""

import os
import subprocess
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self
from weakref import WeakSet

from netjail.api.events import EventBook
from netjail.api.later_process import Home, LaterProcess
from netjail.api.launcher import Launcher
from netjail.api.subprocesses import Command, CompletedProcess, run_to_end
from netjail.audit.events import Event
from netjail.audit.labels import checked_labels
from netjail.client.command import JailEnded
from netjail.client.protocol import ChangeRules
from netjail.config.choice import BUILTIN, PolicyChoice
from netjail.errors import SetupError
from netjail.host.options import Options

if TYPE_CHECKING:
    from netjail.config.model import PolicySource
    from netjail.policy.plan import Plan

_EXIT_SECONDS = 60.0  # for a jail whose commands are gone; it may still be delivering
_PATH_OR_NONE = (str, os.PathLike, type(None))
_in_on_event: ContextVar["Jail | None"] = ContextVar("in_on_event", default=None)


class Jail:
    """It starts at `with` or at its first use, and lasts until it is closed."""

    def __init__(
        self,
        *,
        policy: "PolicySource | None" = None,
        ceiling: "PolicySource | None" = None,
        on_event: Callable[[Event], object] | None = None,
        on_ask: Callable[[Event], object] | None = None,
        log: str | os.PathLike[str] | None = None,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
        quiet: bool = True,
        keep_events: bool = True,
    ) -> None:
        self._policy = _for_the_launcher(policy, ceiling, mode="ask" if on_ask else None)
        self._job = Options(
            [],
            logs=() if log is None else (os.path.abspath(log),),
            name=name,
            labels=checked_labels((labels or {}).items()),
            quiet=quiet,
        )
        self._on_event = on_event
        self._on_ask = on_ask
        self._loops_thread: threading.Thread | None = None  # if `on_event` runs there
        self._book = EventBook(keep_events)
        self._commands_books: WeakSet[EventBook] = WeakSet()
        self._books_lock = threading.Lock()
        self._start_lock = threading.RLock()
        self._launcher: Launcher | None = None
        self._is_closed = False

    @property
    def events(self) -> list[Event]:
        return self._book.events

    @property
    def blocked(self) -> list[Event]:
        """The refusals so far, each once, with its repeats added to its `count`."""
        return self._book.blocked

    def Popen(self, args: Command, **options: Any) -> LaterProcess:
        """Like `subprocess.Popen`. `kill` ends this command, and not the jail."""
        launcher, book = self._started(), EventBook(self._book.keeps_events)
        with self._books_lock:
            self._commands_books.add(book)
        home = Home(launcher._jail_id, book, partial(self._catch_up, book), self._on_end)
        return LaterProcess(args, home, **options)

    def run(self, args: Command, **options: Any) -> CompletedProcess:
        """Like `subprocess.run`. A timeout ends this command, and not the jail."""
        return run_to_end(partial(self.Popen, args), **options)

    async def run_async(self, args: Command, **options: Any) -> CompletedProcess:
        """`run` for asyncio. Cancelling ends this command."""
        from netjail.api.in_a_loop import run_in_a_thread

        return await run_in_a_thread(partial(self.Popen, args), **options)

    def allow(self, *rules: str | Mapping[str, Any]) -> None:
        """As `netjail allow`. Every rule takes effect before this returns, or none does."""
        self._change("allow", rules)

    def deny(self, *rules: str | Mapping[str, Any]) -> None:
        self._change("deny", rules)

    def close(self) -> None:
        """End all that still runs. Raises SetupError if the jail failed meanwhile."""
        with self._start_lock:
            self._is_closed = True
        if self._launcher:
            self._launcher.terminate()
            if not self._holds_events_up() and self._launcher.wait():
                raise SetupError("the jail's supervisor was killed; start a new jail")

    def __enter__(self) -> Self:
        self._started()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        try:
            self.close()
        except SetupError:
            if error is None:  # otherwise that is the first news, and most likely the same
                raise

    async def __aenter__(self) -> Self:
        from netjail.api.in_a_loop import called_in_this_loop, in_a_thread

        if self._on_ask:
            self._on_ask = called_in_this_loop(self._on_ask)
        if self._on_event:
            self._on_event = called_in_this_loop(self._on_event)
            self._loops_thread = threading.current_thread()
        try:
            return await in_a_thread(self.__enter__, on_cancel=lambda: None)
        except BaseException as error:
            await self.__aexit__(None, error, None)
            raise

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        from netjail.api.in_a_loop import in_a_thread

        await in_a_thread(partial(self.__exit__, kind, error, traceback), on_cancel=self._kill)

    def _kill(self) -> None:
        if self._launcher:
            self._launcher.kill()

    def _started(self) -> Launcher:
        with self._start_lock:
            if self._is_closed:
                raise SetupError("the jail is closed; make a new one")
            if self._launcher is None:
                self._launcher = Launcher(
                    self._policy,
                    self._job,
                    self._book,
                    self._take,
                    self._on_ask,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    start_new_session=True,  # Ctrl-C is for the calling program to handle
                )
            return self._launcher

    def _take(self, event: Event) -> None:
        with self._books_lock:
            for book in self._commands_books:
                book.add(event)
        if self._on_event:
            _in_on_event.set(self)  # a loop's task, and its threads, get a copy
            self._on_event(event)

    def _holds_events_up(self) -> bool:
        """Whether events may be waiting for our caller, which then must not wait for them."""
        return _in_on_event.get() is self or threading.current_thread() is self._loops_thread

    def _catch_up(self, book: EventBook) -> None:
        assert self._launcher
        if not self._holds_events_up():
            self._launcher._catch_up()
        with self._books_lock:
            self._commands_books.discard(book)

    def _on_end(self, end: JailEnded) -> None:
        if self._launcher and not self._is_closed:
            if not self._holds_events_up():
                with suppress(subprocess.TimeoutExpired):
                    self._launcher.wait(_EXIT_SECONDS)  # raises the cause, if it knows one
            raise end

    def _change(self, action: Literal["allow", "deny"], texts: tuple[Any, ...]) -> None:
        from netjail.client.rules import as_message
        from netjail.config.model import Policy

        rules = getattr(Policy(lambda _: "rule", **{action: texts}), action)
        self._started()._ask(ChangeRules(action, list(map(as_message, rules)), is_saved=False))


def _for_the_launcher(
    policy: "PolicySource | None", ceiling: "PolicySource | None", mode: str | None
) -> "Plan | PolicyChoice":
    if isinstance(policy, _PATH_OR_NONE) and isinstance(ceiling, _PATH_OR_NONE):
        paths = () if policy is None else (_named(policy),)
        return PolicyChoice(paths, mode=mode, ceiling=None if ceiling is None else _named(ceiling))
    from netjail.config.model import loaded, plan_of, with_flags

    return plan_of(with_flags(loaded(policy, ceiling), mode=mode), ceiling)


def _named(path: str | os.PathLike[str]) -> str:
    """So that it holds in any folder."""
    is_builtin = isinstance(path, str) and path.strip().lower().startswith(BUILTIN)
    return str(path) if is_builtin else os.path.abspath(path)
