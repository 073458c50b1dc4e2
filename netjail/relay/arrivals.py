"""Makes each connection's flow, and keeps it from its held SYN until it reaches the relay."""

import socket
from collections import OrderedDict
from contextlib import suppress
from functools import partial
from itertools import count
from typing import NamedTuple

from netjail.net.socket_tables import ends_of, peer_name
from netjail.net.time_limits import Countdown
from netjail.policy.addresses import Address
from netjail.policy.cases import decide_nameless
from netjail.policy.flow import Flow
from netjail.policy.route import Way, route
from netjail.policy.rules import WEB_PORTS
from netjail.policy.target import Answer, Process, Source
from netjail.relay.admission import Admission
from netjail.relay.programs import Programs, Search
from netjail.relay.refusals import Refused
from netjail.wire.packets import Ends

MAX_EXPECTED = 4096  # as many as can wait to be accepted; a client that gave up never comes
_UNCLAIMED_SECONDS = 5.0
_GAVE_UP = Answer(detail="the program gave up before the question was answered")


class Arrival(NamedTuple):
    """A client that is still in `connect`."""

    ends: Ends
    flow: Flow
    search: Search
    is_asked: bool = False

    @property
    def named_flow(self) -> Flow:
        """With its program, if that has been found by now."""
        if self.flow.source.process is self.search.process:
            return self.flow
        return self.flow._replace(source=self.flow.source._replace(process=self.search.process))


class Arrivals:
    def __init__(self, admission: Admission, programs: Programs) -> None:
        self._admission = admission
        self._programs = programs
        self._numbers = count(1)
        self._expected: OrderedDict[Ends, tuple[Arrival, Countdown | None]] = OrderedDict()

    def begin(self, ends: Ends) -> Arrival:
        search = self._programs.behind(ends)
        return Arrival(ends, self._new_flow(ends.address, ends.port, search.process), search)

    def identify_at_once(self, ends: Ends) -> Flow:
        return self.begin(ends).flow

    def is_still_waiting(self, arrival: Arrival) -> bool:
        """False too if the kernel cannot tell."""
        inode = arrival.search.inode
        return inode is not None and self._programs.tables.inode(arrival.ends) == inode

    def expect(self, arrival: Arrival, is_dialled: bool = False) -> None:
        """Neither an answer for once nor a refusal may lie about, so those have a time limit."""
        self._forget(arrival.ends)
        countdown = None
        if arrival.is_asked or not is_dialled:
            countdown = Countdown(_UNCLAIMED_SECONDS, partial(self._forget, arrival.ends))
        self._expected[arrival.ends] = arrival, countdown
        if len(self._expected) > MAX_EXPECTED:
            self._forget(next(iter(self._expected)))

    def abandoned(self, arrival: Arrival) -> None:
        """It will never reach the relay. If it would have been refused there, that is recorded."""
        admission, flow = self._admission, arrival.named_flow
        if arrival.is_asked:
            flow = flow.speaking(WEB_PORTS.get(flow.port, "tcp"))
            target = (flow if flow.answer.detail else flow.answered(_GAVE_UP)).target
            with suppress(Refused), admission.log.refusals(lambda: target):
                admission.check(target)
        elif route(admission.rulebook, flow).way is Way.AWAIT_NAME_BRIEFLY:
            decision = decide_nameless(admission.rulebook, flow, has_spoken=False)
            if not decision.passes:
                admission.log.refused(Refused(flow.target, decision))

    def finish(self) -> None:
        self._programs.finish()
        for ends in tuple(self._expected):
            self._forget(ends)

    def claim(self, connection: socket.socket, destination: tuple[Address, int]) -> Flow:
        """`destination` is where the client believes that it has connected."""
        with suppress(OSError):
            peer = peer_name(connection)
            ends = ends_of(socket.IPPROTO_TCP, peer, destination)
            if ends not in self._expected:
                arrived = ends_of(socket.IPPROTO_TCP, peer, connection.getsockname())
                ends = self._programs.tables.before_redirection(arrived) or ends
            if arrival := self._take(ends):
                return arrival.named_flow
            return self._new_flow(*destination, self._programs.behind(ends).process)
        return self._new_flow(*destination, process=None)

    def _forget(self, ends: Ends) -> None:
        """The client that was expected from here will not come."""
        arrival, countdown = self._expected.pop(ends, (None, None))
        if arrival and countdown:
            countdown.cancel()
            self.abandoned(arrival)

    def _take(self, ends: Ends) -> Arrival | None:
        arrival, countdown = self._expected.pop(ends, (None, None))
        if countdown:
            countdown.cancel()
        return arrival

    def _new_flow(self, address: Address, port: int, process: Process | None) -> Flow:
        return self._admission.new_flow(address, port, Source(next(self._numbers), process))
