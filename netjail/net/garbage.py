"""Runs a full garbage collection only when ended connections have left enough to collect.

One holds up every connection, for longer the more there are. Python would start one whenever
their number grows, when there is nothing to find.
"""

import gc

_MAX_BYTES = 32 * 1024 * 1024
_RARELY = 500  # Python's own threshold is 10


class Garbage:
    def __init__(self) -> None:
        self.size = 0
        self._survived = 0
        gc.set_threshold(*gc.get_threshold()[:2], _RARELY)

    def collect_if_due(self) -> None:
        self._survived = min(self._survived, self.size)
        if self.size - self._survived > _MAX_BYTES:
            gc.collect()
            self._survived = self.size


class Remains:
    """Given to an object whose work is over. It counts as garbage until that object is freed."""

    def __init__(self, garbage: Garbage, size: int) -> None:
        self._garbage, self._size = garbage, size
        garbage.size += size

    def __del__(self) -> None:
        self._garbage.size -= self._size
