"""A refusal in words, the same for the user and for the blocked program."""

from netjail.audit.events import Event
from netjail.policy.addresses import AddressClass, endpoint
from netjail.policy.decision import Reason
from netjail.policy.rules import WEB_PORTS
from netjail.text import printable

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
    Reason.LOST: "packets were rejected too fast to record each one",
}


def destination(event: Event) -> str:
    host = event.host or event.address
    if host is None:
        return "an unknown destination"
    return printable(endpoint(host, event.port))


def needed_rule(event: Event) -> str | None:
    """The narrowest rule that would allow what was refused, if a rule can."""
    if event.reason != Reason.NOT_ALLOWED or event.host is None:
        return None
    if event.port is None or WEB_PORTS.get(event.port) == event.protocol:
        return event.host
    scheme = {"tls": "https://", "http": "http://"}.get(event.protocol or "", "")
    return f"{scheme}{event.host}:{event.port}"


def cause(event: Event) -> str:
    text = _CAUSES.get(event.reason, "see the log")
    if event.reason == Reason.DENIED:
        text += f" by the rule {event.rule}"
    if detail := event.details.get("detail"):
        text += f" ({detail})"
    return printable(text)


def explain(event: Event) -> str:
    resolved = f" at {event.address}" if event.host and _is_about_address(event) else ""
    text = f"blocked {destination(event)}{resolved} [{event.protocol or 'ip'}, {event.reason}]"
    rule = needed_rule(event)
    return printable(f"{text}: {cause(event)}" + (f"; to allow it, add: {rule}" if rule else ""))


def _is_about_address(event: Event) -> bool:
    return event.address is not None and event.reason in tuple(AddressClass)
