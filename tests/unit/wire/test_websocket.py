import pytest
from websockets.frames import Frame, Opcode

from netjail.wire import WireError
from netjail.wire.websocket import TEXT, parse_head, servers_frame


@pytest.mark.parametrize("size", [0, 125, 126, 65_535, 65_536])
def test_frames_agree_with_the_websockets_library(size):
    data = (b"abcdefg" * size)[:size]
    sent = Frame(Opcode.TEXT, data).serialize(mask=True)
    head = parse_head(sent, is_in_message=False)
    assert (head.size, head.unmasked(sent[len(head.raw) + 3 :], 3)) == (size, data[3:])
    assert parse_head(head.raw[:-1], is_in_message=False) is None
    assert servers_frame(TEXT, data) == Frame(Opcode.TEXT, data).serialize(mask=False)


@pytest.mark.parametrize(
    ("start", "is_in_message"),
    [
        (b"\xc1\x80", False),  # compressed
        (b"\x81\x00", False),  # not masked
        (b"\x80\x80", False),  # continues nothing
        (b"\x81\x80", True),  # begins within another
        (b"\x83\x80", False),  # reserved
        (b"\x09\x80", False),  # a split ping
        (b"\x89\xfe", False),  # a long ping
    ],
)
def test_an_odd_frame_is_refused(start, is_in_message):
    with pytest.raises(WireError):
        parse_head(start, is_in_message)
