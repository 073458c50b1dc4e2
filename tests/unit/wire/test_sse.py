from hypothesis import given
from hypothesis import strategies as st

from netjail.wire.sse import EventSplitter, data_of, with_data

STREAM = b"\xef\xbb\xbfdata: a\r\ndata:b\r\n\r\n: ping\n\nid: 1\rdata\rdata:  c\r\rdata: cut"


def split(stream, size):
    splitter = EventSplitter()
    pieces = (stream[at : at + size] for at in range(0, len(stream), size))
    events = [event for piece in pieces for event in splitter.feed(piece)]
    assert b"".join(events) + splitter.pending == stream
    return [data for data in map(data_of, events) if data]


@given(st.integers(1, len(STREAM)))
def test_events_are_the_same_however_the_stream_is_cut(size):
    assert split(STREAM, size) == [b"a\nb", b"\n c"]


def test_new_data_stays_within_its_event():
    event = with_data(b"event: x\r\ndata: old\r\nid: 1\r\n\r\n", b"a\n\nb")
    assert event == b"event: x\nid: 1\ndata: a\ndata: \ndata: b\n\n"
