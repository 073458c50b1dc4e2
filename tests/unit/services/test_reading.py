"""Bodies: JSON, compression and character sets."""

import gzip
import json
import tracemalloc
import zlib
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from netjail.services import offline, strict_json
from netjail.services.codings import CODINGS, zstd
from netjail.services.reading import TooLarge, Unreadable
from netjail.services.strict_json import Brief, Raw, read_json, write_json

COMPRESS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstd.compress}
SMALL_WINDOW = 64
TEXTS = st.text(st.sampled_from('a"\\/\n\0é€😀u'), max_size=200)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**9), 10**9) | st.floats(-1e99, 1e99) | TEXTS,
    lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=3), inner),
)


def read(data, **options):
    return offline.run(read_json(data, offline.Given().pace, **options))


def written(value):
    return b"".join(offline.run(write_json(value, offline.Given().pace)))


def small_windows():
    return patch.multiple(strict_json, STEP_BYTES=SMALL_WINDOW, BRIEF_LENGTH=SMALL_WINDOW // 2)


@given(VALUES, st.booleans(), st.sampled_from([None, 1]), st.sampled_from([None, 0, 1, 2]))
def test_it_reads_what_python_reads_wherever_a_window_ends(value, is_ascii, indent, depth):
    data = json.dumps(value, ensure_ascii=is_ascii, indent=indent).encode()
    with small_windows():
        assert read(data) == value
        assert json.loads(written(read(data, depth=depth))) == value


@pytest.mark.parametrize(
    "text",
    [
        *(b'{"a":1,"a":2}', rb'{"a":1,"\u0061":2}', '{"é":1,"\\u00e9":2}'.encode()),
        b'{"a":1,"b":"%b","a":2}' % (b"x" * 99_999),
        *(b"NaN", b"-Infinity", b"1e999", b"01", b"1.", b"[1,]", b"{1:1}", b"1 2", b"/**/1"),
        *(b'"\xff"', b'"\xed\xa0\x80"', b'"\n"', rb'"\x"', b"\xef\xbb\xbf1", "1".encode("utf-16")),
        *(b'"%b\n"' % (b"x" * 99_999), b'"%b\\q"' % (b"x" * 99_999), b"0." + b"1" * 99_999),
        b"[" * 99_999 + b"]" * 99_999,
    ],
    ids=lambda text: ascii(text[:20]),
)
@pytest.mark.parametrize("options", [{}, {"depth": 0}, {"brief": True}])
def test_what_has_no_single_reading_is_refused(text, options):
    for document in text, b"[%b%b]" % (b"0," * 50_000, text):
        with pytest.raises(Unreadable):
            read(document, **options)


def test_both_options_save_memory():
    data = json.dumps({"long": "x" * 1_000_000, "many": [[]] * 100_000}).encode()
    source = offline.Given()
    value = offline.run(read_json(data, source.pace, depth=1, brief=True))
    assert (type(value["long"]), type(value["many"]), source.held < 200_000) == (Brief, Raw, True)
    offline.run(read_json(data, source.pace))
    assert source.held > 10_000_000
    with pytest.raises(TypeError):
        written(value)


def body_of(data, coding, limit=10**6, accepted=CODINGS):
    request = offline.request("POST", "/", {"Content-Encoding": coding}, data)
    return offline.run(request.body(limit, accepted))


@pytest.mark.parametrize("coding", COMPRESS)
def test_one_whole_stream_within_the_limit_is_read(coding):
    data = COMPRESS[coding](bytes(10**6))
    assert body_of(data, coding) == bytes(10**6)
    with pytest.raises(TooLarge):
        body_of(data, coding, limit=10**6 - 1)
    for damaged in data[:-1], data + b"x", data + COMPRESS[coding](b""), b"":
        with pytest.raises(Unreadable, match="one whole"):
            body_of(damaged, coding)
    with pytest.raises(Unreadable, match="compressed as"):
        body_of(data, coding, accepted=())


@pytest.mark.parametrize(
    "header",
    [
        {"content-encoding": "br"},
        {"content-encoding": "gzip, gzip"},
        {"content-length": "0" * 30 + "101"},
        {"content-type": "application/json; charset=utf-16"},
        {"content-type": "application/json; charset=utf-8; charset=utf-7"},
        {"content-type": "application/x-www-form-urlencoded"},
    ],
)
def test_some_heads_are_refused_before_the_body_is_read(header):
    request = offline.request("POST", "/", {"content-type": "application/json"} | header, None)
    with pytest.raises(Unreadable):
        offline.run(request.json(100, CODINGS))


def test_the_start_of_a_compressed_body_is_not_read_as_plain():
    with pytest.raises(Unreadable):
        offline.run(offline.request("POST", "/", {"content-encoding": "gzip"}, b"x").start(1))


def json_as(content_type):
    request = offline.request("POST", "/", {"content-type": content_type}, b"{}")
    return offline.run(request.json(100))


@pytest.mark.parametrize(
    "content_type",
    [
        "application/x-www-form-urlencoded+json",
        "application/vnd.urlencoded+json",
        "application/json; x=application/x-www-form-urlencoded",
        "application/json; x=multipart/form-data; boundary=a",
    ],
)
def test_no_type_of_json_holds_the_name_of_another(content_type):
    with pytest.raises(Unreadable):
        json_as(content_type)


@pytest.mark.parametrize("kind", ["JSON", "vnd.git-lfs+json", "vnd.github.v3+json"])
@pytest.mark.parametrize("rest", ["", ";charset=UTF-8", ' ; charset="utf-8"'])
def test_the_types_that_clients_send_are_read(kind, rest):
    assert json_as(f"application/{kind}{rest}") == {}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(["x" * 20_000 + "😀"] * 50),
        json.dumps("x" * 1_000_000 + "😀"),
        "[" + ",".join(['{"ab":' * 20 + "0" + "}" * 20] * 1000) + "]",
    ],
    ids=["escaped wide characters", "one in a long string", "nested objects"],
)
def test_all_that_is_parsed_is_counted(text):
    source, data = offline.Given(), text.encode()
    tracemalloc.start()
    try:
        offline.run(read_json(data, source.pace))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < source.held + 16 * strict_json.STEP_BYTES
