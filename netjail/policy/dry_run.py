"""What the relay would decide, worked out with no network. `check` and `learn` use it."""

import re
import string
from urllib.parse import quote

from netjail.policy.cases import RequestFacts, decide_greeting, decide_nameless, decide_request
from netjail.policy.decision import Rulebook, decide, needs_inspection, services_on
from netjail.policy.flow import Flow
from netjail.policy.names import bracketed_if_ipv6
from netjail.policy.paths import checked_path
from netjail.policy.route import Way, identified, route
from netjail.policy.rules import UDP, WEB_PORTS, parse_destination
from netjail.policy.target import Decision, Reason, Target, Verdict

_SCHEMES = {
    "http": ("http", 80),
    "ws": ("http", 80),
    "https": ("tls", 443),
    "wss": ("tls", 443),
    "ssh": ("tcp", 22),
}
_ABOUT_THE_NAME = (Reason.DENIED, Reason.CEILING)
_URL = re.compile(
    r"(?:([A-Za-z][A-Za-z0-9+.-]*)://)?(?:[^/?#\\]*@)?([^/?#\\]*)([^?#]*)\??([^#]*).*", re.DOTALL
)


def judge(rulebook: Rulebook, text: str, method: str = "GET") -> tuple[Target, Decision]:
    """`text` is a URL, `host:port`, or `host` for 443. Raises ValueError if it is none of them."""
    match = _URL.fullmatch(text.strip())
    assert match is not None  # every part is optional
    scheme = (match[1] or "").lower()
    host, port = parse_destination(bracketed_if_ipv6(match[2]))
    if scheme in _SCHEMES:
        protocols, port = [_SCHEMES[scheme][0]], port or _SCHEMES[scheme][1]
    elif scheme and port is None:
        raise ValueError("its scheme has no port that netjail knows; add one")
    elif scheme == UDP:
        protocols = [UDP]
    else:
        port = port or 443
        protocols = [WEB_PORTS[port]] if port in WEB_PORTS else ["tcp", "tls", "http"]
    name, address = (host, None) if isinstance(host, str) else (None, host)
    targets = [Target(protocol, name, address, port) for protocol in protocols]
    if scheme and scheme != UDP and needs_inspection(rulebook, targets[0]):
        path = checked_path(quote(match[3] or "/", safe=string.punctuation))
        targets = [target._replace(method=method, path=path) for target in targets]
    judged = [(target, dry_run(rulebook, target)) for target in targets]
    target, decision = max(judged, key=lambda pair: pair[1].is_by_rule)
    if decision.passes and target.method and services_on(rulebook, target):
        from netjail.policy.services import decide_unseen  # no other policy pays for the import

        decision = decide_unseen(rulebook, target, match[4], decision)
    return target, decision


def dry_run(rulebook: Rulebook, target: Target) -> Decision:
    """For a client that looks the name up, connects, and speaks the target's protocol."""
    if target.port is None:
        return decide(rulebook, target)
    decision = _connect(rulebook, target)
    if decision.passes and target.host:
        lookup = decide(rulebook, Target("dns", target.host))
        return decision if lookup.passes else lookup
    return decision


def _connect(rulebook: Rulebook, target: Target) -> Decision:
    assert target.port is not None
    looked_up = (target.host,) if target.host else ()
    flow = Flow(target.port, target.address, target.is_own_address, looked_up)
    if target.protocol == UDP:
        return decide(rulebook, identified(rulebook, flow.speaking(UDP), target.host).target)
    way, name = route(rulebook, flow)
    if way is Way.OPAQUE:
        admitted = flow.identified_as(name).target
        decision = decide(rulebook, admitted)
        if decision.passes and target.host and target.protocol != "tcp":
            return decide_greeting(rulebook, admitted, _without_request(target)) or decision
        return decision
    if target.protocol == "tcp" and way is not Way.AS_PROXY:
        decision = decide_nameless(rulebook, flow, has_spoken=True)
        if target.host and rulebook.is_audit and decision.reason not in _ABOUT_THE_NAME:
            # The relay would let it pass by its address, which is unknown here, if that is public.
            return Decision(Verdict.WOULD_BLOCK, Reason.NO_NAME)
        return decision
    decision = decide(rulebook, _without_request(target))
    if decision.passes and target.method:
        return decide_request(rulebook, RequestFacts(target, names_own_host=True))[1]
    return decision


def _without_request(target: Target) -> Target:
    return target._replace(method=None, path=None)
