"""Reads logs line by line, so their size does not matter."""

import gzip
import os
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from io import BufferedReader

from netjail.audit.events import Event, from_line
from netjail.errors import NetjailError
from netjail.linux.paths import Resolver
from netjail.text import printable

MAX_LINE_BYTES = 1024 * 1024
_FOLLOW_SECONDS = 0.1
_START_BYTES = 256


class LogReader:
    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self._events = 0
        self.skipped_lines = 0

    def events(self, follow: bool = False) -> Iterator[Event]:
        return self._events_in(self._lines_as_they_come()) if follow else self._events_so_far()

    def _events_in(self, lines: Iterable[bytes]) -> Iterator[Event]:
        for line in lines:
            if event := from_line(line):
                self._events += 1
                yield event
            elif line.strip():
                self.skipped_lines += 1

    def _events_so_far(self) -> Iterator[Event]:
        """A log with no event is an error, since an empty report says that nothing was blocked."""
        for path in self._paths:
            events, skipped_lines = self._events, self.skipped_lines
            with closing(_LogFile(path)) as file:  # there may be more logs than descriptors
                yield from self._events_in(file.whole_lines())
                yield from self._events_in([file.unfinished])
            if self._events == events and self.skipped_lines > skipped_lines:
                raise _not_a_log(path)
        if not self._events:
            raise NetjailError("the log is empty; name one that a jail has written with --log")

    def _lines_as_they_come(self) -> Iterator[bytes]:
        with ExitStack() as stack:
            files = [stack.enter_context(closing(_LogFile(path))) for path in self._paths]
            while True:
                for file in files:
                    yield from file.follow()
                time.sleep(_FOLLOW_SECONDS)


class _LogFile:
    def __init__(self, path: str) -> None:
        self.unfinished = b""
        self._path = path
        self._file = _open(path)
        self._start = b""  # by which a truncation shows, even if the file has grown again

    def whole_lines(self) -> Iterator[bytes]:
        while (line := self.unfinished + self._read_line()).endswith(b"\n"):
            self.unfinished = b""
            yield line
        self.unfinished = line
        if len(line) >= MAX_LINE_BYTES:
            raise NetjailError(f"{printable(self._path)} is not a netjail log; name one")

    def follow(self) -> Iterator[bytes]:
        """The new lines, also if the file was truncated or another has taken its name."""
        if self._file.seekable():
            start = os.pread(self._file.fileno(), _START_BYTES, 0)
            if not start.startswith(self._start):
                self._file.seek(0)
                self.unfinished = b""
            self._start = start
        is_replaced = self._is_replaced()  # first, so that the old file's last lines are read
        yield from self.whole_lines()
        if is_replaced:
            with suppress(NetjailError):  # it may not have its owner and mode yet
                self._file, old = _open(self._path), self._file
                old.close()
                self.unfinished = self._start = b""

    def close(self) -> None:
        self._file.close()

    def _read_line(self) -> bytes:
        try:
            return self._file.readline(MAX_LINE_BYTES)
        except (OSError, EOFError, zlib.error) as error:
            cause = f"{printable(self._path)} is cut off or damaged ({printable(str(error))})"
            raise NetjailError(f"{cause}; use a whole copy") from None

    def _is_replaced(self) -> bool:
        with suppress(OSError):
            return not os.path.samestat(os.fstat(self._file.fileno()), os.stat(self._path))
        return False


def _not_a_log(path: str) -> NetjailError:
    return NetjailError(
        f"{printable(path)}: no line of it is an event; "
        "name a log that netjail wrote, and end its name in .gz if it is gzipped"
    )


def _open(path: str) -> BufferedReader | gzip.GzipFile:
    label = f"the log {printable(path)}"
    try:
        descriptor = Resolver().open("/dev/stdin" if path == "-" else path, os.O_RDONLY, label)
        file = os.fdopen(descriptor, "rb")
        return gzip.GzipFile(fileobj=file) if path.endswith(".gz") else file
    except OSError as error:
        message = f"cannot read {label}: {error.strerror}; check the path"
        raise NetjailError(message) from None
