"""Keeps a program in `connect` until the server has answered, so that it learns the truth.

The ruleset reports each SYN and drops it. We send it again, marked with what is to become of it.
This only decides what the program sees: a SYN that goes on still ends at the relay.

The kernel keeps only so many reports, and a SYN whose report is lost is a second late or more. So
they are read as fast as they come, and wait here for their turn.
"""

import asyncio
import errno
import socket
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from netjail.net.errors import Outage, OverLimit
from netjail.net.poller import Poller, Turns
from netjail.net.tcp_stream import READ_BYTES, TcpStream
from netjail.net.time_limits import Countdown
from netjail.policy.addresses import Address
from netjail.policy.asking import is_asked_before_hearing
from netjail.policy.flow import Flow
from netjail.policy.route import foreseen
from netjail.relay import upstream
from netjail.relay.admission import Admission
from netjail.relay.arrivals import Arrival, Arrivals
from netjail.relay.grant import Grant
from netjail.relay.marked_packets import AnsweredSyns, MarkedPackets
from netjail.relay.refusals import ENDS_IN_A_REFUSAL, Refused, describe
from netjail.wire import WireError, netlink
from netjail.wire.packets import Fate, Syn, parse_syn

MAX_EARLY_DIALS = 1024
_UNCLAIMED_SECONDS = 5.0  # a client that gave up meanwhile never comes

_Destination = tuple[Address, int]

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


class EarlyDial(NamedTuple):
    grant: Grant
    server: TcpStream
    address: Address | None  # None if the proxy chose it

    def suits(self, grant: Grant) -> bool:
        """Whether this is where the client's own grant leads."""
        ours, theirs = self.grant.target, grant.target
        if (self.grant.proxy, ours.port) != (grant.proxy, theirs.port):
            return False
        if grant.proxy:
            return upstream.authority_of(ours) == upstream.authority_of(theirs)
        return self.address in grant.addresses or (ours.host == theirs.host and bool(ours.host))


class EarlyDials:
    """Dials the server that a connection is expected to want, before the client has spoken.

    No byte is sent to it. The client must still be admitted, and only then may it take that server.
    """

    def __init__(
        self, admission: Admission, poller: Poller, free_places: Callable[[], int]
    ) -> None:
        """`free_places` says how many more connections the jail may have."""
        self._admission = admission
        self._poller = poller
        self._free_places = free_places
        # Not by the client's own port, which the redirection may change.
        self._unclaimed: dict[_Destination, dict[Countdown, EarlyDial]] = {}
        self._count = 0

    def has_room(self, under_way: int) -> bool:
        return under_way + self._count < min(MAX_EARLY_DIALS, self._free_places())

    async def dial(self, destination: _Destination, flow: Flow) -> bool:
        """Returns whether it dialled. If the client may not connect, it raises why, on record."""
        admission = self._admission
        if (expected := foreseen(admission.rulebook, flow)) is None:
            return False
        try:
            grant = await admission.admit_early(expected)
        except ENDS_IN_A_REFUSAL:
            return False  # the client is heard, and then refused on record and in its own protocol
        with suppress(OverLimit):  # the same
            self._keep(destination, await self._connect(grant))
            return True
        return False

    def claim(self, destination: _Destination) -> EarlyDial | None:
        """The newest, as an older one may be left over and stale. The caller closes its server."""
        waiting = self._unclaimed.get(destination)
        return self._take(destination, next(reversed(waiting))) if waiting else None

    def _keep(self, destination: _Destination, early: EarlyDial) -> None:
        def expire() -> None:
            self._take(destination, timer).server.close()

        timer = Countdown(_UNCLAIMED_SECONDS, expire)
        self._unclaimed.setdefault(destination, {})[timer] = early
        self._count += 1

    def _take(self, destination: _Destination, timer: Countdown) -> EarlyDial:
        timer.cancel()
        waiting = self._unclaimed[destination]
        early = waiting.pop(timer)
        self._count -= 1
        if not waiting:
            del self._unclaimed[destination]
        return early

    async def _connect(self, grant: Grant) -> EarlyDial:
        admission, log, began = self._admission, self._admission.log, time.monotonic()
        try:
            if grant.proxy:
                tunnel = await upstream.dial_proxy(
                    admission, self._poller, grant, needs_tunnel=True
                )
                return EarlyDial(grant, *tunnel)
            return EarlyDial(grant, *await upstream.dial(admission, self._poller, grant))
        except OverLimit:
            raise
        except asyncio.CancelledError:
            log.never_connected(grant, began, "the client gave up waiting")
            raise
        except (OSError, Outage) as failure:
            log.never_connected(grant, began, describe(failure))
            raise
        except ENDS_IN_A_REFUSAL as failure:
            log.never_connected(grant, began, None)
            raise log.failed(failure, grant.target) from None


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
