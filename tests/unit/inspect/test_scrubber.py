from base64 import b64encode
from types import SimpleNamespace
from urllib.parse import quote_plus

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from netjail.relay.inspect.handlers import Secrets
from netjail.relay.inspect.scrubber import Escaped, Messages, Scrubber, grpc_size, websocket_size
from netjail.relay.vault import Credential
from tests.unit.wire.inputs import with_pieces

SECRET, PLACEHOLDER = b"ssecrets", b"XXXXXXXX"
texts = st.lists(st.sampled_from([SECRET, SECRET[:4], b"s", b"-"]), max_size=8).map(b"".join)


@given(with_pieces(texts))
def test_splitting_makes_no_difference(case):
    data, pieces = case
    scrubber = Scrubber({SECRET: PLACEHOLDER})
    scrubbed = b"".join(map(scrubber.feed, pieces)) + scrubber.flush()
    assert scrubbed == data.replace(SECRET, PLACEHOLDER)


def test_only_a_possible_start_is_held_back():
    scrubber = Scrubber({SECRET: PLACEHOLDER})
    assert scrubber.feed(b"data: ss\n\n") == b"data: ss\n\n"
    assert scrubber.feed(b"data: ssec") == b"data: "


@given(st.lists(st.text("secrt -\n!", max_size=7).map(str.encode), max_size=5))
def test_what_is_held_back_says_nothing_of_the_secret(pieces):
    assume(SECRET not in b"".join(pieces))  # a whole echo shows by its mask anyway
    ours, another = Scrubber({SECRET: PLACEHOLDER}), Scrubber({b"Z0123456": PLACEHOLDER})
    assert [len(ours.feed(each)) for each in pieces] == [len(another.feed(each)) for each in pieces]


@pytest.mark.parametrize("guess", [b"ssec", b"ssex"])
def test_a_right_guess_is_held_like_a_wrong_one(guess):
    assert Scrubber({SECRET: PLACEHOLDER}).feed(b"echo: " + guess) == b"echo: "


def test_a_secret_with_spaces_and_signs_is_held_too():
    scrubber = Scrubber({b"a b!c d?": PLACEHOLDER})
    assert scrubber.feed(b"\na b!") + scrubber.feed(b"c d?\n") == b"\n" + PLACEHOLDER + b"\n"


@pytest.mark.parametrize(
    ("size_of", "header"),
    [
        (grpc_size, b"\0\0\0\0\x0a"),
        (websocket_size, b"\x81\x0a"),
        (websocket_size, b"\x81\x7e\0\x0a"),
    ],
)
def test_the_end_of_a_message_is_not(size_of, header):
    scrubber = Scrubber({SECRET: PLACEHOLDER})
    scrubber.messages = Messages(size_of)
    for _ in range(2):
        sent = b"".join(scrubber.feed(bytes([byte])) for byte in header + SECRET + b"-s")
        assert sent == header + PLACEHOLDER + b"-s"


@pytest.mark.parametrize(
    ("secret", "form"),
    [
        (b"one/two/three", rb"one\/two\/three"),
        (b"+one+two+three+", rb"\u002Bone\u002Btwo\u002Bthree\u002B"),
        (b"one/two+three=", b"one%2Ftwo%2Bthree%3D"),
        (b"one/two+three=", b"one/two%2bthree%3d"),
        (b"pass!word@(1)", b"pass!word%40(1)"),
        (b"abc8Q~one*two", b"abc8Q%7Eone*two"),
        (b'a "b" <c> d', rb"a \"b\" \u003cc\u003e d"),
    ],
)
def test_an_escaped_echo_is_masked_however_it_is_cut(secret, form):
    swaps, data = {secret: b"X" * len(secret)}, b'["%b"]' % form
    for size in range(1, len(data)):
        scrubber = Scrubber(swaps, Escaped(swaps))
        pieces = [scrubber.feed(data[at : at + size]) for at in range(0, len(data), size)]
        assert b"".join(pieces) + scrubber.flush() == b'["%b"]' % swaps[secret].ljust(
            len(form), b"0"
        )


def test_what_is_held_back_says_nothing_of_the_signs_in_a_secret():
    scrubbers = (
        Scrubber(x, Escaped(x)) for x in ({SECRET: PLACEHOLDER}, {b"a+b+c/d=": PLACEHOLDER})
    )
    assert len({len(x.feed(rb"z\/" * 100)) for x in scrubbers}) == 1


def _echo_of_basic(user, write):
    """The scrubber for a request with Basic credentials, and the server's echo of them."""
    credential = Credential(b"real-secret-v?~?", b"stand-in", b"stand-in00000000", None, False)
    sent = [(b"authorization", b"Basic " + b64encode(user + b":stand-in"))]
    exchange = SimpleNamespace(headers=sent)
    Secrets([credential]).on_request(exchange)
    return exchange.filter, write(exchange.headers[0][1].split()[1].decode()).encode()


@pytest.mark.parametrize("user", [b"a", b"ab", b"abc"])
@pytest.mark.parametrize("write", [str, quote_plus, lambda x: x.replace("/", r"\/")])
def test_an_echo_of_basic_credentials_shows_neither_end_of_the_secret(user, write):
    echo = _echo_of_basic(user, write)[1]
    masked = b64encode(user + b":stand-in00000000").ljust(len(echo), b"0")
    for cut in range(len(echo)):
        scrubber = _echo_of_basic(user, write)[0]
        assert scrubber.feed(echo[:cut]) + scrubber.feed(echo[cut:] + b"\n") == masked + b"\n"


def test_vast_basic_credentials_keep_the_placeholder():
    assert _echo_of_basic(b"?" * 2000, str)[1] == b64encode(b"?" * 2000 + b":stand-in")
