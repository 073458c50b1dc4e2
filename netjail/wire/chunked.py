"""Follows a chunked body (RFC 9112 7.1) to find its end, without changing a byte."""

import re
from collections.abc import Callable

from netjail.wire import WireError

MAX_LINE_BYTES = 8 * 1024
MAX_TRAILER_BYTES = 64 * 1024
_SIZE_LINE = re.compile(rb"([0-9A-Fa-f]{1,16})[ \t]*(?:;[\t\x20-\x7e]*)?\r\n")
_TRAILER_LINE = re.compile(rb"([-!#$%&'*+.^_`|~0-9A-Za-z]+):[\t\x20-\x7e\x80-\xff]*\r\n")
# Some servers merge trailers into the head, where these would change its meaning.
_BANNED_TRAILERS = (b"host", b"content-length", b"transfer-encoding")


class ChunkedBody:
    def __init__(self, check_trailer: Callable[[bytes], None] = lambda name: None) -> None:
        """`check_trailer` is given each trailer's name, in lower case, and may raise."""
        self._check_trailer = check_trailer
        self.done = False
        self.is_past_data = False
        self.data_left = 0  # of the current chunk; the caller may pass these on unseen
        self._on_line: Callable[[bytes], None] = self._size_line
        self._trailer_bytes = 0

    def scan(self, buffer: bytes | bytearray) -> int:
        """How many leading bytes belong to the body and are safe to forward."""
        at = 0
        while not self.done and at < len(buffer):
            if self.data_left:
                step = min(self.data_left, len(buffer) - at)
                self.data_left -= step
                at += step
                continue
            end = buffer.find(b"\n", at, at + MAX_LINE_BYTES) + 1
            if not end:
                if len(buffer) - at >= MAX_LINE_BYTES:
                    raise WireError("a line in a chunked body is too long")
                break
            self._on_line(bytes(buffer[at:end]))
            at = end
        return at

    def _size_line(self, line: bytes) -> None:
        match = _SIZE_LINE.fullmatch(line)
        if match is None:
            raise WireError("a chunk's size line is invalid")
        self.data_left = int(match[1], 16)
        self.is_past_data = not self.data_left
        self._on_line = self._chunk_end if self.data_left else self._trailer_line

    def _chunk_end(self, line: bytes) -> None:
        if line != b"\r\n":
            raise WireError("a chunk is longer than it said")
        self._on_line = self._size_line

    def _trailer_line(self, line: bytes) -> None:
        if line == b"\r\n":
            self.done = True
            return
        self._trailer_bytes += len(line)
        match = _TRAILER_LINE.fullmatch(line)
        if not match or match[1].lower() in _BANNED_TRAILERS:
            raise WireError("a trailer is invalid")
        self._check_trailer(match[1].lower())
        if self._trailer_bytes > MAX_TRAILER_BYTES:
            raise WireError("the trailers are too long")
