"""The jail's recent refusals, which `netjail why` reads from inside. It takes no input."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from netjail.audit.events import Event, is_routine_lookup
from netjail.audit.explain import explain, explain_unserved, subject
from netjail.audit.recorder import target_of
from netjail.net.poller import Turns
from netjail.policy.decision import decide
from netjail.policy.rules import LOOPBACKS
from netjail.policy.target import Reason, Target
from netjail.relay.admission import Admission

MAX_RECENT = 30
_LIFTED_BY_RULES = (
    Reason.NOT_ALLOWED,
    Reason.DENIED,
    Reason.PRIVATE,
    Reason.THIS_HOST,
    Reason.NO_NAME,
    Reason.UNSUPPORTED,
)
_FAILURES = (
    Reason.TIMEOUT,
    Reason.LIMIT,
    Reason.BUDGET,
    Reason.LOST,
    Reason.BAD_CERTIFICATE,
    Reason.PROXY_DOWN,
    Reason.PROXY_REFUSED,
)
_POLICY_ADVICE = (
    "These were refused by policy, not by an outage, so retrying will not help. "
    "If you need one, ask the user to run: netjail allow {jail} RULE"
)
_FAILURE_ADVICE = (
    "These met an outage or a limit, which no rule lifts. Try later, or tell the user."
)
_BUSY_PAUSE_SECONDS = 0.01


class RecentRefusals:
    def __init__(self, admission: Admission, turns: Turns) -> None:
        self._turns = turns
        self._admission = admission
        self._events: dict[tuple[str, str | None], Event] = {}
        self._unserved: dict[tuple[int, str], Event] = {}
        self._quic: dict[str | None, Event] = {}
        self._outages: dict[str | None, Event] = {}
        admission.log.recorder.listeners.append(self._remember)

    def recent(self) -> list[Event]:
        """The latest last, without those that a new rule has lifted."""
        return [
            event
            for event in self._events.values()
            if event.reason not in _LIFTED_BY_RULES or self._holds(event)
        ]

    async def serve(
        self,
        listener: socket.socket,
        catch_up: Callable[[], object],
        rest: Callable[[], Awaitable[list[str]]],
    ) -> None:
        """`rest` gives the lines that follow the refusals."""
        while True:
            with suppress(OSError):
                asker, _ = await asyncio.get_running_loop().sock_accept(listener)
                with asker:
                    catch_up()
                    lines = [await self._answer(), *await rest()]
                    asker.send("\n".join(lines).encode())
            await asyncio.sleep(_BUSY_PAUSE_SECONDS)

    async def _answer(self) -> str:
        refusals = self.recent()
        by_policy = [event for event in refusals if event.reason not in _FAILURES]
        failures = [event for event in refusals if event.reason in _FAILURES]
        lines = [await self._line(event) for event in by_policy]
        lines += map(_unserved_line, filter(self._is_still_closed, self._unserved.values()))
        if lines:
            lines.append(_POLICY_ADVICE.format(jail=self._admission.log.recorder.jail_id))
        failed = [await self._line(event) for event in failures]
        failed += map(_outage_line, self._outages.values())
        if failed:
            lines += [*failed, _FAILURE_ADVICE]
        lines = lines or ["This jail has no refusals that still hold."]
        lines += [await self._line(event) for event in self._quic.values() if self._holds(event)]
        return "\n".join(lines)

    async def _line(self, event: Event) -> str:
        await self._turns.take(is_long=True)  # finding the rule to suggest takes a while
        return f"{event.time[11:19]} {explain(event, self._admission.rulebook)}"

    def _holds(self, refusal: Event) -> bool:
        return not decide(self._admission.rulebook, target_of(refusal)).passes

    def _is_still_closed(self, unserved: Event) -> bool:
        details = unserved.details
        target = Target(details["transport"], None, LOOPBACKS[0][0], details["jail_port"])
        return not decide(self._admission.rulebook, target).passes

    def _remember(self, event: Event) -> None:
        if event.event == "unserved" and event.details["on_host"]:
            key = event.details["jail_port"], event.details["transport"]
            _keep_latest(self._unserved, key, event)
        if event.event != "decision":
            return
        if event.verdict == "block":
            if event.reason == Reason.QUIC:  # it matters only to a client that cannot fall back
                _keep_latest(self._quic, event.host, event)
            elif not is_routine_lookup(event):
                _keep_latest(self._events, (subject(event), event.reason), event)
        elif "error" in event.details:
            _keep_latest(self._outages, event.host, event)
        elif event.protocol == "dns":  # tried again
            self._outages.pop(event.host, None)


def _keep_latest(events: dict[Any, Event], key: object, event: Event) -> None:
    events.pop(key, None)
    events[key] = event
    if len(events) > MAX_RECENT:
        del events[next(iter(events))]


def _outage_line(event: Event) -> str:
    return f"{event.time[11:19]} could not look up {subject(event)}: {event.details['error']}"


def _unserved_line(event: Event) -> str:
    return f"{event.time[11:19]} {explain_unserved(event)}"
