"""Reads logs line by line, so their size does not matter."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import BinaryIO

from netjail.audit.events import Event, from_line
from netjail.errors import NetjailError
from netjail.text import printable

MAX_LINE_BYTES = 1024 * 1024
_FOLLOW_SECONDS = 0.1


class LogReader:
    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self.skipped_lines = 0

    def events(self, follow: bool = False) -> Iterator[Event]:
        with ExitStack() as stack:
            unfinished = {stack.enter_context(_open(path)): b"" for path in self._paths}
            while True:
                for file, start in unfinished.items():
                    while (line := start + file.readline(MAX_LINE_BYTES)).endswith(b"\n"):
                        start = b""
                        yield from self._parse(line)
                    unfinished[file] = line
                    if len(line) >= MAX_LINE_BYTES:
                        raise NetjailError(f"{printable(file.name)} is not a netjail log")
                if not follow:
                    break
                time.sleep(_FOLLOW_SECONDS)
            for line in unfinished.values():
                yield from self._parse(line)

    def _parse(self, line: bytes) -> Iterator[Event]:
        if event := from_line(line):
            yield event
        elif line.strip():
            self.skipped_lines += 1


def _open(path: str) -> BinaryIO:
    try:
        return open("/dev/stdin" if path == "-" else path, "rb")
    except OSError as error:
        message = f"cannot read the log {printable(path)}: {error.strerror}; check the path"
        raise NetjailError(message) from None
