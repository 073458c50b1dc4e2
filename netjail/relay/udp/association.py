"""One association: find out where it is going, have it admitted, and pass its datagrams on."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from netjail.net.datagram_socket import Batch, DatagramSocket
from netjail.net.errors import Outage, OverLimit
from netjail.net.memory import CONNECTION_BYTES, MIB, Share
from netjail.net.poller import Poller
from netjail.net.time_limits import handshake_deadline
from netjail.policy.cases import QUIC_PORT, as_quic_refusal
from netjail.policy.flow import Flow
from netjail.policy.route import identified
from netjail.policy.target import Reason, Target
from netjail.relay import upstream
from netjail.relay.admission import Admission
from netjail.relay.grant import Grant
from netjail.relay.ledger import Account
from netjail.relay.neighbours import refusal_of_neighbour
from netjail.relay.refusals import ENDS_IN_A_REFUSAL, Refused, describe, refusal_for
from netjail.relay.udp.client import Client
from netjail.relay.udp.quic import ConnectionIds, Handshakes
from netjail.wire import quic_hellos
from netjail.wire.quic_initial import has_long_header

MAX_WAITING_BYTES = MIB
_BYTES_PER_DATAGRAM = 64  # what Python holds beside its data
_QUIC_STATE_BYTES = 2 * quic_hellos.MAX_BYTES
_FORGOTTEN = (
    f"a QUIC Initial came after {quic_hellos.MAX_CONNECTIONS} newer connections on its socket; "
    "open fewer at once"
)


class Association:
    def __init__(
        self,
        admission: Admission,
        poller: Poller,
        client: Client,
        flow: Flow,
        ids: ConnectionIds,
        end: Callable[[], bool],
    ) -> None:
        """`end` stops giving it datagrams, and cancels `serve`. It is False if that is done."""
        self.client = client
        self.refusal: Refused | None = None
        self.sent = self.received = 0
        self.active_at = time.monotonic()
        self._admission = admission
        self._poller = poller
        self._flow = flow
        self._quic = Handshakes(ids) if flow.port == QUIC_PORT else None
        self._names_admitted = 0
        self._account: Account | None = None  # once it is admitted
        self._server: DatagramSocket | None = None
        self._end = end
        self._asked = flow.target
        self._unread: deque[bytes] = deque()
        self._held: deque[bytes] = deque()  # read, and waiting for the rest of a hello
        self._waiting = Share(poller.memory.buffers)  # both of those
        self._answers_failure: Exception | None = None
        self._has_news = asyncio.Event()

    @property
    def target(self) -> Target:
        """The best that is known so far, for the record."""
        return self._account.target if self._account else self._asked

    @property
    def is_busy(self) -> bool:
        return self.unsent > 0

    @property
    def unsent(self) -> int:
        return len(self._held) + len(self._unread)

    @property
    def has_work(self) -> bool:
        """Whether it has datagrams that it can pass on with no more from its client."""
        return bool(self._unread) or (self.is_busy and self._has_whole_hellos())

    def take(self, datagram: bytes) -> None:
        self.active_at = time.monotonic()
        must_be_read = self._quic is not None and has_long_header(datagram)
        is_next = self._server and not (must_be_read or self._unread)
        if is_next and self._account and self._account.fits(len(datagram)):
            self._send(datagram)
            return
        try:
            if self._waiting.size > MAX_WAITING_BYTES:
                raise OverLimit("datagrams came faster than they could be checked; send fewer")
            self._waiting.claim(self._waiting.size + len(datagram) + _BYTES_PER_DATAGRAM)
        except OverLimit as error:
            self._admission.log.failed(error, self.target)
        else:
            self._unread.append(datagram)
            self._has_news.set()

    async def serve(self) -> None:
        """Until it is refused, or is cancelled for being idle."""
        error = None
        try:
            with Share(self._poller.memory.state) as state:
                state.claim(CONNECTION_BYTES + (_QUIC_STATE_BYTES if self._quic else 0))
                while True:
                    await self._pass_next()
        except ENDS_IN_A_REFUSAL as failure:
            self._refuse(refusal_for(failure, self.target))
        except (OSError, Outage) as failure:
            error = describe(failure)
            self.client.refuse()
        except asyncio.CancelledError:
            if self.is_busy and not self.refusal:
                ended = OverLimit("it ended before its datagrams could be checked")
                self._refuse(refusal_for(ended, self.target))
            raise
        finally:
            self._close(error)

    def cut(self, refusal: Refused) -> bool:
        if self.refusal or not self._end():
            return False
        self._refuse(refusal)
        return True

    async def _pass_next(self) -> None:
        await self._hold_next()
        if not self._has_whole_hellos():
            async with handshake_deadline():
                while not self._has_whole_hellos():
                    await self._hold_next()
        names = self._quic.names if self._quic else [None]
        account = self._account or await self._open(names[0])
        # Some clients reach all their servers from one socket, and names may share an address.
        for name in names[self._names_admitted :]:
            self._admission.admit_further_name(
                self.target, named := self.target._replace(host=name)
            )
            account.also_reaches(named)
            self._names_admitted += 1
        while self._held:
            account.require(len(self._held[0]))
            if self._quic:
                self._quic.claim_ids(self._held[0])
            self._send(datagram := self._held.popleft())
            self._stop_counting(datagram)

    def _stop_counting(self, datagram: bytes) -> None:
        self._waiting.set(self._waiting.size - len(datagram) - _BYTES_PER_DATAGRAM)

    def _has_whole_hellos(self) -> bool:
        return self._quic is None or self._quic.are_whole

    async def _hold_next(self) -> None:
        while not (self._unread or self._answers_failure):
            self._has_news.clear()
            await self._has_news.wait()
        if self._answers_failure:
            raise self._answers_failure
        await self._poller.turns.take(is_long=self._quic is not None)
        self._held.append(datagram := self._unread.popleft())
        if self._quic and not self._quic.read(datagram):
            self._stop_counting(self._held.pop())
            self._admission.log.failed(OverLimit(_FORGOTTEN), self.target)

    async def _open(self, server_name: str | None) -> Account:
        admission = self._admission
        flow = identified(admission.rulebook, self._flow, server_name)
        self._asked = flow.target
        grant = await admission.admit(flow)
        self._account = account = admission.ledger.open(grant, self)
        name = server_name or flow.likely_name
        if name and not flow.name:  # an address rule opened it, but the name may be denied
            admission.admit_greeting(grant.target, named := grant.target._replace(host=name))
            account.also_reaches(named)
        if self._quic:
            account.objection = partial(refusal_of_neighbour, admission, self._flow.address)
            if refusal := account.objection(grant.target):
                raise refusal
        self._names_admitted = 1
        self._server = await self._connect(grant)
        if self._quic:  # it finds the path's size by what is lost (RFC 9000 14)
            self._server.forbid_fragments()
        self._server.listen(self._pass_back, self.client.refuse, self.client.follow_path)
        account.dialled(admission.with_address(grant.target, self._server.address))
        return account

    async def _connect(self, grant: Grant) -> DatagramSocket:
        try:
            return upstream.open_datagram_socket(self._poller, grant)
        except OSError:
            if not grant.may_have_other_addresses:
                raise
            others = await self._admission.grant_other_addresses(grant)
            if not others.addresses:
                raise
            return upstream.open_datagram_socket(self._poller, others)

    def _send(self, datagram: bytes) -> None:
        assert self._server is not None
        assert self._account is not None
        size = self._server.send(datagram)
        self.sent += size
        self._account.spend(size)

    def _pass_back(self, answers: Batch) -> None:
        self.active_at = time.monotonic()
        try:
            if self._quic:
                self._quic.claim_servers_ids(answers)
        except ENDS_IN_A_REFUSAL as failure:
            self._answers_failure = failure
            self._has_news.set()
        else:
            self.received += self.client.send(answers)

    def _refuse(self, refusal: Refused) -> None:
        decision = refusal.decision
        if not (self._server and decision.reason is Reason.MALFORMED):  # which no client does
            decision = as_quic_refusal(self._admission.rulebook, refusal.target, decision)
        self.refusal = Refused(refusal.target, decision)
        self._admission.log.refused(self.refusal, max(1, self.unsent))
        self.client.refuse()

    def _close(self, error: str | None) -> None:
        self._waiting.set(0)
        if self._server:
            self._server.close()
            self._server = None
        if self._account:
            self._admission.ledger.close(self._account, error)
