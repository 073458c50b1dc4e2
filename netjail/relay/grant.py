"""Permission for one connection or lookup."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from netjail.net.errors import Outage
from netjail.net.host import MaySearch
from netjail.policy.addresses import Address
from netjail.policy.cases import RequestFacts
from netjail.policy.decision import Rulebook
from netjail.policy.proxy import Proxy
from netjail.policy.target import Decision, Target


@dataclass(frozen=True, slots=True)
class Grant:
    """Only `Admission` makes one, and `upstream` and `lookups` demand one."""

    target: Target
    decision: Decision
    addresses: Sequence[Address] = ()  # all that may be dialled, each of them vetted
    proxy: Proxy | None = None  # if given, this is dialled in their place
    is_pinned: bool = False  # the proxy is asked for a tunnel to one of them, never for the name
    may_have_other_addresses: bool = False  # which are looked up only if this one is slow
    may_search: MaySearch = lambda _: False  # for a lookup: whether its name may be completed
    outage: Outage | None = None  # why there are no addresses


class CheckedRequest(NamedTuple):
    """An inspected request that the rules allow, and that is not on record yet."""

    facts: RequestFacts
    decision: Decision
    rulebook: Rulebook  # that decided
