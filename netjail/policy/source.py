"""Where in the jail a flow comes from. A program can lie about it, so no rule depends on it."""

from typing import NamedTuple


class Process(NamedTuple):
    pid: int  # as the jail sees it
    name: str  # as ps shows it, which for a script is the script's
    program: str | None  # the executable's path
    parents: tuple[str, ...]  # their names, the nearest first


class Source(NamedTuple):
    flow: int | None = None  # a number for each connection
    process: Process | None = None


UNKNOWN_SOURCE = Source()
