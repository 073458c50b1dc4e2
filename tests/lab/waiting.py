"""Waiting on conditions, not for lengths of time."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Stretches every limit on waiting, for a slow machine such as an emulated one.
TIME_SCALE = int(os.environ.get("LAB_TIME_SCALE", "1"))


def wait_until(condition: Callable[[], T], what: str, timeout: float = 30) -> T:
    """Return the condition's first true value."""
    timeout *= TIME_SCALE
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.01)
    return value
