"""Makes each connection's flow, and keeps it from its held SYN until it reaches the relay."""

import socket
from collections import OrderedDict
from contextlib import suppress
from itertools import count

from netjail.net.socket_tables import ends_of
from netjail.policy.addresses import Address
from netjail.policy.flow import Flow
from netjail.policy.source import Process, Source
from netjail.relay.admission import Admission
from netjail.relay.programs import Programs
from netjail.wire.ends import Ends

MAX_EXPECTED = 4096  # as many as can wait to be accepted; a client that gave up never comes


class Arrivals:
    def __init__(self, admission: Admission, programs: Programs) -> None:
        self._admission = admission
        self._programs = programs
        self._numbers = count(1)
        self._expected: OrderedDict[Ends, Flow] = OrderedDict()

    async def identify(self, ends: Ends) -> Flow:
        return self._new_flow(ends.address, ends.port, await self._programs.behind(ends))

    def expect(self, ends: Ends, flow: Flow) -> None:
        self._expected[ends] = flow
        if len(self._expected) > MAX_EXPECTED:
            self._expected.popitem(last=False)

    def claim(self, connection: socket.socket, destination: tuple[Address, int]) -> Flow:
        """`destination` is where the client believes that it has connected."""
        with suppress(OSError):  # the client has reset it already
            peer = connection.getpeername()
            ends = ends_of(socket.IPPROTO_TCP, peer, destination)
            if ends not in self._expected:
                arrived = ends_of(socket.IPPROTO_TCP, peer, connection.getsockname())
                ends = self._programs.tables.before_redirection(arrived) or ends
            if flow := self._expected.pop(ends, None):
                return flow
            return self._new_flow(*destination, self._programs.behind_at_once(ends))
        return self._new_flow(*destination, process=None)

    def _new_flow(self, address: Address, port: int, process: Process | None) -> Flow:
        return self._admission.new_flow(address, port, Source(next(self._numbers), process))
