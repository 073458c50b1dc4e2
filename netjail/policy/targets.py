"""Decides on a destination as a person writes it, with no network."""

import re
import string
from urllib.parse import quote

from netjail.policy.decision import Decision, Rulebook, Target, decide, needs_inspection
from netjail.policy.names import bracketed_if_ipv6
from netjail.policy.paths import checked_path
from netjail.policy.rules import WEB_PORTS, parse_destination

_SCHEMES = {
    "http": ("http", 80),
    "ws": ("http", 80),
    "https": ("tls", 443),
    "wss": ("tls", 443),
    "ssh": ("tcp", 22),
}
_URL = re.compile(
    r"(?:([A-Za-z][A-Za-z0-9+.-]*)://)?(?:[^/?#\\]*@)?([^/?#\\]*)([^?#]*).*", re.DOTALL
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
    else:
        port = port or 443
        protocols = [WEB_PORTS[port]] if port in WEB_PORTS else ["tcp", "tls", "http"]
    name, address = (host, None) if isinstance(host, str) else (None, host)
    targets = [Target(protocol, name, address, port) for protocol in protocols]
    if scheme and needs_inspection(rulebook, targets[0]):
        path = checked_path(quote(match[3] or "/", safe=string.punctuation))
        targets = [target._replace(method=method, path=path) for target in targets]
    judged = [(target, decide(rulebook, target)) for target in targets]
    return max(judged, key=lambda pair: pair[1].is_by_rule)
