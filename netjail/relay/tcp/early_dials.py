"""Dials the server that a connection is expected to want, before the client has said anything.

No byte is sent to it. The client must still be admitted, and only then may it take that server.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from netjail.net.errors import Outage, OverLimit
from netjail.net.poller import Poller
from netjail.net.tcp_stream import TcpStream
from netjail.net.time_limits import Countdown
from netjail.policy.addresses import Address
from netjail.policy.flow import Flow
from netjail.policy.route import foreseen
from netjail.relay import upstream
from netjail.relay.admission import Admission
from netjail.relay.grant import Grant
from netjail.relay.refusals import ENDS_IN_A_REFUSAL, describe

MAX_EARLY_DIALS = 1024
_UNCLAIMED_SECONDS = 5.0  # a client that gave up meanwhile never comes

_Destination = tuple[Address, int]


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
        admission, records, began = self._admission, self._admission.records, time.monotonic()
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
            records.never_connected(grant, began, "the client gave up waiting")
            raise
        except (OSError, Outage) as failure:
            records.never_connected(grant, began, describe(failure))
            raise
        except ENDS_IN_A_REFUSAL as failure:
            records.never_connected(grant, began, None)
            raise records.failed(failure, grant.target) from None
