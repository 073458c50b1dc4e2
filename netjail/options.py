"""What one run is asked to do, beyond its policy."""

from typing import NamedTuple


class Options(NamedTuple):
    command: list[str]
    log: str | None = None
    user: str | None = None
    name: str | None = None
    quiet: bool = False
