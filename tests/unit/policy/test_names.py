from contextlib import suppress
from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from netjail.policy.addresses import endpoint
from netjail.policy.names import BadName, parse_authority, parse_host


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("API.Example.COM.", "api.example.com"),
        ("Bücher.example", "xn--bcher-kva.example"),
        ("faß.example", "xn--fa-hia.example"),
        ("example\u3002com", "example.com"),
        ("_sip._tcp.example.com", "_sip._tcp.example.com"),
        ("1password.example", "1password.example"),
    ],
)
def test_names_are_normalised(text, name):
    assert parse_host(text) == name


@pytest.mark.parametrize(
    "text", ["2852039166", "0xA9FEA9FE", "0251.0376.0251.0376", "169.254.43518", "169.254.169.254."]
)
def test_every_spelling_of_an_address_is_that_address(text):
    assert parse_host(text) == ip_address("169.254.169.254")


@pytest.mark.parametrize(
    "text",
    ["", ".", "a..b", "a.b..", "a\0.b", "a.b\n", "[a.b]", "a b", "a/b", "[fe80::1%eth0]", "a.1"],
)
def test_refused(text):
    with pytest.raises(BadName):
        parse_host(text)


@given(st.text(max_size=20) | st.text("ab0x1.:[]-_É", max_size=12))
def test_normalising_twice_changes_nothing(text):
    with suppress(BadName):
        host, port = parse_authority(text)
        assert parse_authority(endpoint(host, port)) == (host, port)
