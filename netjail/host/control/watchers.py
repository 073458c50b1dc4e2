"""Sends each event to those who run `netjail watch`. One that falls behind is dropped."""

import asyncio
from collections import deque
from dataclasses import replace

from netjail.audit.events import Event, to_line
from netjail.audit.explain import needed_rule
from netjail.audit.recorder import Recorder
from netjail.client.protocol import Logged
from netjail.host.control.connection import Connection
from netjail.host.network import Network
from netjail.net.poller import Turns
from netjail.policy.spelling import rule_as_hint

_TRAFFIC_SECONDS = 2.0
_MAX_UNSENT = 4096
_MAX_BYTES_BEHIND = 1024 * 1024


class Watchers:
    def __init__(self, network: Network, recorder: Recorder) -> None:
        self.connections: set[Connection] = set()
        self._network = network
        self._recorder = recorder
        self._reporting: asyncio.Task[None] | None = None
        self._unsent: deque[tuple[Event, tuple[Connection, ...]]] = deque()
        self._sending: asyncio.Task[None] | None = None
        self._turns = Turns()

    def add(self, connection: Connection) -> list[str]:
        """Returns the lines that it has missed and that still matter."""
        self.connections.add(connection)
        traffic = self._traffic()
        if self._reporting is None or self._reporting.done():
            self._reporting = asyncio.create_task(self._report_traffic(traffic))
        missed = self._network.refusals.recent()
        if traffic.details["sent"] or traffic.details["received"]:
            missed.append(traffic)
        missed += (question.event for question in self._network.questions.open)
        return [self._line(event) for event in missed]

    def tell(self, event: Event) -> None:
        """It is sent later, since finding the rule to suggest takes a while."""
        if not self.connections:
            return
        self._unsent.append((event, tuple(self.connections)))
        if len(self._unsent) > _MAX_UNSENT:
            self._send_next()
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send_in_turns())

    def finish(self) -> None:
        for task in filter(None, (self._reporting, self._sending)):
            task.cancel()
        while self._unsent:
            self._send_next()

    async def _send_in_turns(self) -> None:
        while self._unsent:
            self._send_next()
            await self._turns.take()

    def _send_next(self) -> None:
        event, connections = self._unsent.popleft()
        line = self._line(event)
        for connection in self.connections.intersection(connections):
            if connection.unsent_bytes > _MAX_BYTES_BEHIND:
                self.connections.remove(connection)
                connection.abort()
            else:
                connection.send(Logged(line))

    async def _report_traffic(self, last: Event) -> None:
        while self.connections:
            await asyncio.sleep(_TRAFFIC_SECONDS)
            if (traffic := self._traffic()).details != last.details:
                self.tell(last := traffic)

    def _traffic(self) -> Event:
        return self._recorder.stamped(Event(event="traffic", details=self._network.traffic()))

    def _line(self, event: Event) -> str:
        """Only the supervisor has the rules as they stand, so it works out the suggestion."""
        could_need_a_rule = event.event == "decision" and event.verdict != "allow"
        if could_need_a_rule and (rule := needed_rule(event, self._network.rulebook)):
            event = replace(event, details={**event.details, "suggestion": rule_as_hint(rule)})
        return to_line(event).decode()
