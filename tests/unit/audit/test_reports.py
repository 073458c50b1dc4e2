"""How events add up, in `report` and in the summary at exit."""

import pytest

from netjail.audit.console import Announcer
from netjail.audit.events import Event
from netjail.audit.reports import Tally
from tests.unit.relay.rig import rulebook_for

GET = {"method": "GET", "path": "/"}


def event(verdict, protocol="tls", kind="decision", host="a.example", **fields):
    reason = "allowed" if verdict == "allow" else "not-allowed"
    port = None if protocol == "dns" else 443
    return Event(
        event=kind,
        verdict=verdict,
        protocol=protocol,
        host=host,
        port=port,
        reason=reason,
        **fields,
    )


@pytest.mark.parametrize(
    ("events", "rows"),
    [
        ([event("allow"), event("allow")], [("allow", "tls", 2)]),
        ([event("allow"), event("allow", kind="close")], [("allow", "tls", 1)]),
        ([event("allow"), event("allow", **GET)], [("allow", "tls", 1)]),
        ([event("allow"), event("block", **GET)], [("block", "tls", 1), ("allow", "tls", 1)]),
        ([event("allow", "dns"), event("allow")], [("allow", "tls", 1)]),
        ([event("allow", "dns")], [("allow", "dns", 1)]),
        ([event("block", "dns"), event("block", "dns", count=3)], [("block", "dns", 4)]),
    ],
)
def test_rows(events, rows):
    assert [(row.verdict, row.protocol, row.count) for row in Tally(events)] == rows


def said_of(events, **totals):
    said = []
    announcer = Announcer(said.append, lambda: False, rulebook_for)
    zero = dict.fromkeys(("allowed", "blocked", "would_block", "left"), 0)
    for each in *events, Event(event="exit", details=zero | totals):
        announcer(each)
    return said


@pytest.mark.parametrize(
    ("events", "totals", "ending"),
    [
        ([event("block")], {"blocked": 1}, "1 destination blocked"),
        (
            [event("block", "dns")] * 4,
            {"blocked": 4},
            "1 destination blocked (4 tries, lookups included)",
        ),
        (
            [event("block"), event("block", host="b.example")],
            {"blocked": 2},
            "2 destinations blocked",
        ),
        (
            [event("block", host=f"h{number}.example") for number in range(30)],
            {"blocked": 30},
            "at least 21 destinations blocked (30 tries, lookups included)",
        ),
        (
            [event("would-block", "dns"), event("would-block")],
            {"would_block": 2},
            "1 destination waived by audit mode (2 tries, lookups included)",
        ),
    ],
)
def test_the_summary_counts_destinations(events, totals, ending):
    assert said_of(events, **totals)[-1] == f"0 connections allowed, {ending}"


def test_the_hint_for_a_lookup_says_which_ports_its_rule_opens():
    [hint] = said_of([event("block", "dns")])
    assert hint.endswith(
        "add: a.example (for ports 80 and 443; name any other, as in a.example:22)"
    )
