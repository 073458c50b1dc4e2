"""The question that is put to the rulebook, and its answer."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from netjail.policy.addresses import Address, AddressClass, classify
from netjail.policy.index import RuleIndex
from netjail.policy.rules import Rule, Terms


class Process(NamedTuple):
    pid: int  # as the jail sees it
    name: str  # as ps shows it, which for a script is the script's
    program: str | None  # the executable's path
    parents: tuple[str, ...]  # their names, the nearest first


class Source(NamedTuple):
    """Where in the jail a flow comes from. A program can lie about it, so no rule depends on it."""

    flow: int | None = None  # a number for each connection
    process: Process | None = None


UNKNOWN_SOURCE = Source()


class Verdict(StrEnum):
    ALLOW = "allow"
    BLOCK = "block"
    WOULD_BLOCK = "would-block"


class Reason(StrEnum):
    """Stable codes: logs and their readers depend on them."""

    ALLOWED = "allowed"
    NOT_ALLOWED = "not-allowed"
    DENIED = "denied"
    METADATA = "metadata"
    PRIVATE = "private"
    THIS_HOST = "this-host"
    RESERVED = "reserved"
    NO_NAME = "no-name"
    MALFORMED = "malformed"
    HOST_CHANGED = "host-changed"
    UNSUPPORTED = "unsupported"
    QUIC = "quic"
    TIMEOUT = "timeout"
    LIMIT = "limit"
    LOST = "lost"
    BAD_CERTIFICATE = "bad-certificate"
    OTHER_CREDENTIALS = "other-credentials"
    UNINSPECTABLE = "uninspectable"
    PROXY_DOWN = "proxy-down"
    PROXY_REFUSED = "proxy-refused"
    PROXY_PORT = "proxy-port"
    UNVETTED = "unvetted"
    BUDGET = "budget"
    CEILING = "ceiling"
    SERVICE = "service"


INWARD_REASONS = (Reason.PRIVATE, Reason.THIS_HOST)  # the address is closed, but a rule can open it


class Answer(NamedTuple):
    """What came of asking the user about one flow."""

    allows: RuleIndex | None = None  # a rule that holds for this flow alone
    detail: str = ""


NO_ANSWER = Answer()


class Target(NamedTuple):
    """May `protocol` go to this destination? A part that is None is not asked about."""

    protocol: str | None  # dns, tls, http, tcp, udp or icmp
    host: str | None = None
    address: Address | None = None
    port: int | None = None
    method: str | None = None  # these two are known only where requests are inspected
    path: str | None = None
    is_own_address: bool = False  # one of the host's interfaces has `address`
    source: Source = UNKNOWN_SOURCE  # only for the record
    answer: Answer = NO_ANSWER

    @property
    def name_only(self) -> "Target":
        return self._replace(address=None, is_own_address=False)

    @property
    def address_only(self) -> "Target":
        return self._replace(host=None)

    @property
    def lookup(self) -> "Target":
        return self.name_only._replace(protocol="dns", port=None, method=None, path=None)

    @property
    def address_class(self) -> AddressClass:
        """With no address there is nothing to hold against it, so it counts as public."""
        if self.address is None:
            return AddressClass.PUBLIC
        listed = classify(self.address)
        if self.is_own_address and listed in (AddressClass.PUBLIC, AddressClass.PRIVATE):
            return AddressClass.THIS_HOST
        return listed


class Served(NamedTuple):
    """What a service has made of a request."""

    service: str
    action: str
    needs: tuple[Mapping[str, str], ...] = ()
    missing: Terms = ()  # what one more rule would have to list


class Decision(NamedTuple):
    verdict: Verdict
    reason: Reason
    rule: Rule | None = None
    detail: str = ""
    is_open_ended_by_ceiling: bool = False
    served: Served | None = None

    @property
    def is_by_rule(self) -> bool:
        """Whether a rule allows it. In audit mode a target can pass without one."""
        return self.passes and self.rule is not None

    @property
    def is_open_ended(self) -> bool:
        """Whether the jail chose the name, since no rule spells it out."""
        return self.rule is None or self.rule.is_wildcard or self.is_open_ended_by_ceiling

    @property
    def passes(self) -> bool:
        return self.verdict is not Verdict.BLOCK


def block(reason: Reason, rule: Rule | None = None, detail: str = "") -> Decision:
    return Decision(Verdict.BLOCK, reason, rule, detail)
