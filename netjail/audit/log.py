"""Appends events to the log, each line in one write, without ever holding up the relay."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from netjail.audit.events import Event, as_lost, is_refusal, is_violation, to_line
from netjail.errors import SetupError
from netjail.text import printable

# What a log holds for a reader that is behind, before:
WAIT_BYTES = 4 * 1024 * 1024  # new connections, requests and lookups wait
COUNT_BYTES = 8 * 1024 * 1024  # refusals are only counted
FAIL_BYTES = 16 * 1024 * 1024  # the run ends
PATIENCE_SECONDS = 5.0
_RETRY_SECONDS = 0.02
_WARNING_SECONDS = 1.0

Write = Callable[[bytes], int]  # like os.write to a descriptor that does not block


class Log:
    """A failure is final: `on_failure` is called once, and the run must not go on."""

    def __init__(
        self,
        output: Write,
        name: str,
        warn: Callable[[str], None],
        on_failure: Callable[[SetupError], None],
    ) -> None:
        self.has_failed = False
        self.patience = PATIENCE_SECONDS  # with a reader that takes nothing while others wait
        self._output = output
        self._name = printable(name)
        self._warn = warn
        self._on_failure = on_failure
        self._backlog: deque[bytes] = deque()
        self._backlog_bytes = 0
        self._written_bytes = 0
        self._lost: dict[bool, Event] = {}  # by whether they fail a CI step
        self._catching_up: asyncio.Task[None] | None = None
        self._is_closing = False
        self._has_warned = False
        self._has_room = asyncio.Event()
        self._has_room.set()

    def write(self, event: Event) -> None:
        if self.has_failed:
            return
        if self._backlog_bytes > COUNT_BYTES and is_refusal(event):
            earlier = self._lost.get(is_violation(event))
            count = event.count + (earlier.count if earlier else 0)
            self._lost[is_violation(event)] = as_lost(replace(event, count=count))
            return
        while self._lost:
            self._hold(self._lost.popitem()[1])
        self._hold(event)
        if self._backlog_bytes > FAIL_BYTES:
            self._fail("its reader is too far behind; read it, or use a file")
        elif self._catching_up is None and not self._write_backlog():
            self._catching_up = asyncio.create_task(self._catch_up())

    @property
    def has_room(self) -> bool:
        return self._has_room.is_set()

    async def until_room(self) -> None:
        while not self.has_room:  # those who woke first may have filled it again
            await self._has_room.wait()

    async def flush(self) -> None:
        """Waits for as long as the reader goes on reading."""
        self._is_closing = True
        if self._catching_up is not None:
            await self._catching_up

    def _hold(self, event: Event) -> None:
        self._backlog.append(line := to_line(event))
        self._backlog_bytes += len(line)
        if self._backlog_bytes > WAIT_BYTES:
            self._has_room.clear()

    async def _catch_up(self) -> None:
        # Counted in retries, since the reader may have been stopped together with us.
        behind = stalled = 0.0
        written = self._written_bytes
        while not self._write_backlog():
            is_awaited = self._is_closing or not self._has_room.is_set()
            is_stalled = is_awaited and written == self._written_bytes
            stalled = stalled + _RETRY_SECONDS if is_stalled else 0.0
            behind, written = behind + _RETRY_SECONDS, self._written_bytes
            if stalled > self.patience:
                self._fail("its reader stopped reading; read it to the end, or use a file")
            elif behind > _WARNING_SECONDS and not self._has_warned:
                self._has_warned = True
                self._warn(f"the log {self._name} is not being read; holding its lines for now")
            await asyncio.sleep(_RETRY_SECONDS)
        self._catching_up = None

    def _write_backlog(self) -> bool:
        """Returns False if the reader must catch up first."""
        try:
            while self._backlog:
                written = self._output(self._backlog[0])
                self._backlog_bytes -= written
                self._written_bytes += written
                if rest := self._backlog.popleft()[written:]:
                    self._backlog.appendleft(rest)
        except BlockingIOError:
            pass
        except OSError as error:
            self._fail(f"{error.strerror}; make room for it, or log somewhere else")
        if self._backlog_bytes <= WAIT_BYTES:
            self._has_room.set()
        return not self._backlog

    def _fail(self, cause_and_fix: str) -> None:
        self.has_failed = True
        self._backlog.clear()
        self._backlog_bytes = 0
        self._has_room.set()  # those who wait are refused
        self._on_failure(SetupError(f"cannot write the log {self._name}: {cause_and_fix}"))
