"""Everything that a determined client could make of the bytes that it got."""

import re
import zlib
from collections import defaultdict
from contextlib import suppress
from io import BytesIO

from hpack import Decoder

from tests.integration.model import http2_frames as frames


def readings(received, is_http2):
    """Pairs of how the bytes were read, and what came of it."""
    decoded = _http2_parts(received) if is_http2 else _dechunked_bodies(received)
    for how, data in [("raw", received), *decoded]:
        yield how, data
        for start in re.finditer(rb"\x1f\x8b\x08", data):
            with suppress(zlib.error):
                yield f"{how}, gunzipped", zlib.decompressobj(31).decompress(data[start.start() :])


def _dechunked_bodies(received):
    """Whatever follows an empty line is tried as chunks, no matter what the head said."""
    stream = BytesIO(received)
    for head_end in re.finditer(rb"\r\n\r\n", received):
        stream.seek(head_end.end())
        body = b""
        with suppress(ValueError):
            while size := int(stream.readline().partition(b";")[0].lstrip(b"z"), 16):
                body += stream.read(min(size, len(received)))
                stream.readline()
        yield "de-chunked", body


def _http2_parts(received):
    decoder = Decoder(max_header_list_size=2**30)
    block, bodies = b"", defaultdict(bytes)
    for frame in frames.take_frames(bytearray(received)):
        if frame.kind == frames.DATA:
            bodies[frame.stream_id] += frame.content
        elif frame.kind in (frames.HEADERS, frames.CONTINUATION):
            block += frame.content
            if frame.flags & frames.END_HEADERS:
                yield "HPACK-decoded", b"\n".join(map(b": ".join, decoder.decode(block, raw=True)))
                block = b""
    for body in bodies.values():
        yield "DATA joined", body
