"""Makes each connection's flow, and keeps it from its held SYN until it reaches the relay."""

import asyncio
import socket
from collections import OrderedDict
from contextlib import suppress
from itertools import count

from netjail.net.socket_tables import ends_of
from netjail.policy.addresses import Address
from netjail.policy.flow import Flow
from netjail.policy.rules import WEB_PORTS
from netjail.policy.source import Process, Source
from netjail.policy.target import Answer
from netjail.relay.admission import Admission
from netjail.relay.failures import Refused
from netjail.relay.programs import Programs
from netjail.wire.ends import Ends

MAX_EXPECTED = 4096  # as many as can wait to be accepted; a client that gave up never comes
_UNCLAIMED_SECONDS = 5.0
_GAVE_UP = Answer(detail="the program gave up before the question was answered")


class Arrivals:
    def __init__(self, admission: Admission, programs: Programs) -> None:
        self._admission = admission
        self._programs = programs
        self._numbers = count(1)
        self._expected: OrderedDict[Ends, Flow] = OrderedDict()
        self._asked: dict[Ends, tuple[Flow, asyncio.TimerHandle]] = {}

    async def identify(self, ends: Ends) -> Flow:
        return self._new_flow(ends.address, ends.port, await self._programs.behind(ends))

    def identify_at_once(self, ends: Ends) -> Flow:
        return self._new_flow(ends.address, ends.port, self._programs.behind_at_once(ends))

    def expect(self, ends: Ends, flow: Flow) -> None:
        self.forget(ends)
        self._expected[ends] = flow
        if len(self._expected) > MAX_EXPECTED:
            self._expected.popitem(last=False)

    def expect_asked(self, ends: Ends, flow: Flow) -> None:
        """For a flow that was asked about. Neither its answer nor its refusal may lie about."""
        self.forget(ends)
        timer = asyncio.get_running_loop().call_later(_UNCLAIMED_SECONDS, self.forget, ends)
        self._asked[ends] = flow, timer

    def forget(self, ends: Ends) -> None:
        """The client that was expected from here will not come."""
        self._expected.pop(ends, None)
        if flow := self._take_asked(ends):
            self.abandoned(flow)

    def abandoned(self, flow: Flow) -> None:
        """For a flow that was asked about, and that will never reach the relay to be refused."""
        flow = flow.speaking(WEB_PORTS.get(flow.port, "tcp"))
        target = (flow if flow.answer.detail else flow.answered(_GAVE_UP)).target
        with suppress(Refused), self._admission.records.refusals(lambda: target):
            self._admission.check(target)

    def finish(self) -> None:
        for ends in tuple(self._asked):
            self.forget(ends)

    def claim(self, connection: socket.socket, destination: tuple[Address, int]) -> Flow:
        """`destination` is where the client believes that it has connected."""
        with suppress(OSError):  # the client has reset it already
            peer = connection.getpeername()
            ends = ends_of(socket.IPPROTO_TCP, peer, destination)
            if ends not in self._expected and ends not in self._asked:
                arrived = ends_of(socket.IPPROTO_TCP, peer, connection.getsockname())
                ends = self._programs.tables.before_redirection(arrived) or ends
            if flow := self._take_asked(ends) or self._expected.pop(ends, None):
                return flow
            return self._new_flow(*destination, self._programs.behind_at_once(ends))
        return self._new_flow(*destination, process=None)

    def _take_asked(self, ends: Ends) -> Flow | None:
        if ends not in self._asked:
            return None
        flow, timer = self._asked.pop(ends)
        timer.cancel()
        return flow

    def _new_flow(self, address: Address, port: int, process: Process | None) -> Flow:
        return self._admission.new_flow(address, port, Source(next(self._numbers), process))
