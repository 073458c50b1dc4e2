"""Tells the user of each blocked destination once, and sums up at exit."""

from collections.abc import Callable

from netjail.audit.events import Event, is_violation
from netjail.audit.explain import destination, explain
from netjail.text import counted

MAX_ANNOUNCED = 20


class Announcer:
    def __init__(self, say: Callable[[str], None], must_wait: Callable[[], bool]) -> None:
        self._say = say
        self._must_wait = must_wait
        self._announced: set[str] = set()
        self._held: list[str] = []

    def __call__(self, event: Event) -> None:
        if event.event == "exit":
            self._sum_up(event)
        elif event.event == "publish":
            ports = event.details
            self._say(f"the jail's port {ports['jail_port']} is at localhost:{ports['host_port']}")
        elif is_violation(event) and len(self._announced) <= MAX_ANNOUNCED:
            self._announce(event)

    def _announce(self, event: Event) -> None:
        if (blocked := destination(event)) in self._announced:
            return
        self._announced.add(blocked)
        is_too_many = len(self._announced) > MAX_ANNOUNCED
        message = "more is being blocked; --log records it all" if is_too_many else explain(event)
        if self._must_wait():
            self._held.append(message)
        else:
            self._say(message)

    def _sum_up(self, exit_event: Event) -> None:
        for message in self._held:
            self._say(message)
        totals = exit_event.details
        parts = []
        if totals["blocked"]:
            parts.append(f"{counted(totals['blocked'], 'attempt')} blocked")
        if totals["left"]:
            parts.append(
                f"{counted(totals['left'], 'leftover process', 'leftover processes')} ended"
            )
        if parts:
            self._say(", ".join([f"{counted(totals['allowed'], 'connection')} allowed", *parts]))
