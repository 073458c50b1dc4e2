import pytest
from hyperframe.frame import ContinuationFrame, DataFrame, HeadersFrame, PingFrame, SettingsFrame

from netjail.wire import WireError
from netjail.wire.http2 import MAX_FRAME_BYTES, batch_size

PING = PingFrame(0).serialize()
HEAD = HeadersFrame(1, b"head", flags=["END_HEADERS"]).serialize()
HEAD_START = HeadersFrame(1, b"head").serialize()
HEAD_END = ContinuationFrame(1, b"end", flags=["END_HEADERS"]).serialize()


@pytest.mark.parametrize(
    ("batch", "rest"),
    [
        (b"", PING[:-1]),
        (PING, PING[:5]),
        (PING, HEAD_START + HEAD_END[:-1]),
        (PING + HEAD_START + HEAD_END, b""),
        (PING * 32, PING),
        (HEAD * 2, HEAD),
        (DataFrame(1, bytes(MAX_FRAME_BYTES)).serialize() * 16, b""),
    ],
    ids=range(7),
)
def test_a_batch_is_a_few_whole_frames_and_heads(batch, rest):
    assert batch_size(batch + rest) == len(batch)


@pytest.mark.parametrize(
    "start",
    [
        DataFrame(1, bytes(MAX_FRAME_BYTES + 1)).serialize()[:9],
        SettingsFrame(settings=dict.fromkeys(range(100, 133), 0)).serialize()[:9],
        HEAD_START + (ContinuationFrame(1, bytes(MAX_FRAME_BYTES)).serialize() * 4)[:-16000],
        HEAD_START + ContinuationFrame(1).serialize() * 100,
    ],
    ids=["frame", "settings", "head", "endless head"],
)
def test_too_much_is_refused_before_it_has_come(start):
    with pytest.raises(WireError):
        batch_size(start)
