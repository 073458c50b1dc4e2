"""Keeps a program in `connect` until the server has answered, so that it learns the truth.

The ruleset reports each SYN and drops it. We send it again, marked with what is to become of it.
This only decides what the program sees: a SYN that goes on still ends at the relay.
"""

import asyncio
import errno
import socket
from contextlib import suppress

from netjail.net.errors import Outage
from netjail.net.tcp_stream import READ_BYTES
from netjail.net.turns import Turns
from netjail.policy.asking import is_asked_before_hearing
from netjail.policy.flow import Flow
from netjail.relay.admission import Admission
from netjail.relay.arrivals import Arrivals
from netjail.relay.early_dials import EarlyDials
from netjail.relay.failures import Refused
from netjail.relay.marked_packets import MarkedPackets
from netjail.wire import WireError, netlink
from netjail.wire.syn import Fate, Syn, parse_syn

_BATCH = 16
_PATIENCE_SECONDS = 2.0  # a first retransmission comes after one
# Node gives up on `connect` after 10 s and pip after 15. The wait then goes on at the relay.
_QUESTION_SECONDS = 8.0
_FATES: dict[int | None, Fate] = {
    errno.EHOSTUNREACH: Fate.HOST_UNREACHABLE,
    errno.ENETUNREACH: Fate.NETWORK_UNREACHABLE,
}


class _Hold:
    """A client that still waits sends its SYN again, each time after at most twice as long."""

    def __init__(self, task: asyncio.Task[None]) -> None:
        self.task = task
        self._loop = task.get_loop()
        self._began = self._loop.time()
        self.timer = self._loop.call_later(_PATIENCE_SECONDS, task.cancel)

    def renew(self) -> None:
        self.timer.cancel()
        age = self._loop.time() - self._began
        self.timer = self._loop.call_later(age + _PATIENCE_SECONDS, self.task.cancel)


class HeldConnects:
    def __init__(
        self,
        admission: Admission,
        arrivals: Arrivals,
        dials: EarlyDials,
        turns: Turns,
        nflog: socket.socket,
        marked: MarkedPackets,
    ) -> None:
        self._admission = admission
        self._arrivals = arrivals
        self._dials = dials
        self._turns = turns
        self._nflog = nflog
        self._marked = marked
        self._holds: dict[bytes, _Hold] = {}
        asyncio.get_running_loop().add_reader(nflog.fileno(), self._read)

    async def finish(self) -> None:
        asyncio.get_running_loop().remove_reader(self._nflog.fileno())
        tasks = [hold.task for hold in self._holds.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _read(self) -> None:
        """A SYN that is lost on the way here is only late."""
        with suppress(BlockingIOError, WireError):
            for _ in range(_BATCH):
                for packet in netlink.logged_packets(self._nflog.recv(READ_BYTES)):
                    self._on_syn(parse_syn(packet))

    def _on_syn(self, syn: Syn) -> None:
        if hold := self._holds.get(syn.identity):
            hold.renew()
        elif self._dials.has_room(under_way=len(self._holds)):
            task = asyncio.create_task(self._hold(syn))
            self._holds[syn.identity] = _Hold(task)
            task.add_done_callback(lambda _: self._holds.pop(syn.identity).timer.cancel())
        else:  # many waiting for a silent server must not keep the others waiting too
            self._arrivals.forget(syn.ends)
            self._marked.send_syn(syn, Fate.CONNECT)

    async def _hold(self, syn: Syn) -> None:
        await self._turns.take()
        flow = await self._arrivals.identify(syn.ends)
        if is_asked := is_asked_before_hearing(self._admission.rulebook, flow):
            flow = await self._ask(flow)
        try:
            await self._dials.dial((syn.address, syn.port), flow)
        except TimeoutError:
            pass  # the server is silent, so we are too
        except (OSError, Outage, Refused) as failure:
            self._marked.send_syn(syn, _FATES.get(getattr(failure, "errno", None), Fate.REFUSE))
        else:
            expect = self._arrivals.expect_asked if is_asked else self._arrivals.expect
            expect(syn.ends, flow)
            self._marked.send_syn(syn, Fate.CONNECT)

    async def _ask(self, flow: Flow) -> Flow:
        try:
            async with asyncio.timeout(_QUESTION_SECONDS):
                return await self._admission.questions.ask(flow)
        except TimeoutError:
            return flow
        except asyncio.CancelledError:
            self._arrivals.abandoned(flow)
            raise
