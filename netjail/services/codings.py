"""Undoes a Content-Encoding in small steps, however much a few bytes stand for."""

import sys
import zlib
from collections.abc import Collection, Iterator
from typing import Any

from netjail.services.reading import STEP_BYTES, Buffer, Unreadable
from netjail.text import inert
from netjail.wire.http import Headers, values

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CODINGS = ("gzip", "deflate", "zstd")
_OUTPUT_BYTES = 8 * STEP_BYTES
_ZSTD_WINDOW_LOG = 23  # RFC 9659


class Decoder:
    """It takes one stream and nothing after it, since servers differ over what follows."""

    def __init__(self, headers: Headers, accepted: Collection[str]) -> None:
        coding = b",".join(values(headers, b"content-encoding")).decode("latin-1").lower()
        self.is_plain = coding in ("", "identity")
        if not self.is_plain and not (coding in accepted and coding in CODINGS):
            raise Unreadable(f"the body is compressed as {inert(coding[:20])}; send it plain")
        self._coding = coding
        self.held = 0 if self.is_plain else 1 << (_ZSTD_WINDOW_LOG if coding == "zstd" else 16)
        self._state: Any = None
        if coding == "zstd":
            limit = {zstd.DecompressionParameter.window_log_max: _ZSTD_WINDOW_LOG}
            self._state = zstd.ZstdDecompressor(options=dict(limit.items()))
        elif not self.is_plain:
            self._state = zlib.decompressobj(zlib.MAX_WBITS + 16 * (coding == "gzip"))

    def feed(self, data: Buffer) -> Iterator[bytes]:
        """One piece for each step of work, so some may be empty."""
        for start in range(0, len(data), STEP_BYTES):
            piece = bytes(data[start : start + STEP_BYTES])
            yield from [piece] if self.is_plain else self._expand(piece)

    def finish(self) -> None:
        if not (self.is_plain or self._state.eof):
            raise self._damaged()

    def _expand(self, data: bytes) -> Iterator[bytes]:
        state = self._state
        while True:
            try:
                output = state.decompress(data, _OUTPUT_BYTES)
            except (zlib.error, zstd.ZstdError, EOFError):
                raise self._damaged() from None
            if state.unused_data:
                raise self._damaged()
            yield output
            data = getattr(state, "unconsumed_tail", b"")  # zstd keeps its own
            if state.eof or not (data or len(output) == _OUTPUT_BYTES):
                return

    def _damaged(self) -> Unreadable:
        return Unreadable(f"the body is not one whole {self._coding} stream; send it plain")
