"""Decisions that take more facts than one target holds. Each builds on `decide`."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from netjail.policy.addresses import Address, AddressClass
from netjail.policy.decision import Rulebook, decide, needs_inspection, services_on
from netjail.policy.flow import Flow
from netjail.policy.proxy import Proxy
from netjail.policy.rules import WEB_PORTS, Rule
from netjail.policy.spelling import spelt_size
from netjail.policy.target import Decision, Reason, Served, Target, block

QUIC_PORT = 443
_ABOUT_QUIC_ALONE = (
    Reason.UNSUPPORTED,
    Reason.DENIED,
    Reason.UNINSPECTABLE,
    Reason.MALFORMED,
    Reason.CEILING,
)


class RequestFacts(NamedTuple):
    """One inspected request."""

    target: Target  # its connection's, with the method and the path
    names_own_host: bool  # its Host is the one that the connection was admitted for
    overrides: Sequence[Target] = ()  # what a server that honours override headers would see
    has_other_credentials: bool = False  # where the policy requires its own secret
    served: Served | None = None  # once its service has read it


def decide_request(rulebook: Rulebook, request: RequestFacts) -> tuple[Target, Decision]:
    """The decision, and the reading of the request that it is about."""
    if not request.names_own_host:
        return request.target, host_changed("Host differs from the SNI")
    decision = decide(rulebook, request.target.name_only)
    if not decision.passes:
        return request.target, decision
    for override in request.overrides:
        if not (as_overridden := decide(rulebook, override.name_only)).passes:
            return override, as_overridden
        if services_on(rulebook, override) or services_on(rulebook, request.target):
            detail = "it overrides its method or its path; send the real ones"
            return request.target, block(Reason.SERVICE, detail=detail)
    if request.has_other_credentials:
        return request.target, block(Reason.OTHER_CREDENTIALS)
    if request.served:
        from netjail.policy.services import ServiceRules  # no other policy pays for the import

        decision = ServiceRules(rulebook, request.target).decide(request.served, decision)
    return request.target, decision


def host_changed(detail: str = "") -> Decision:
    """A connection serves the one host that it was admitted for, even if another is allowed."""
    return block(Reason.HOST_CHANGED, detail=detail)


def too_many_names(limit: int) -> Decision:
    """Names of the jail's own choosing can carry data out, so their number is limited."""
    return block(
        Reason.LIMIT, detail=f"{limit:,} names that no rule spells out; raise limits.names"
    )


def over_budget(rule: Rule | None, limit: int) -> Decision:
    """With no rule, it is the whole jail's budget that is used up."""
    key = f"max_upload of {rule}" if rule else "limits.upload"
    return block(Reason.BUDGET, rule, f"{spelt_size(limit)}; raise {key}, and start a new jail")


def decide_nameless(rulebook: Rulebook, flow: Flow, has_spoken: bool) -> Decision:
    """For a flow that was to give a name, and stayed silent or spoke neither TLS nor HTTP."""
    by_address = decide(rulebook, flow.target.address_only)
    by_name = decide(rulebook, flow.target.name_only) if flow.likely_name else None
    if by_name and not by_name.passes and by_name.reason in (Reason.DENIED, Reason.CEILING):
        return by_name
    if by_address.passes and has_spoken:  # as in audit mode
        return by_address
    if by_name and not by_name.passes and flow.port not in WEB_PORTS:
        return by_name  # which says more, and leads to a better rule
    return block(Reason.NO_NAME) if by_address.passes else by_address


def decide_greeting(rulebook: Rulebook, admitted: Target, greeted: Target) -> Decision | None:
    """For a name in the first bytes on an opaque port. None means that it changes nothing."""
    if needs_inspection(rulebook, greeted._replace(protocol="tcp") if admitted.host else greeted):
        return block(Reason.UNINSPECTABLE)
    decision = decide(rulebook, greeted.name_only)
    cause = decision.detail if decision.reason is Reason.CEILING else decision.reason
    if admitted.host is None and cause in (Reason.NOT_ALLOWED, Reason.UNSUPPORTED):
        return None  # an address rule asks for no name, but one that is denied stays denied
    if decision.is_by_rule or (decision.passes and greeted.host == admitted.host):
        return None
    return decision


