"""Carries a connection that was admitted: dial, move the bytes, and cut if need be."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager

from netjail.net.errors import Outage
from netjail.net.tcp_stream import TcpStream, reset_on_close
from netjail.policy.target import Reason, Target
from netjail.relay import upstream
from netjail.relay.admission import Admission
from netjail.relay.grant import Grant
from netjail.relay.refusals import Refused, describe
from netjail.relay.tcp.held_connects import EarlyDial


class Carrier:
    def __init__(
        self, admission: Admission, client: TcpStream, grant: Grant, early: EarlyDial | None
    ) -> None:
        """Call `carry` at once, which closes the account again."""
        self._early = early
        self.admission = admission
        self.client = client
        self.grant = grant
        self.server: TcpStream | None = None
        self._received_before = client.bytes_sent
        self._task = asyncio.current_task()
        self.account = admission.ledger.open(grant, self)

    @property
    def target(self) -> Target:
        return self.account.target

    @property
    def sent(self) -> int:
        return self.server.bytes_sent if self.server else 0

    @property
    def received(self) -> int:
        return self.client.bytes_sent - self._received_before

    async def carry(
        self, move_bytes: Callable[[TcpStream], Awaitable[None]], needs_tunnel: bool = True
    ) -> None:
        """`move_bytes` is given the server. Plain HTTP needs no tunnel through a proxy."""
        error = None
        try:
            with self.recording_refusals():
                await move_bytes(await self._dial(needs_tunnel))
        except (OSError, Outage) as failure:
            error = describe(failure)
            raise
        except Refused as refusal:
            if refusal.decision.reason is Reason.LIMIT:
                error = refusal.decision.detail
            raise
        finally:
            self.admission.ledger.close(self.account, error)
            if self.server:
                self.server.close()

    def recording_refusals(self) -> AbstractContextManager[None]:
        """Each direction needs its own: when both fail, only one exception comes out."""
        return self.admission.log.refusals(lambda: self.target)

    def on_greeting(self, greeted: Target) -> None:
        self.admission.admit_greeting(self.target, greeted)
        self.account.also_reaches(greeted)

    def cut(self, refusal: Refused) -> bool:
        """With a reset, so that neither side takes a part for the whole."""
        if self._task is None or self._task.cancelling():
            return False
        self.admission.log.refused(refusal)
        for stream in filter(None, (self.client, self.server)):
            reset_on_close(stream.socket)
        return self._task.cancel()

    async def _dial(self, needs_tunnel: bool) -> TcpStream:
        admission, poller = self.admission, self.client.poller
        rulebook = admission.rulebook
        # Without a tunnel the proxy's password is sent, which must not go down one to the server.
        if self._early and (needs_tunnel or not self.grant.proxy):
            _, self.server, address = self._early
        elif self.grant.proxy:
            self.server, address = await upstream.dial_proxy(
                admission, poller, self.grant, needs_tunnel
            )
        else:
            self.server, address = await upstream.dial(admission, poller, self.grant)
        is_new = address and address != self.target.address
        target = admission.with_address(self.target, address) if is_new else self.target
        self.account.dialled(target, self.server)
        is_vetted = admission.rulebook is rulebook and address in self.grant.addresses
        if not is_vetted:  # it came from an earlier lookup, or may have been denied meanwhile
            admission.check(self.target)
        return self.server


class OwnCarrier(Carrier):
    """For a connection that netjail makes on a client's behalf. The client gets none of it."""

    @property
    def received(self) -> int:
        return 0
