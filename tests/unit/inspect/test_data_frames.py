from hyperframe.frame import DataFrame, PingFrame
from hypothesis import given
from hypothesis import strategies as st

from netjail.relay.http.http2_streams import MAX_JOINED_BYTES, DataJoiner
from tests.unit.wire.inputs import damaged, with_pieces

PING = PingFrame(0).serialize()


def data(stream, content, *flags):
    return DataFrame(stream, content, flags=flags).serialize()


frames = st.one_of(
    st.just(PING),
    st.builds(data, st.sampled_from([1, 3]), st.binary(max_size=12)),
    st.builds(data, st.just(1), st.binary(max_size=3), st.sampled_from(["END_STREAM", "PADDED"])),
)


def joined(pieces):
    joiner = DataJoiner()
    return b"".join(map(joiner.feed, pieces))


def meaning(wire):
    """Each whole frame's type, flags, stream and content, with no cuts in a run of plain data."""
    found = []
    while len(wire) >= (end := 9 + int.from_bytes(wire[:3])):
        head, content, wire = wire[3:9], wire[9:end], wire[end:]
        if head.startswith(b"\0\0") and found and found[-1][0] == head:
            content = found.pop()[1] + content
        found.append((head, content))
    return found


def test_only_neighbours_of_one_stream_are_joined():
    rest = PING + data(1, b"c") + data(3, b"d") + data(3, b"e", "END_STREAM")
    assert joined([data(1, b"a") + data(1, b"b") + rest]) == data(1, b"ab") + rest


def test_a_joined_frame_has_a_limit():
    half = bytes(MAX_JOINED_BYTES // 2)
    assert joined([data(1, half) * 2 + data(1, b"x")]) == data(1, half * 2) + data(1, b"x")


@given(with_pieces(damaged(st.lists(frames).map(b"".join))))
def test_the_meaning_stays_however_the_input_is_split(case):
    wire, pieces = case
    assert meaning(joined(pieces)) == meaning(wire)
