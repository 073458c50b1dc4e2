import asyncio
import re
from ipaddress import ip_address
from types import SimpleNamespace

import pytest

from netjail.net.errors import Outage, OverLimit
from netjail.policy.flow import Flow
from netjail.policy.target import Target
from netjail.relay.refusals import Refused
from tests.lab import REPOSITORY
from tests.unit.relay.rig import METADATA, OTHER_PUBLIC, OWN, PRIVATE, PUBLIC, Rig, rulebook_for

NAME = "a.example.com"
PROXY = {"proxy": "http://10.9.9.9:3128"}
MANY = [f"93.184.{high}.{low}" for high in (1, 2) for low in range(200)]


def named(name, address=OTHER_PUBLIC, port=443, protocol="tls"):
    return Flow(port, ip_address(address), protocol=protocol).identified_as(name)


def admit(rig, flow):
    """The addresses that may be dialled, or the reason that was put on record."""

    async def attempt():
        try:
            with rig.admission.log.refusals(lambda: flow.target):
                grant = await rig.admission.admit(flow)
        except Refused:
            [reason] = rig.refusals
            return reason
        assert rig.events[-1].port == flow.port  # on record before anything is dialled
        return list(map(str, grant.addresses))

    return asyncio.run(attempt())


@pytest.mark.parametrize(
    ("policy", "resolves_to", "expected"),
    [
        ({"allow": [NAME]}, [PUBLIC], [PUBLIC]),  # and not the address that the client chose
        ({"allow": [NAME]}, [METADATA, PUBLIC, PRIVATE], [PUBLIC]),
        ({"allow": [NAME]}, [METADATA], "metadata"),
        ({"allow": [NAME]}, [PRIVATE], "private"),
        ({"allow": [NAME]}, [OWN], "this-host"),
        ({"allow": [NAME]}, MANY, MANY[:32]),
        ({"allow": [NAME]}, OverLimit("busy"), "limit"),
        ({"allow": [NAME]}, Outage("down"), []),
        ({"allow": [NAME], "deny": [PUBLIC]}, [PUBLIC], "denied"),
        ({"allow": [{"host": NAME, "private": True}]}, [PRIVATE], [PRIVATE]),
        ({"allow": [{"host": NAME, "private": True}]}, [METADATA], "metadata"),
        ({"mode": "audit"}, [PUBLIC], [PUBLIC]),
        ({"mode": "audit"}, [PRIVATE], "private"),
        ({"allow": [NAME], **PROXY}, [PUBLIC, METADATA], "metadata"),
        ({"allow": [NAME], **PROXY}, MANY, "limit"),
        ({"allow": [NAME], **PROXY}, [], []),
    ],
)
def test_a_connection_by_name(policy, resolves_to, expected):
    assert admit(Rig(rulebook_for(**policy), {NAME: resolves_to}), named(NAME)) == expected


@pytest.mark.parametrize(
    ("rule", "address", "port", "expected"),
    [
        ("10.0.0.0/8:22", PRIVATE, 22, [PRIVATE]),
        ("10.0.0.0/8:22", PRIVATE, 23, "private"),
        ("*", PUBLIC, 443, "no-name"),
        ("0.0.0.0/0", METADATA, 80, "metadata"),
        ("0.0.0.0/0", OWN, 80, "this-host"),
        (OWN, OWN, 80, [OWN]),
        ("localhost:5432", "::1", 5432, ["::1", "127.0.0.1"]),
    ],
)
def test_a_connection_by_address(rule, address, port, expected):
    assert admit(Rig(rulebook_for(allow=[rule])), named(None, address, port, "tcp")) == expected


def test_a_blocked_name_is_never_looked_up():
    rig = Rig(rulebook_for(allow=[NAME]))
    assert admit(rig, named("evil.example")) == "not-allowed"
    assert rig.zone.asked == []


def test_an_address_from_our_own_answer_needs_no_second_lookup():
    rig = Rig(rulebook_for(allow=[NAME]))
    rig.admission.book.remember(NAME, [ip_address(OTHER_PUBLIC)])
    assert admit(rig, named(NAME)) == [OTHER_PUBLIC]
    assert rig.zone.asked == []


@pytest.mark.parametrize("resolves_to", [[PUBLIC], []])
def test_a_name_that_is_denied_during_its_lookup_is_refused(resolves_to):
    rig = Rig(rulebook_for(allow=[NAME], **PROXY), {NAME: resolves_to})
    denying = rulebook_for(allow=[NAME], deny=[NAME], **PROXY)
    rig.zone.during_lookup = lambda: setattr(rig.admission, "rulebook", denying)
    assert admit(rig, named(NAME)) == "denied"


def test_through_a_wildcard_an_unresolved_name_does_not_reach_the_proxys_port():
    rig = Rig(rulebook_for(allow=["*.example.com:3128"], **PROXY), {NAME: []})
    assert admit(rig, named(NAME, port=3128, protocol="tcp")) == "proxy-port"


def test_wildcards_admit_only_so_many_names():
    rig = Rig(rulebook_for(allow=["*.example.com", "listed.test"]), max_names=1)
    outcomes = [admit(rig, named(name)) for name in (NAME, NAME, "listed.test", "b.example.com")]
    assert outcomes == [[PUBLIC], [PUBLIC], [PUBLIC], "limit"]


def test_nothing_is_granted_once_the_log_has_failed():
    rig = Rig(rulebook_for(allow=[NAME]))
    rig.recorder.logs.append(SimpleNamespace(has_failed=True, until_room=lambda: asyncio.sleep(0)))
    assert admit(rig, named(NAME)) == "limit"
    assert rig.zone.asked == []


def files_with(pattern):
    files = (REPOSITORY / "netjail").rglob("*.py")
    found = (file for file in files if re.search(pattern, file.read_text()))
    return {str(file.relative_to(REPOSITORY / "netjail")) for file in found}


def test_only_admission_makes_a_grant():
    assert files_with(r"\bGrant\(|replace\((self\.)?grant") == {"relay/admission.py"}


def test_reasons_come_from_the_policy_or_from_the_map_of_failures():
    deciders = files_with(r"\bblock\(|\bDecision\(")
    assert {file for file in deciders if not file.startswith("policy/")} == {"relay/refusals.py"}


def test_a_lookup_that_waits_for_a_thread_is_not_completed_to_a_name_denied_meanwhile():
    rig = Rig(rulebook_for(allow=[NAME]))
    grant = asyncio.run(rig.admission.admit_lookup(Target("dns", NAME)))
    assert grant.may_search(lambda: ["corp.test"])
    rig.admission.rulebook = rulebook_for(allow=[NAME], deny=["*.corp.test"])
    assert not grant.may_search(lambda: ["corp.test"])
