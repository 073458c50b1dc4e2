import asyncio

import pytest

from netjail.net.errors import Outage, OverLimit
from tests.unit.relay.rig import METADATA, PRIVATE, PUBLIC, Rig, rulebook_for

NAME = "a.example.com"
STAND_IN = "198.19.0.1"
PROXY = {"proxy": "http://proxy.test:3128"}


def look_up(rig, *question):
    return asyncio.run(rig.look_up(*question))


@pytest.mark.parametrize(
    ("more", "resolves_to", "answer", "refusals"),
    [
        ({}, [PUBLIC], ("NOERROR", [PUBLIC]), []),
        ({}, [PRIVATE, PUBLIC], ("NOERROR", [PUBLIC]), []),
        ({}, ["2606:2800:220:1::10"], ("NOERROR", []), []),
        ({}, [], ("NXDOMAIN", []), []),
        ({}, [PRIVATE], ("NXDOMAIN", []), ["private"]),
        ({}, [METADATA], ("NXDOMAIN", []), ["metadata"]),
        ({}, Outage("down"), ("SERVFAIL", []), []),
        ({}, OverLimit("busy"), ("SERVFAIL", []), ["limit"]),
        ({"allow": [{"host": NAME, "private": True}]}, [PRIVATE], ("NOERROR", [STAND_IN]), []),
        (PROXY, [], ("NOERROR", [STAND_IN]), []),
        (PROXY, [PUBLIC, PRIVATE], ("NXDOMAIN", []), ["private"]),
    ],
)
def test_an_allowed_name(more, resolves_to, answer, refusals):
    rig = Rig(rulebook_for(**{"allow": [NAME]} | more), {NAME: resolves_to})
    assert (look_up(rig, NAME), rig.refusals) == (answer, refusals)


@pytest.mark.parametrize(
    ("name", "kind", "answer", "refusals"),
    [
        ("evil.example", "A", ("NXDOMAIN", []), ["not-allowed"]),
        ("evil.example", "TXT", ("NXDOMAIN", []), ["not-allowed"]),
        ("evil.example", "HTTPS", ("NXDOMAIN", []), ["not-allowed"]),
        ("metadata.google.internal", "A", ("NXDOMAIN", []), ["metadata"]),
        ("0xa9fea9fe", "A", ("NXDOMAIN", []), ["metadata"]),
        (PUBLIC, "A", ("NXDOMAIN", []), ["no-name"]),
        ("a b.example.com", "A", ("NXDOMAIN", []), ["malformed"]),
        ("4.3.2.1.in-addr.arpa", "PTR", ("NXDOMAIN", []), ["unsupported"]),
        (NAME, "HTTPS", ("NOERROR", []), []),
        (f"_https._tcp.{NAME}", "SRV", ("NOERROR", []), []),
        ("app.localhost", "AAAA", ("NOERROR", ["::1"]), []),
        ("proxy.test", "A", ("NOERROR", [STAND_IN]), []),
        (".", "NS", ("NOERROR", []), []),
    ],
)
def test_a_question_that_never_leaves(name, kind, answer, refusals):
    rig = Rig(rulebook_for(allow=[NAME], **PROXY))
    assert (look_up(rig, name, kind), rig.refusals, rig.zone.asked) == (answer, refusals, [])


@pytest.mark.parametrize(
    ("rule", "address"),
    [
        ("b.example.com", PUBLIC),
        ("b.example.com:22", STAND_IN),
        ("https://b.example.com/a", STAND_IN),
    ],
)
def test_two_names_share_an_address_only_if_they_are_treated_alike(rule, address):
    rig = Rig(rulebook_for(allow=[NAME, rule]))

    async def both():
        return [await rig.look_up(name) for name in (NAME, "b.example.com")]

    assert asyncio.run(both()) == [("NOERROR", [PUBLIC]), ("NOERROR", [address])]
