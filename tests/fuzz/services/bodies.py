"""What all services share: JSON, compression, events and WebSocket frames."""

import gzip
import json
import zlib
from contextlib import suppress

from netjail.services.codings import zstd
from netjail.services.reading import Unreadable
from netjail.wire import WireError
from netjail.wire.websocket import parse_head
from tests.fuzz.registry import target
from tests.unit.services.test_reading import body_of, read, small_windows, written
from tests.unit.wire import test_sse

_DECOMPRESS = {"gzip": gzip.decompress, "deflate": zlib.decompress, "zstd": zstd.decompress}


@target(b'{"a": [1.5e3, null, {"b": "%b"}], "c": {}}' % (rb"\ud83d\ude00 \\ \u00e9 " * 9))
def strict_json(data):
    """What it takes, Python reads alike. Small windows make it take no more than large ones."""
    for depth in None, 1:
        try:
            with small_windows():
                value = read(data, depth=depth)
        except Unreadable:
            continue
        assert read(data) == json.loads(data)
        assert depth or value == json.loads(data)
        assert json.loads(written(value)) == json.loads(data)


@target(gzip.compress(b"abc" * 99), zlib.compress(b"abc" * 99), zstd.compress(b"abc" * 99))
def content_coding(data):
    for coding, decompress in _DECOMPRESS.items():
        with suppress(Unreadable):
            assert body_of(data, coding) == decompress(data)


@target(test_sse.STREAM)
def server_sent_events(data):
    assert test_sse.split(data, 1) == test_sse.split(data, 3) == test_sse.split(data, len(data) + 1)


@target(b"\x81\x82abcdxy", b"\x02\xfe\x01\x00abcd", b"\x89\x80abcd")
def websocket_frame(data):
    for is_in_message in False, True:
        with suppress(WireError):
            if head := parse_head(data, is_in_message):
                assert parse_head(head.raw, is_in_message) == head
                assert head.unmasked(head.unmasked(data, 1), 1) == data
