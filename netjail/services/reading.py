"""What all readers of a body share."""

from typing import Protocol

MIB = 1024 * 1024
STEP_BYTES = 32 * 1024
Buffer = bytes | bytearray | memoryview


class Unreadable(Exception):
    """It cannot be read in exactly one way. The message gives the cause and the fix."""


class TooLarge(Unreadable):
    def __init__(self, limit: int) -> None:
        super().__init__(f"a body may have {limit:,} bytes here; send less at once")


class Pace(Protocol):
    async def __call__(self, held: int = 0) -> None:
        """Await it every millisecond or so. `held` is how many more bytes are now in memory."""
