"""Cuts a stream of server-sent events (WHATWG HTML 9.2) into events, without changing a byte."""

import re

_LINE_END = rb"(?:\r\n|\n|\r(?!\n))"
_EVENT_END = re.compile(_LINE_END * 2)
_BOM = b"\xef\xbb\xbf"


class EventSplitter:
    def __init__(self) -> None:
        self.pending = bytearray()  # clients drop an event that the stream's end cuts short
        self._ended_in_cr = False

    def feed(self, data: bytes) -> list[bytes]:
        """The events that are now whole. A late LF, of the last one's CRLF, comes as one too."""
        pending, events, start = self.pending, [], 0
        if self._ended_in_cr and data.startswith(b"\n"):
            events, data, self._ended_in_cr = [b"\n"], data[1:], False
        searched = max(0, len(pending) - 3)
        pending += data
        for end in _EVENT_END.finditer(pending, searched):
            events.append(bytes(memoryview(pending)[start : end.end()]))
            start = end.end()
        del pending[:start]
        if data:
            self._ended_in_cr = not pending and data.endswith(b"\r")
        return events


def data_of(event: bytes) -> bytes:
    lines = filter(_is_data, event.removeprefix(_BOM).splitlines())
    return b"\n".join(line[5:].removeprefix(b" ") for line in lines)


def with_data(event: bytes, data: bytes) -> bytes:
    """Its name, id and comments stay."""
    kept = [line for line in event.removeprefix(_BOM).splitlines() if line and not _is_data(line)]
    return b"\n".join([*kept, *(b"data: " + line for line in data.splitlines()), b"", b""])


def _is_data(line: bytes) -> bool:
    return line == b"data" or line.startswith(b"data:")
