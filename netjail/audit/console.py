"""The supervisor's messages, and its word on each destination that it blocks."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from queue import SimpleQueue
from threading import Thread

from netjail.audit.events import Event, is_violation, is_would_be_violation
from netjail.audit.explain import explain, explain_question, explain_unserved, subject
from netjail.audit.saying import say
from netjail.linux.threads import leave_signals_to_main_thread
from netjail.policy.decision import Rulebook
from netjail.policy.rules import WEB_PORTS
from netjail.text import counted, inert

_FLUSH_SECONDS = 5.0
_MAX_WAITING = 1000

MAX_ANNOUNCED = 20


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


class Announcer:
    """Tells the user of each blocked destination, once for each command, and sums up at exit."""

    def __init__(
        self,
        say: Callable[[str], None],
        must_wait: Callable[[], bool],
        rulebook: Callable[[], Rulebook],
        alert: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`alert` gets the user's attention, and leaves a full-screen program's screen alone."""
        self._alert = alert
        self.always_sums_up = False
        self._rulebook = rulebook
        self._say = say
        self._must_wait = must_wait
        self._announced: set[tuple[str | None, str]] = set()  # since the last command began
        self._ever_announced: set[tuple[str | None, str]] = set()
        self._said: set[str] = set()
        self._questions = 0  # since the last command began
        self._held: list[str] = []

    def __call__(self, event: Event) -> None:
        if event.event == "exit":
            self._sum_up(event)
        elif event.event == "command":  # its caller has not heard what was said before
            self._announced.clear()
            self._said.clear()
            self._questions = 0
        elif event.protocol == "dns" and "error" in event.details:
            self._say_once(f"{event.details['error']}; that is an outage, not the policy")
        elif event.event == "question":
            self._announce_question(event)
        elif event.event == "publish":
            ports = event.details
            self._say(f"the jail's port {ports['jail_port']} is at localhost:{ports['host_port']}")
        elif event.event == "unserved" and event.details["on_host"]:
            self._say_once(explain_unserved(event))
        elif is_violation(event) or is_would_be_violation(event):
            self._announce(event)

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self._say_soon(message)

    def _announce_question(self, event: Event) -> None:
        self._questions += 1
        if self._must_wait():  # it would be stale by the time that it is said
            self._alert(f"{inert(str(event.rule))} waits: netjail watch {event.jail}")
        elif self._questions <= MAX_ANNOUNCED:
            self._say(explain_question(event))
        else:
            self._say_once(f"more questions are waiting; see them with: netjail watch {event.jail}")

    def _announce(self, event: Event) -> None:
        # In audit mode a lookup goes on to a connection, and one line is enough for both.
        is_web = event.verdict == "would-block" and event.port in WEB_PORTS and not event.method
        refused = event.verdict, subject(replace(event, port=None) if is_web else event)
        if refused in self._announced or len(self._announced) > MAX_ANNOUNCED:
            return
        self._announced.add(refused)
        if len(self._ever_announced) <= MAX_ANNOUNCED:
            self._ever_announced.add(refused)
        if len(self._announced) > MAX_ANNOUNCED:
            self._say_soon("more is being blocked; --log records it all")
        else:
            self._say_soon(explain(event, self._rulebook()))

    def _say_soon(self, message: str) -> None:
        if self._must_wait():
            self._held.append(message)
        else:
            self._say(message)

    def _sum_up(self, exit_event: Event) -> None:
        for message in dict.fromkeys(self._held):
            self._say(message)
        totals = exit_event.details
        parts = []
        if totals["blocked"]:
            parts.append(self._count("block", "blocked", totals["blocked"]))
        if totals["would_block"]:
            parts.append(self._count("would-block", "waived by audit mode", totals["would_block"]))
        if totals["left"]:
            parts.append(
                f"{counted(totals['left'], 'leftover process', 'leftover processes')} ended"
            )
        if parts or self.always_sums_up:
            self._say(", ".join([f"{counted(totals['allowed'], 'connection')} allowed", *parts]))

    def _count(self, verdict: str, fate: str, tries: int) -> str:
        """One curl makes several lookups, so the number of tries alone would mislead."""
        destinations = sum(1 for each, _ in self._ever_announced if each == verdict)
        at_least = "at least " if len(self._ever_announced) > MAX_ANNOUNCED else ""
        text = f"{at_least}{counted(max(1, destinations), 'destination')} {fate}"
        return text if tries == destinations else f"{text} ({tries:,} tries, lookups included)"
