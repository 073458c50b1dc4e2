"""Carries what was learnt while a SYN was held over to the connection that follows it."""

import socket
from collections import OrderedDict
from contextlib import suppress
from itertools import count

from netjail.net.socket_tables import ends_of
from netjail.policy.source import Source
from netjail.relay.programs import Programs
from netjail.wire.ends import Ends

MAX_EXPECTED = 4096  # as many as can wait to be accepted; a client that gave up never comes


class Arrivals:
    def __init__(self, programs: Programs) -> None:
        self._programs = programs
        self._numbers = count(1)
        self._expected: OrderedDict[Ends, Source] = OrderedDict()

    async def identify(self, ends: Ends) -> Source:
        return Source(next(self._numbers), await self._programs.behind(ends))

    def expect(self, ends: Ends, source: Source) -> None:
        self._expected[ends] = source
        if len(self._expected) > MAX_EXPECTED:
            self._expected.popitem(last=False)

    def claim(self, connection: socket.socket, destination: tuple[object, int]) -> Source:
        """`destination` is where the client believes that it has connected."""
        with suppress(OSError):  # the client has reset it already
            peer = connection.getpeername()
            ends = ends_of(socket.IPPROTO_TCP, peer, destination)
            if ends not in self._expected:
                arrived = ends_of(socket.IPPROTO_TCP, peer, connection.getsockname())
                ends = self._programs.tables.before_redirection(arrived) or ends
            if source := self._expected.pop(ends, None):
                return source
            return Source(next(self._numbers), self._programs.behind_at_once(ends))
        return Source(next(self._numbers))
