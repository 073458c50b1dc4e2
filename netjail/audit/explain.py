"""A refusal in words, the same for the user and for the blocked program."""

from ipaddress import ip_address
from urllib.parse import quote

from netjail.audit.events import Event
from netjail.policy.addresses import AddressClass, endpoint
from netjail.policy.decision import Reason
from netjail.policy.rules import WEB_PORTS
from netjail.text import inert, printable

_MAX_PATH_SHOWN = 200
_CAUSES: dict[str | None, str] = {
    Reason.NOT_ALLOWED: "no rule allows it",
    Reason.DENIED: "the policy denies it",
    Reason.METADATA: "cloud metadata and link-local addresses are never reachable",
    Reason.PRIVATE: "the address is private",
    Reason.THIS_HOST: "the address belongs to this machine",
    Reason.RESERVED: "reserved addresses are never reachable",
    Reason.NO_NAME: "the connection names no host",
    Reason.MALFORMED: "the request is malformed or ambiguous",
    Reason.HOST_CHANGED: "a connection serves one host only; open a new one",
    Reason.UNSUPPORTED: "only TCP leaves the jail",
    Reason.QUIC: "QUIC is closed, so clients use TCP",
    Reason.TIMEOUT: "the handshake took too long",
    Reason.LIMIT: "a limit was reached",
    Reason.BAD_CERTIFICATE: "the server's certificate does not verify against the caller's roots",
    Reason.OTHER_CREDENTIALS: "only the policy's own secret may be used with this host",
    Reason.UNINSPECTABLE: "the policy has this host inspected, and this cannot be",
    Reason.PROXY_DOWN: "the upstream proxy cannot be reached",
    Reason.PROXY_REFUSED: "the upstream proxy refused it",
    Reason.PROXY_PORT: "it leads to the upstream proxy itself, which no rule can open",
    Reason.LOST: "refusals came too fast to record each one",
}


def destination(event: Event) -> str:
    host = event.host or event.address
    if host is None:
        return "an unknown destination"
    return endpoint(inert(host), event.port)


def subject(event: Event) -> str:
    if event.method is None:
        return destination(event)
    return f"{inert(event.method)} {destination(event)}{_plain_path(event)}"


def _plain_path(event: Event) -> str:
    return quote((event.path or "")[:_MAX_PATH_SHOWN], safe="/%@=+,")


def needed_rule(event: Event) -> str | None:
    """The narrowest rule that would allow what was refused, if a rule can."""
    if event.protocol not in ("dns", "tls", "http", "tcp"):
        return None
    match event.reason:
        case Reason.NOT_ALLOWED if event.host and event.method:
            request = f'methods: [{inert(event.method)}], paths: ["{_plain_path(event)}"]'
            return f"{{host: {name_rule(event.host, event)}, {request}}}"
        case Reason.NOT_ALLOWED if event.host:
            return name_rule(event.host, event)
        case Reason.PRIVATE if event.host:
            return f"{{host: {name_rule(event.host, event)}, private: true}}"
        case Reason.PRIVATE | Reason.THIS_HOST | Reason.NO_NAME if event.address:
            if ip_address(event.address).is_loopback or ip_address(event.address).is_unspecified:
                return f"localhost:{event.port}" if event.port and not event.host else None
            return endpoint(event.address, event.port)
    return None


def name_rule(name: str, event: Event) -> str:
    if event.port is None or (
        event.port in WEB_PORTS and event.protocol in ("tcp", WEB_PORTS[event.port])
    ):
        return name
    scheme = {"tls": "https://", "http": "http://"}.get(event.protocol or "", "")
    return f"{scheme}{name}:{event.port}"


def cause(event: Event) -> str:
    text = _CAUSES.get(event.reason, "see the log")
    if (event.reason, event.protocol) == (Reason.UNSUPPORTED, "dns"):
        text = "names under in-addr.arpa and ip6.arpa are never looked up"
    if event.reason == Reason.DENIED:
        text += f" by the rule {event.rule}"
    if detail := event.details.get("detail"):
        text += f" ({detail})"
    return printable(text)


def explain(event: Event) -> str:
    resolved = f" at {event.address}" if event.host and _is_about_address(event) else ""
    verb = "would block" if event.verdict == "would-block" else "blocked"
    text = f"{verb} {subject(event)}{resolved} [{event.protocol or 'ip'}, {event.reason}]"
    return printable(f"{text}: {advice(event)}")


def advice(event: Event) -> str:
    rule = needed_rule(event)
    return cause(event) + (f"; to allow it, add: {rule}" if rule else "")


def _is_about_address(event: Event) -> bool:
    return event.address is not None and event.reason in tuple(AddressClass)
