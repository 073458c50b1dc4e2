"""Strategies for damaged and split input."""

from itertools import pairwise

from hypothesis import strategies as st

from netjail.wire import WireError


@st.composite
def damaged(draw, originals):
    data = bytearray(draw(originals))
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, len(data)))
        data[at : at + draw(st.integers(0, 2))] = draw(st.binary(max_size=2))
    return bytes(data)


@st.composite
def with_pieces(draw, inputs):
    data = draw(inputs)
    cuts = sorted(draw(st.sets(st.integers(0, len(data)), max_size=8)) | {0, len(data)})
    return data, [data[start:end] for start, end in pairwise(cuts)]


def assert_split_makes_no_difference(read, data, pieces):
    """Any exception but WireError fails the test too."""

    def outcome(parts):
        try:
            return read(parts)
        except WireError:
            return WireError

    bytewise = [data[at : at + 1] for at in range(len(data))]
    assert outcome([data]) == outcome(pieces) == outcome(bytewise)
