"""The jail's recent refusals, which `netjail why` reads from inside. It takes no input."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress

from netjail.audit.events import Event
from netjail.audit.explain import explain, subject
from netjail.audit.recorder import target_of
from netjail.policy.decision import Reason
from netjail.relay.gate import Gate

MAX_RECENT = 30
_LIFTED_BY_RULES = (
    Reason.NOT_ALLOWED,
    Reason.DENIED,
    Reason.PRIVATE,
    Reason.THIS_HOST,
    Reason.NO_NAME,
)
_BUSY_PAUSE_SECONDS = 0.01


class RecentRefusals:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._events: dict[tuple[str, str | None], Event] = {}
        gate.recorder.listeners.append(self._remember)

    def recent(self) -> list[Event]:
        """The latest last, without those that a new rule has lifted."""
        return [
            event
            for event in self._events.values()
            if event.reason not in _LIFTED_BY_RULES
            or not self._gate.decide(target_of(event)).passes
        ]

    async def serve(self, listener: socket.socket, catch_up: Callable[[], object]) -> None:
        while True:
            with suppress(OSError):
                asker, _ = await asyncio.get_running_loop().sock_accept(listener)
                with asker:
                    catch_up()
                    lines = (f"{event.time[11:19]} {explain(event)}\n" for event in self.recent())
                    asker.send(f"{self._gate.recorder.jail_id}\n{''.join(lines)}".encode())
            await asyncio.sleep(_BUSY_PAUSE_SECONDS)

    def _remember(self, event: Event) -> None:
        if (event.event, event.verdict) == ("decision", "block") and event.reason != Reason.QUIC:
            key = subject(event), event.reason
            self._events.pop(key, None)
            self._events[key] = event
            if len(self._events) > MAX_RECENT:
                del self._events[next(iter(self._events))]
