"""netjail's own lines on standard error."""

import os
import select
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread

from netjail.linux.threads import leave_signals_to_main_thread
from netjail.text import printable

_FLUSH_SECONDS = 5.0
_MAX_WAITING = 1000


def say(message: str) -> None:
    lines = "".join(f"netjail: {printable(line)}\n" for line in message.split("\n"))
    data = lines.encode()
    with suppress(OSError):  # closed by its reader: there is nobody left to tell
        while data:
            select.select([], [2], [])  # the command may have made it non-blocking
            data = data[os.write(2, data) :]


class Console:
    """Says things from a thread, so that a full pipe or a paused terminal stalls no connection."""

    def __init__(self) -> None:
        self._messages: SimpleQueue[str | None] = SimpleQueue()
        self._thread: Thread | None = None

    def say(self, message: str) -> None:
        if self._thread is None:
            with suppress(RuntimeError):  # the jail may have used up the user's processes for now
                thread = Thread(target=self._speak, daemon=True)
                thread.start()
                self._thread = thread
        if self._messages.qsize() < _MAX_WAITING:  # or nobody is reading them
            self._messages.put(message)

    def close(self) -> None:
        if self._thread is not None:
            self._messages.put(None)
            self._thread.join(_FLUSH_SECONDS)
            return
        while not self._messages.empty():
            say(str(self._messages.get()))

    def _speak(self) -> None:
        leave_signals_to_main_thread()  # also lets it write while the jail has the terminal
        while (message := self._messages.get()) is not None:
            say(message)
