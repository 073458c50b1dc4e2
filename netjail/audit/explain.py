"""A refusal in words, the same for the user and for the blocked program."""

from ipaddress import ip_address
from urllib.parse import quote

from netjail.audit.events import Event
from netjail.audit.recorder import target_of
from netjail.policy.addresses import USUAL_FAKE_IP_RANGE, AddressClass, endpoint
from netjail.policy.decision import Rulebook
from netjail.policy.rules import Rule
from netjail.policy.spelling import rule_as_hint
from netjail.policy.suggestion import suggest
from netjail.policy.target import Reason
from netjail.text import inert, inert_path, inert_words, printable

_MAX_PATH_SHOWN = 200
_MAX_PARENTS_SHOWN = 3
_INSTALLERS = {"pip": ("pip", "python", "uv"), "npm": ("npm", "pnpm", "node")}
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
    Reason.UNSUPPORTED: "only TCP and UDP can leave the jail",
    Reason.QUIC: "QUIC is closed, so clients use TCP",
    Reason.TIMEOUT: "the handshake took too long",
    Reason.LIMIT: "a limit was reached",
    Reason.BUDGET: "the upload budget is used up",
    Reason.CEILING: "the ceiling refuses it",
    Reason.BAD_CERTIFICATE: "the server's certificate does not verify against the caller's roots",
    Reason.OTHER_CREDENTIALS: "only the policy's own secret may be used with this host",
    Reason.UNINSPECTABLE: "the policy has this host inspected, and this cannot be",
    Reason.PROXY_DOWN: "the upstream proxy cannot be reached",
    Reason.PROXY_REFUSED: "the upstream proxy refused it",
    Reason.PROXY_PORT: "it leads to the upstream proxy itself, which no rule can open",
    Reason.UNVETTED: (
        "the name has no address here that could be vetted for the upstream proxy; give it a "
        "rule of its own, or if the proxy refuses private and metadata addresses itself, add to "
        "the policy and to any ceiling: trust_proxy: true"
    ),
    Reason.SERVICE: "the rule's service does not allow it",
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
    action = f" ({inert_words(event.action)})" if event.action else ""
    return f"{inert(event.method)} {destination(event)}{_plain_path(event)}{action}"


def _plain_path(event: Event) -> str:
    return quote((event.path or "")[:_MAX_PATH_SHOWN], safe="/%@=+,")


def from_whom(event: Event) -> str:
    """Such as " from curl (under make, sh)", or nothing if the process is unknown."""
    if event.process is None:
        return ""
    parents = ", ".join(map(inert_path, event.parents[:_MAX_PARENTS_SHOWN]))
    return f" from {inert_path(event.process)}" + (f" (under {parents})" if parents else "")


def needed_rule(event: Event, rulebook: Rulebook) -> Rule | None:
    if missing := event.details.get("missing"):
        from netjail.policy.services import rule_for  # no other policy pays for the import

        return rule_for(rulebook, target_of(event), missing)
    return suggest(rulebook, target_of(event), event.reason)


def cause(event: Event) -> str:
    text = _CAUSES.get(event.reason, "see the log")
    if (event.reason, event.protocol) == (Reason.UNSUPPORTED, "dns"):
        text = "names under in-addr.arpa and ip6.arpa are never looked up"
    if (event.reason, event.protocol) == (Reason.UNSUPPORTED, "udp"):
        text = "UDP is closed" if event.details.get("detail") else "no udp:// rule allows it"
    if event.reason == Reason.DENIED or event.details.get("detail") == Reason.DENIED:
        text += f" by the rule {event.rule}"
    if detail := event.details.get("detail"):
        text += f" ({detail})"
    return printable(text)


def explain(event: Event, rulebook: Rulebook) -> str:
    resolved = f" at {event.address}" if event.host and _is_about_address(event) else ""
    verb = "would block" if event.verdict == "would-block" else "blocked"
    text = f"{verb} {subject(event)}{resolved} [{event.protocol or 'ip'}, {event.reason}]"
    return printable(f"{text}{from_whom(event)}: {advice(event, rulebook)}")


def explain_question(event: Event) -> str:
    return printable(
        f"{event.rule}{from_whom(event)} waits {event.details['seconds']} s for your answer; "
        f"in another terminal, run: netjail watch {event.jail}"
    )


def explain_unserved(event: Event) -> str:
    port, transport = event.details["jail_port"], event.details["transport"]
    text = f"nothing answered at localhost:{port} [{transport}]: only the host listens there"
    return f"{text}; to reach it, add: {rule_for_unserved(event)}"


def rule_for_unserved(event: Event) -> str:
    scheme = "udp://" if event.details["transport"] == "udp" else ""
    return f"{scheme}localhost:{event.details['jail_port']}"


def advice(event: Event, rulebook: Rulebook) -> str:
    if _has_likely_fake_address(event):
        return (
            f"{cause(event)}; if a VPN gives such addresses for public names, "
            f"add to the policy: fake_ip_ranges: [{USUAL_FAKE_IP_RANGE}]"
        )
    rule = needed_rule(event, rulebook)
    if event.reason == Reason.CEILING:
        return f"{cause(event)}; ask whoever sets the ceiling"
    if rule is None and rulebook.ceiling and needed_rule(event, rulebook._replace(ceiling=None)):
        return f"{cause(event)}, and the ceiling refuses it too"
    if rule is None:
        return cause(event)
    text = f"{cause(event)}; to allow it, add: {rule_as_hint(rule)}"
    if event.port is None and not rule.networks:  # a lookup does not say which port is meant
        text += f" (for ports 80 and 443; name any other, as in {rule.host}:22)"
    return text + _about_a_mirror(event, rulebook)


def _about_a_mirror(event: Event, rulebook: Rulebook) -> str:
    """A plain rule for a mirror's second host would let uploads and young releases pass."""
    if event.reason != Reason.NOT_ALLOWED or event.method or not event.host:
        return ""
    host = endpoint(event.host, None if event.port == 443 else event.port)
    for preset in rulebook.mirrors:
        if (event.process or "").startswith(_INSTALLERS.get(preset, ())):
            fix = f"add the preset {preset}:files={host}"
            return f"; but if your own mirror keeps its files there, {fix}"
    return ""


def _has_likely_fake_address(event: Event) -> bool:
    if not (event.host and event.address and event.reason == Reason.PRIVATE):
        return False
    return ip_address(event.address) in USUAL_FAKE_IP_RANGE


def _is_about_address(event: Event) -> bool:
    return event.address is not None and event.reason in tuple(AddressClass)
