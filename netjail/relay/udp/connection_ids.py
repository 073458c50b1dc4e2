"""Keeps each QUIC connection's Initials on one association.

A server puts a hello together by connection id, whichever port its pieces come from. Two
associations could otherwise each send half of a hello that neither of them has shown whole.
"""

import time
from dataclasses import dataclass, field

from netjail.net.errors import OverLimit
from netjail.wire import WireError

MAX_IDS = 50_000
KEPT_SECONDS = 300.0  # well past the time that a server waits for the rest of a hello


@dataclass(eq=False, slots=True)
class Owner:
    """Stands for an association, and outlives it."""

    claimed_at: float = field(default_factory=time.monotonic)
    retired_by: "Owner | None" = None  # if it only keeps an id from being used


class ConnectionIds:
    def __init__(self) -> None:
        self._owners: dict[bytes, Owner] = {}

    def claim(self, connection_id: bytes, owner: Owner) -> None:
        owner.claimed_at = time.monotonic()
        if not connection_id:  # a server that uses none goes by the client's port
            return
        self._require_room(connection_id)
        if self._owners.setdefault(connection_id, owner) is not owner:
            raise WireError("its QUIC connection id belongs to another socket")

    def retire(self, connection_id: bytes, owner: Owner) -> None:
        """Nobody may use it now. It lapses in its own time, though its association lives on."""
        if connection_id:
            self._require_room(connection_id)
            self._owners[connection_id] = Owner(retired_by=owner)

    def is_retired(self, connection_id: bytes, by: Owner) -> bool:
        owner = self._owners.get(connection_id)
        return owner is not None and owner.retired_by is by

    def forget_old(self) -> None:
        oldest = time.monotonic() - KEPT_SECONDS
        self._owners = {x: owner for x, owner in self._owners.items() if owner.claimed_at > oldest}

    def _require_room(self, connection_id: bytes) -> None:
        if connection_id not in self._owners and len(self._owners) >= MAX_IDS:
            raise OverLimit(f"{MAX_IDS:,} QUIC connection ids are in use; reuse connections")
