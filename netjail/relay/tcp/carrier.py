"""Carries a connection that was admitted: dial, move the bytes, count them, and cut if need be."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager

from netjail.net.errors import Outage
from netjail.net.tcp_stream import TcpStream, reset_on_close
from netjail.policy.cases import decide_after_change
from netjail.policy.decision import Rulebook
from netjail.policy.target import Decision, Reason, Target
from netjail.relay import upstream
from netjail.relay.admission import Admission
from netjail.relay.budgets import Upload
from netjail.relay.grant import Grant
from netjail.relay.refusals import Refused, describe
from netjail.relay.tcp.early_dials import EarlyDial


class Carrier:
    def __init__(
        self, admission: Admission, client: TcpStream, grant: Grant, early: EarlyDial | None
    ) -> None:
        self._early = early
        self.admission = admission
        self.client = client
        self.grant = grant
        self.target = grant.target  # gains the address that was dialled
        self.server: TcpStream | None = None
        self.is_open = False
        self.objection: Callable[[], Refused | None] | None = None  # asked when the rules change
        self._greeted: list[Target] = []  # names seen in the first bytes on an opaque port
        self._received_before = client.bytes_sent
        self._task = asyncio.current_task()
        self._upload: Upload | None = None  # made only if needed, since it refers back to us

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
        began, error, self.is_open = time.monotonic(), None, True
        try:
            with self.recording_refusals():
                server = await self._dial(needs_tunnel)
                self._count_against_budgets()
                await move_bytes(server)
        except (OSError, Outage) as failure:
            error = describe(failure)
            raise
        except Refused as refusal:
            if refusal.decision.reason is Reason.LIMIT:
                error = refusal.decision.detail
            raise
        finally:
            self.is_open = False
            self.admission.records.recorder.close(
                self.target,
                self.grant.decision,
                sent=self.sent,
                received=self.received,
                duration=round(time.monotonic() - began, 3),
                error=error,
            )
            if self.server:
                self.server.close()

    def recording_refusals(self) -> AbstractContextManager[None]:
        """Each direction needs its own: when both fail, only one exception comes out."""
        return self.admission.records.refusals(lambda: self.target)

    def on_greeting(self, greeted: Target) -> None:
        self._greeted.append(greeted)
        self.admission.admit_greeting(self.target, greeted)
        self._count_against_budgets()

    def also_reaches(self, target: Target) -> None:
        """Count against this target's budgets too. A connection never loses a budget."""
        if budgets := self.admission.budgets.of(self.admission.rulebook, target):
            self._upload = self._upload or Upload(self._cut_for_budget)
            self._upload.budgets.update(budgets)
        if self.server:
            self.server.allowance = self._upload

    def follow_change(self, before: Rulebook) -> bool:
        """Call when the rules have changed. Returns whether the connection was cut."""
        for target in (self.target, *self._greeted):
            if decision := decide_after_change(before, self.admission.rulebook, target):
                return self._cut(Refused(target, decision))
        if self.objection and (refusal := self.objection()):
            return self._cut(refusal)
        self._count_against_budgets()
        return False

    def _count_against_budgets(self) -> None:
        for target in (self.target, *self._greeted):
            self.also_reaches(target)

    def _cut_for_budget(self, decision: Decision) -> None:
        self._cut(Refused(self.target, decision))

    def _cut(self, refusal: Refused) -> bool:
        """With a reset, so that neither side takes a part for the whole. False if cut already."""
        if self._task is None or self._task.cancelling():
            return False
        self.admission.records.refused(refusal)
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
        if address and address != self.target.address:
            self.target = admission.with_address(self.target, address)
        is_vetted = admission.rulebook is rulebook and address in self.grant.addresses
        if not is_vetted:  # it came from an earlier lookup, or may have been denied meanwhile
            admission.check(self.target)
        return self.server
