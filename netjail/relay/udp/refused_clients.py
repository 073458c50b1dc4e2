"""Refuses a client's next datagrams without a new look, and at little cost if they are a flood."""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass

from netjail.relay.failures import Refused
from netjail.relay.records import Records
from netjail.relay.udp.client import Client

_KEPT_SECONDS = 1.0
_MAX_KEPT = 4096
_ANSWERED_ONE_BY_ONE = 16  # the rest are only counted


@dataclass(slots=True)
class _Kept:
    client: Client
    refusal: Refused
    timer: asyncio.TimerHandle
    repeats: int = 0


class RefusedClients:
    def __init__(self, records: Records) -> None:
        self.has_seen_a_flood = False
        self._records = records
        self._kept: dict[Hashable, _Kept] = {}

    def remember(self, key: Hashable, client: Client, refusal: Refused, count: int = 1) -> None:
        """`count` datagrams are on record already."""
        self.has_seen_a_flood |= count > _ANSWERED_ONE_BY_ONE
        if key in self._kept:
            self._forget(key)
        if len(self._kept) >= _MAX_KEPT:
            self._forget(next(iter(self._kept)))
        timer = asyncio.get_running_loop().call_later(_KEPT_SECONDS, self._forget, key)
        self._kept[key] = _Kept(client, refusal, timer)

    def refuse_again(self, key: Hashable) -> bool:
        """Returns False if this client was not refused just now."""
        if (kept := self._kept.get(key)) is None:
            return False
        kept.repeats += 1
        if kept.repeats <= _ANSWERED_ONE_BY_ONE:
            self._record(kept, 1)
            kept.client.refuse()
        return True

    def forget_all(self) -> None:
        for key in tuple(self._kept):
            self._forget(key)

    def _forget(self, key: Hashable) -> None:
        kept = self._kept.pop(key)
        kept.timer.cancel()
        if kept.repeats > _ANSWERED_ONE_BY_ONE:
            self.has_seen_a_flood = True
            self._record(kept, kept.repeats - _ANSWERED_ONE_BY_ONE)

    def _record(self, kept: _Kept, count: int) -> None:
        self._records.refused(Refused(kept.refusal.target, kept.refusal.decision), count)
