from base64 import b64encode

import pytest

from netjail import Policy, SetupError
from netjail.config.model import plan_of
from netjail.relay.inspect.scrubber import Scrubber
from netjail.relay.vault import brings_other_credentials, open_vault, swap_in

SECRETS = plan_of(Policy(secrets={"TOKEN": {"hosts": ["a.example"]}})).secrets
VALUE = b"sk-0123456789-abcdefghijklmnop"
TOKEN = open_vault(SECRETS, {"TOKEN": VALUE.decode()})["TOKEN"]
OURS = TOKEN.placeholder


def basic(pair):
    return b"Basic " + b64encode(pair)


def test_the_value_goes_into_headers_and_basic_credentials():
    headers = [
        (b"x-api-key", OURS),
        (b"authorization", basic(b"me:" + OURS)),
        (b":path", b"/" + OURS),
    ]
    swapped, _ = swap_in([TOKEN], headers)
    assert [value for _, value in swapped] == [VALUE, basic(b"me:" + VALUE), b"/" + OURS]


def test_past_four_basic_fields_the_placeholder_goes_out():
    headers = [(b"x-login", basic(b"user%d:" % number + OURS)) for number in range(6)]
    swapped, _ = swap_in([TOKEN], headers)
    assert swapped[3] == (b"x-login", basic(b"user3:" + VALUE))
    assert swapped[4:] == headers[4:]


@pytest.mark.parametrize("user", [b"a:", b"ab:", b"abc:"])
def test_basic_credentials_echoed_by_a_later_answer_are_hidden(user):
    _, swaps = swap_in([TOKEN], [])
    echoed = b64encode(user + VALUE)
    assert echoed[8:-4] not in Scrubber(swaps).whole(echoed)


@pytest.mark.parametrize(
    ("headers", "query", "expected"),
    [
        ([], "page=2&page_token=x", False),
        ([(b"authorization", b"Bearer " + OURS)], "", False),
        ([(b"authorization", basic(OURS + b":x-oauth-basic"))], "", False),
        ([(b"authorization", b"Bearer theirs")], "", True),
        ([(b"authorization", b"Bearer theirs " + OURS)], "", True),
        ([(b"authorization", basic(OURS + b":theirs"))], "", True),
        ([(b"authorization", b"Bearer " + OURS), (b"x-api-key", b"theirs")], "", True),
        ([], "a=1&access_token=theirs", True),
    ],
)
def test_other_credentials(headers, query, expected):
    assert brings_other_credentials([TOKEN], headers, query) == expected


@pytest.mark.parametrize("value", ["", "short", "two\r\nlines-of-text"])
def test_an_unusable_value_is_refused_without_being_shown(value):
    with pytest.raises(SetupError, match="TOKEN") as error:
        open_vault(SECRETS, {"TOKEN": value})
    assert not value or value not in str(error.value)


@pytest.mark.parametrize("value", ["12345678", "a-value-" * 3, "a-long-value-" * 9])
def test_the_placeholder_says_nothing_of_the_value_and_an_echo_keeps_its_length(value):
    token = open_vault(SECRETS, {"TOKEN": value})["TOKEN"]
    assert token.placeholder == b"netjail_500590707d25210a"  # agents have stored it
    (sent,), swaps = swap_in([token], [(b"authorization", basic(b"me:" + token.placeholder))])
    for echo in value.encode(), sent[1]:
        assert len(Scrubber(swaps).whole(echo)) == len(echo)
        assert Scrubber(swaps).whole(echo) != echo
    echoed = Scrubber(swaps).whole(value.encode())
    assert swap_in([token], [(b"x-key", echoed)])[0] == [(b"x-key", value.encode())]


def test_a_placeholder_that_holds_the_value_is_refused():
    policy = Policy(secrets={"TOKEN": {"hosts": ["a.example"], "placeholder": VALUE.decode()}})
    with pytest.raises(SetupError, match="holds its real value"):
        open_vault(plan_of(policy).secrets, {"TOKEN": VALUE.decode()})
