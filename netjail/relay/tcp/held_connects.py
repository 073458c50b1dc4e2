"""Keeps a program in `connect` until the server has answered, so that it learns the truth.

The ruleset reports each SYN and drops it. We send it again, marked with what is to become of it.
This only decides what the program sees: a SYN that goes on still ends at the relay.

The kernel keeps only so many reports, and a SYN whose report is lost is a second late or more. So
they are read as fast as they come, and wait here for their turn.
"""

import asyncio
import errno
import socket
from collections import OrderedDict, deque
from contextlib import suppress
from functools import partial

from netjail.net.errors import Outage
from netjail.net.tcp_stream import READ_BYTES
from netjail.net.turns import Turns
from netjail.policy.addresses import Address
from netjail.policy.asking import is_asked_before_hearing
from netjail.relay.admission import Admission
from netjail.relay.arrivals import Arrival, Arrivals
from netjail.relay.marked_packets import AnsweredSyns, MarkedPackets
from netjail.relay.refusals import Refused
from netjail.relay.tcp.early_dials import EarlyDials
from netjail.wire import WireError, netlink
from netjail.wire.syn import Fate, Syn, parse_syn

MAX_QUEUED = 8192
_READS_A_PASS = 128  # about 2 ms; a request takes several passes
_STARTS_A_PASS = 4  # fewer than the relay accepts, so that no backlog builds up there
_PATIENCE_SECONDS = 2.0  # a first retransmission comes after one
# Node gives up on `connect` after 10 s and pip after 15. The wait then goes on at the relay.
_QUESTION_SECONDS = 8.0
_FATES: dict[int | None, Fate] = {
    errno.EHOSTUNREACH: Fate.HOST_UNREACHABLE,
    errno.ENETUNREACH: Fate.NETWORK_UNREACHABLE,
}


class _Queue:
    """Destinations take turns, so that a burst to one keeps no other waiting."""

    def __init__(self) -> None:
        self.identities: set[bytes] = set()
        self._lines: OrderedDict[tuple[Address, int], deque[Syn]] = OrderedDict()

    def add(self, syn: Syn) -> None:
        self.identities.add(syn.identity)
        self._lines.setdefault((syn.address, syn.port), deque()).append(syn)

    def take(self) -> Syn:
        destination, line = self._lines.popitem(last=False)
        syn = line.popleft()
        if line:
            self._lines[destination] = line
        self.identities.remove(syn.identity)
        return syn


class _Hold:
    """A client that still waits sends its SYN again, each time after at most twice as long.

    That SYN may be lost or still unread, as after a stop. So the kernel has the last word.
    """

    def __init__(self, task: asyncio.Task[None], arrival: Arrival, arrivals: Arrivals) -> None:
        self.task = task
        self.arrival = arrival
        self._arrivals = arrivals
        self._loop = task.get_loop()
        self._began = self._loop.time()
        self.timer = self._loop.call_later(_PATIENCE_SECONDS, self._expire)

    def renew(self) -> None:
        self.timer.cancel()
        age = self._loop.time() - self._began
        self.timer = self._loop.call_later(age + _PATIENCE_SECONDS, self._expire)

    def _expire(self) -> None:
        if self._arrivals.is_still_waiting(self.arrival):
            self.timer = self._loop.call_later(_PATIENCE_SECONDS, self._expire)
        else:
            self.task.cancel()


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
        self._queue = _Queue()
        self._holds: dict[bytes, _Hold] = {}
        self._answered = AnsweredSyns()
        self._starting: asyncio.Task[None] | None = None
        asyncio.get_running_loop().add_reader(nflog.fileno(), self._on_readable)

    async def finish(self) -> None:
        """Call when nothing runs in the jail any more."""
        asyncio.get_running_loop().remove_reader(self._nflog.fileno())
        tasks = [*filter(None, [self._starting]), *(hold.task for hold in self._holds.values())]
        for task in tasks:
            task.cancel()
        while self._read() or self._queue.identities:
            while self._queue.identities:
                self._answered.add(syn := self._queue.take())
                self._arrivals.abandoned(self._arrivals.begin(syn.ends))
        await asyncio.gather(*tasks, return_exceptions=True)

    def _on_readable(self) -> None:
        self._read()
        if self._queue.identities and (self._starting is None or self._starting.done()):
            self._starting = asyncio.create_task(self._start_holds())

    def _read(self) -> bool:
        """Returns whether more may be waiting. A SYN that is lost on the way here is only late."""
        for _ in range(_READS_A_PASS):
            try:
                datagram = self._nflog.recv(READ_BYTES)
            except BlockingIOError:
                self._answered.on_all_read()
                return False
            with suppress(WireError):
                for packet in netlink.logged_packets(datagram):
                    self._on_syn(parse_syn(packet))
        return True

    def _on_syn(self, syn: Syn) -> None:
        queued = self._queue.identities
        if hold := self._holds.get(syn.identity):
            hold.renew()
        elif syn.identity not in queued and syn not in self._answered and len(queued) < MAX_QUEUED:
            self._queue.add(syn)

    async def _start_holds(self) -> None:
        while self._queue.identities:
            await self._turns.take()
            for _ in range(min(_STARTS_A_PASS, len(self._queue.identities))):
                self._start(self._queue.take())
            await asyncio.sleep(0)

    def _start(self, syn: Syn) -> None:
        arrival = self._arrivals.begin(syn.ends)
        if not self._dials.has_room(under_way=len(self._holds)):
            # Many waiting for a silent server must not keep the others waiting too.
            self._arrivals.expect(arrival)
            self._answer(syn, Fate.CONNECT)
            return
        if is_asked_before_hearing(self._admission.rulebook, arrival.flow):
            arrival = arrival._replace(is_asked=True)
        task = asyncio.create_task(self._hold(syn))
        self._holds[syn.identity] = _Hold(task, arrival, self._arrivals)
        task.add_done_callback(partial(self._end_hold, syn))

    def _end_hold(self, syn: Syn, task: asyncio.Task[None]) -> None:
        hold = self._holds.pop(syn.identity)
        hold.timer.cancel()
        if task.cancelled():
            self._arrivals.abandoned(hold.arrival)

    async def _hold(self, syn: Syn) -> None:
        # No local names the hold: by a cancelled task's traceback, that would make a cycle.
        arrival = self._holds[syn.identity].arrival
        if arrival.is_asked:
            self._holds[syn.identity].arrival = arrival = await self._ask(arrival)
            await self._turns.take()  # one answer may wake a thousand
        try:
            is_dialled = await self._dials.dial((syn.address, syn.port), arrival.named_flow)
        except TimeoutError:
            pass  # the server is silent, so we are too
        except (OSError, Outage, Refused) as failure:
            self._answer(syn, _FATES.get(getattr(failure, "errno", None), Fate.REFUSE))
        else:
            self._arrivals.expect(arrival, is_dialled)
            self._answer(syn, Fate.CONNECT)

    async def _ask(self, arrival: Arrival) -> Arrival:
        with suppress(TimeoutError):
            async with asyncio.timeout(_QUESTION_SECONDS):
                await arrival.search.until_over()
                flow = await self._admission.questions.ask(arrival.named_flow)
                return arrival._replace(flow=flow)
        return arrival

    def _answer(self, syn: Syn, fate: Fate) -> None:
        self._answered.add(syn)
        self._marked.send_syn(syn, fate)