def decide_unresolved(target: Target, by_name: Decision, proxy: Proxy) -> Decision:
    """For a name that only the upstream proxy can resolve, so that no address can be vetted."""
    if target.protocol == "tcp" and by_name.is_open_ended and target.port == proxy.port:
        return block(Reason.PROXY_PORT, detail="this name could be the proxy's own")
    return by_name


def means_the_same_to_a_proxy(rulebook: Rulebook, target: Target) -> bool:
    """This host's addresses would lead it to its own, and a VPN's fake ones to who knows what."""
    assert target.address is not None
    ranges = (network for each in rulebook.with_ceiling for network in each.fake_ip_ranges)
    is_fake = any(target.address in network for network in ranges)
    return not is_fake and target.address_class is not AddressClass.THIS_HOST


def no_vetted_address() -> Decision:
    """For a name that the proxy may not resolve, and that has no address to give in its place."""
    return block(Reason.UNVETTED)


def decide_address_as_name(rulebook: Rulebook, target: Target) -> Decision:
    """For a lookup of a name that spells an address. None is ever made."""
    decision = decide(rulebook, target)
    return block(Reason.NO_NAME) if decision.passes else decision


def decide_rejected_packet(rulebook: Rulebook, target: Target) -> Decision:
    """The ruleset has refused this packet already. This only finds the reason."""
    decision = decide(rulebook, target)
    refusal = block(Reason.UNSUPPORTED) if decision.passes else decision
    return as_quic_refusal(rulebook, target, refusal)


def as_quic_refusal(rulebook: Rulebook, target: Target, refusal: Decision) -> Decision:
    """Refused QUIC is no violation if TLS may go to that host, since its client falls back."""
    is_quic = target.host and (target.protocol, target.port) == ("udp", QUIC_PORT)
    if not is_quic or refusal.reason not in _ABOUT_QUIC_ALONE:
        return refusal
    has_fallback = decide(rulebook, target._replace(protocol="tls")).passes
    return refusal._replace(reason=Reason.QUIC) if has_fallback else refusal


def decide_after_change(before: Rulebook, after: Rulebook, target: Target) -> Decision | None:
    """Why an open connection must be cut now that the rules have changed, if it must."""
    detail = "an open connection was cut"
    decision = decide(after, target)
    if decision.reason is Reason.DENIED:
        return decision._replace(detail=detail)
    if needs_inspection(after, target) and not needs_inspection(before, target):
        return block(Reason.UNINSPECTABLE, detail=detail)  # its requests are passing unread
    was_judged = {(rule.service, rule.paths) for rule in services_on(before, target)}
    if any((rule.service, rule.paths) not in was_judged for rule in services_on(after, target)):
        return block(Reason.SERVICE, detail=detail)  # a request may be under way, unjudged
    return None


def is_restricted(rulebook: Rulebook, name: str) -> bool:
    """Whether some rule denies or inspects it, on any port."""
    is_inspected = any(rule.is_inspected for rule in rulebook.allow.matching(name, None))
    return is_inspected or any(rulebook.deny.matching(name, None))


def decide_neighbour(rulebook: Rulebook, target: Target, other_name: str) -> Decision | None:
    """Why a connection that could carry another name's requests unread may not, if it may not."""
    if other_name == target.host:
        return None
    neighbour = target.name_only._replace(host=other_name)
    detail = f"a connection to {target.host} could carry it, until that is looked up again"
    if (decision := decide(rulebook, neighbour)).reason is Reason.DENIED:
        return decision._replace(detail=detail)
    return (
        block(Reason.UNINSPECTABLE, detail=detail)
        if needs_inspection(rulebook, neighbour)
        else None
    )


def may_use_search_list(
    rulebook: Rulebook, name: str, search_list: Callable[[], Iterable[str]]
) -> bool:
    """Only for a name that a rule spells out, and only if no completion of it is denied."""
    if rulebook.ceiling and not may_use_search_list(rulebook.ceiling, name, search_list):
        return False
    if not any(rule.host == name for rule in rulebook.allow.matching(name, None)):
        return False
    completions = (f"{name}.{domain}" for domain in search_list()) if rulebook.deny.rules else ()
    return not any(any(rulebook.deny.matching(each, None)) for each in completions)


def leads_to_the_jail_itself(rulebook: Rulebook, addresses: Sequence[Address]) -> bool:
    """A `localhost` rule joins the jail's loopback to the host's, and no name may lead there."""
    if not addresses or not all(address.is_loopback for address in addresses):
        return False
    return not any(rule.is_loopback for rule in rulebook.allow.rules)
