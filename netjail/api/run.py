"""`Popen`, `run` and `run_async`: one command in a jail of its own."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from netjail.api.events import EventBook
from netjail.api.launcher import Launcher
from netjail.api.subprocesses import (
    Command,
    CompletedProcess,
    Word,
    environment_of,
    run_to_end,
    words_of,
)
from netjail.audit.events import Event
from netjail.audit.labels import checked_labels
from netjail.config.model import PolicySource, loaded, plan_of, with_flags
from netjail.host.options import Options
from netjail.linux.paths import anchored


class Popen(Launcher):
    """Like `subprocess.Popen`. It returns once the command runs, or raises why it cannot.

    `on_event` is called in a thread of its own. If it raises, the jail is ended and `wait` raises.
    `on_ask` turns ask mode on, and is called in the same way with each question.
    With `keep_events=False`, `events` stays empty.
    """

    def __init__(
        self,
        args: Command,
        *,
        policy: PolicySource | None = None,
        ceiling: PolicySource | None = None,
        on_event: Callable[[Event], object] | None = None,
        on_ask: Callable[[Event], object] | None = None,
        log: str | os.PathLike[str] | None = None,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
        quiet: bool = True,
        keep_events: bool = True,
        shell: bool = False,
        executable: Word | None = None,
        cwd: Word | None = None,
        env: Mapping[Any, Any] | None = None,
        pass_fds: Sequence[int] = (),
        **options: Any,
    ) -> None:
        job = Options(
            words_of(args, shell, executable),
            logs=() if log is None else (os.path.abspath(log),),
            name=name,
            labels=checked_labels((labels or {}).items()),
            quiet=quiet,
            program=None if executable is None else os.fsdecode(executable),
            environment=None if env is None else environment_of(env),
            folder=None if cwd is None else anchored(os.fsdecode(cwd)),
            lends_terminal=False,
        )
        book = EventBook(keep_events)
        self.events = book.events
        chosen = with_flags(loaded(policy, ceiling), mode="ask" if on_ask else None)
        plan = plan_of(chosen, ceiling)
        super().__init__(plan, job, book, on_event, on_ask, pass_fds, cwd=cwd, **options)
        self.args = args

    @property
    def blocked(self) -> list[Event]:
        """The refusals so far, each once, with its repeats added to its `count`."""
        return self._book.blocked


def run(args: Command, **options: Any) -> CompletedProcess:
    """Like `subprocess.run`, with `Popen`'s options too. A timeout ends the whole jail."""
    return run_to_end(partial(Popen, args), **options)


async def run_async(
    args: Command,
    *,
    on_event: Callable[[Event], object] | None = None,
    on_ask: Callable[[Event], object] | None = None,
    **options: Any,
) -> CompletedProcess:
    """`run` for asyncio. The callbacks are called in the loop. Cancelling ends the whole jail."""
    from netjail.api.in_a_loop import called_in_this_loop, run_in_a_thread  # it imports asyncio

    if on_ask:
        options["on_ask"] = called_in_this_loop(on_ask)
    if on_event:
        options["on_event"] = called_in_this_loop(on_event)
    return await run_in_a_thread(partial(Popen, args), **options)
