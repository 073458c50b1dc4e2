"""Appends events to the log, each line in one write, without ever holding up the relay."""

import asyncio
import errno
import os
import stat
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from netjail.audit.events import Event, to_line
from netjail.errors import SetupError
from netjail.text import printable

MAX_BACKLOG_LINES = 20_000
FINAL_FLUSH_SECONDS = 5.0
_RETRY_SECONDS = 0.02
_PATIENCE_SECONDS = 1.0


class Log:
    """A failure is final: `on_failure` is called once, and the run must not go on."""

    def __init__(
        self,
        descriptor: int,
        name: str,
        warn: Callable[[str], None],
        on_failure: Callable[[SetupError], None],
    ) -> None:
        self._descriptor = descriptor
        self._name = printable(name)
        self._warn = warn
        self._on_failure = on_failure
        self._backlog: deque[bytes] = deque()
        self._catching_up: asyncio.Task[None] | None = None
        self._has_failed = False
        self._has_warned = False

    def write(self, event: Event) -> None:
        if self._has_failed:
            return
        self._backlog.append(to_line(event))
        if len(self._backlog) > MAX_BACKLOG_LINES:
            self._fail(f"its reader is {MAX_BACKLOG_LINES:,} lines behind; read it, or use a file")
        elif self._catching_up is None and not self._write_backlog():
            self._catching_up = asyncio.create_task(self._catch_up())

    async def flush(self) -> None:
        if self._catching_up is not None:
            _, unfinished = await asyncio.wait([self._catching_up], timeout=FINAL_FLUSH_SECONDS)
            if unfinished:
                self._fail("its reader stopped reading; read it to the end, or use a file")

    async def _catch_up(self) -> None:
        clock = asyncio.get_running_loop().time
        began = clock()
        while not self._write_backlog():
            if clock() - began > _PATIENCE_SECONDS and not self._has_warned:
                self._has_warned = True
                self._warn(f"the log {self._name} is not being read; holding its lines for now")
            await asyncio.sleep(_RETRY_SECONDS)
        self._catching_up = None

    def _write_backlog(self) -> bool:
        """Returns False if the reader must catch up first."""
        try:
            while self._backlog:
                written = os.write(self._descriptor, self._backlog[0])
                if rest := self._backlog.popleft()[written:]:
                    self._backlog.appendleft(rest)
        except BlockingIOError:
            return False
        except OSError as error:
            self._fail(f"{error.strerror}; make room for it, or log somewhere else")
        return True

    def _fail(self, cause_and_fix: str) -> None:
        self._has_failed = True
        self._backlog.clear()
        self._on_failure(SetupError(f"cannot write the log {self._name}: {cause_and_fix}"))


def open_log(path: str) -> int:
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK | os.O_NOCTTY
    try:
        descriptor = os.open(path, flags, 0o600)
    except OSError as error:
        fix = "start its reader first" if error.errno == errno.ENXIO else "check the path"
        raise SetupError(
            f"cannot write the log {printable(path)}: {error.strerror}; {fix}"
        ) from None
    if stat.S_ISREG(os.fstat(descriptor).st_mode) and _ends_torn(path):
        with suppress(OSError):  # the first event will meet the same error
            os.write(descriptor, b"\n")
    return descriptor


def _ends_torn(path: str) -> bool:
    """A full disk can leave half a line, which must not swallow the next run's first."""
    with suppress(OSError), open(path, "rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() != b"\n"
    return False
