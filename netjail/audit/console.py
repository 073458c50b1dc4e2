"""The supervisor's messages."""

from collections import deque
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread

from netjail.audit.saying import say
from netjail.linux.threads import leave_signals_to_main_thread

_FLUSH_SECONDS = 5.0
_MAX_WAITING = 1000


class Console:
    """Says things from a thread, so that a full pipe or a paused terminal stalls no connection."""

    def __init__(self) -> None:
        self.count = 0
        self.history: deque[str] = deque(maxlen=_MAX_WAITING)  # for the callers of exec and stop
        self._messages: SimpleQueue[str | None] = SimpleQueue()
        self._thread: Thread | None = None

    def say(self, message: str) -> None:
        self.count += 1
        self.history.append(message)
        if self._thread is None:
            with suppress(RuntimeError):  # the jail may have used up the user's processes for now
                thread = Thread(target=self._speak, daemon=True)
                thread.start()
                self._thread = thread
        if self._messages.qsize() < _MAX_WAITING:  # or nobody is reading them
            self._messages.put(message)

    def said_since(self, count: int) -> list[str]:
        """Each message once."""
        first = max(0, len(self.history) - (self.count - count))
        return list(dict.fromkeys(list(self.history)[first:]))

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
