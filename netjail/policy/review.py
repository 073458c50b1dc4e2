"""Finds rules that do nothing, or that are wider than they look."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice

from netjail.policy.addresses import RANGES, AddressClass, Network
from netjail.policy.cases import QUIC_PORT
from netjail.policy.comparison import MAX_RULES_COMPARED, is_shut_out, keeps_all
from netjail.policy.decision import Rulebook, needs_inspection, telling_ports
from netjail.policy.index import RuleIndex
from netjail.policy.patterns import ANY_NAME, expanded, fixed_domain
from netjail.policy.rules import ANY_PROTOCOL, UDP, WEB_PORTS, Rule
from netjail.policy.target import Target

# Anyone can get a name under these, or under a domain between one of them and its top level.
_SHARED_DOMAINS = """
    amazonaws.com appspot.com azureedge.net azurewebsites.net cloudapp.azure.com cloudfront.net
    cloudfunctions.net core.windows.net deno.dev digitaloceanspaces.com duckdns.org fastly.net
    firebaseapp.com fly.dev github.dev github.io githubusercontent.com gitlab.io googleapis.com
    herokuapp.com hf.space netlify.app ngrok-free.app ngrok.app ngrok.io nip.io on.aws onrender.com
    pages.dev r2.dev readthedocs.io run.app sslip.io supabase.co trycloudflare.com vercel.app
    web.app workers.dev co.uk org.uk co.jp co.in co.nz co.za com.au com.br com.cn
""".split()  # noqa: SIM905
_AWS_SHARED_LABELS = ("s3", "execute-api", "compute", "elb")
# Other firewalls take these words for ready-made lists.
_LIST_NAMES = """
    anthropic containers dart defaults dotnet github go haskell java node npm openai perl php pip
    playwright pypi python ruby rust swift terraform
""".split()  # noqa: SIM905
_SIGNING_KEYS = ("AWS_SECRET_ACCESS_KEY", "AZURE_STORAGE_KEY", "ALIBABA_CLOUD_ACCESS_KEY_SECRET")
_WEB_RANGES = tuple(range(port, port + 1) for port in WEB_PORTS)


def warnings(rulebook: Rulebook) -> Iterator[tuple[Rule, str]]:
    ceiling, rulebook = rulebook.ceiling, rulebook._replace(ceiling=None)
    for rule in rulebook.allow.rules:
        if is_shut_out(rule, ceiling):
            yield rule, "reaches beyond the ceiling, which still holds"
        # Shadowing it is the only way to take a rule out of a preset.
        shadow = None if rule.origin.startswith("preset ") else _shadow(rule, rulebook)
        if warning := shadow or _width(rule) or _mistaken_for_a_list(rule):
            yield rule, warning
        if warning := _shared_budget(rule, rulebook) or _rival_service(rule, rulebook, ceiling):
            yield rule, warning


def proxy_warnings(rulebook: Rulebook) -> Iterator[str]:
    has_any_name = any(rule.host == ANY_NAME for rule in rulebook.allow.rules)
    if rulebook.trusts_proxy and (rulebook.is_audit or has_any_name):
        yield (
            "trust_proxy lets the upstream proxy resolve any name that the jail chooses; "
            "make sure that it refuses private and metadata addresses"
        )


def secret_warnings(names: Iterable[str]) -> Iterator[str]:
    for name in names:
        if name in _SIGNING_KEYS:
            yield (
                f"the secret {name} signs requests and is never sent, so netjail cannot swap it "
                "in and every signature will be wrong; remove it, and use a short-lived key"
            )


def denial_of(rule: Rule, deny: RuleIndex) -> Rule | None:
    """The deny rule, if any, that covers all that this allow rule does."""
    for denial in _as_wide(deny, rule):
        has_ports = not denial.ports or _has_ports(denial, rule)
        has_protocol = denial.protocol in (None, rule.protocol, "tls" if rule.is_udp else None)
        if has_ports and has_protocol and not denial.is_about_requests:
            return denial
    return None


def _shadow(rule: Rule, rulebook: Rulebook) -> str | None:
    if denial := denial_of(rule, rulebook.deny):
        return f"has no effect: it is shadowed by deny {denial} ({denial.origin})"
    by_name = Target(UDP, rule.host, None, QUIC_PORT)
    if rule.is_udp and not rule.networks and needs_inspection(rulebook, by_name):
        return "has no effect: no UDP goes to a host that is inspected or gets a secret"
    if rule.is_inspected or rule.max_upload:
        return None
    is_past_itself = False
    for other in _as_wide(rulebook.allow, rule):
        is_past_itself |= other is rule
        is_later_twin = is_past_itself and other._replace(origin="") == rule._replace(origin="")
        if not is_later_twin and _includes(other, rule) and _can_go(rule, rulebook):
            return f"adds nothing: it is shadowed by {other} ({other.origin})"
    return None


def _shared_budget(rule: Rule, rulebook: Rulebook) -> str | None:
    if not (rule.max_upload and rule.is_about_requests):
        return None
    for other in islice(_as_wide(rulebook.allow, rule), MAX_RULES_COMPARED):
        is_beside = other.host == rule.host and other.is_about_requests and _has_ports(other, rule)
        if is_beside and (other.max_upload or math.inf) > rule.max_upload:
            return (
                f"has a max_upload that also counts what is sent under {other} ({other.origin}), "
                "since the two share their connections; give both the same"
            )
    return None


def _rival_service(rule: Rule, rulebook: Rulebook, ceiling: Rulebook | None) -> str | None:
    for book in filter(None, (rulebook, ceiling) if rule.service else ()):
        for other in islice(_as_wide(book.allow, rule), MAX_RULES_COMPARED):
            is_beside = (book is ceiling or other.host == rule.host) and _has_ports(other, rule)
            shares_paths = not other.paths or set(other.paths) & set(rule.paths)
            if other.service not in (None, rule.service) and is_beside and shares_paths:
                return (
                    f"shares requests with {other} ({other.origin}), and those are refused; "
                    "give each service its own paths"
                )
    return None


def _can_go(rule: Rule, rulebook: Rulebook) -> bool:
    """A rule that a wider one includes may still matter, since it outranks that one."""
    return bool(rule.networks) or all(_can_go_for(x, rule, rulebook) for x in expanded(rule.host))


def _can_go_for(name: str, rule: Rule, rulebook: Rulebook) -> bool:
    about_it = list(islice(rulebook.allow.matching(name, None), MAX_RULES_COMPARED + 1))
    if len(about_it) > MAX_RULES_COMPARED:
        return False
    others = RuleIndex(other for other in about_it if other is not rule)
    without = rulebook._replace(allow=others)
    ports = telling_ports(rulebook, name)
    return keeps_all(rulebook, without, name, ports) and keeps_all(without, rulebook, name, ports)


def _as_wide(index: RuleIndex, rule: Rule) -> Iterator[Rule]:
    """The rules whose host pattern or range holds all of this rule's."""
    if not rule.networks:
        first, *others = expanded(rule.host)
        rules = index.matching(first, None)
        return (x for x in rules if all(x in index.matching(other, None) for other in others))
    candidates = index.for_address(rule.networks[0][0])
    return (
        other
        for other in candidates
        if other.is_loopback == rule.is_loopback
        and all(any(_holds(outer, inner) for outer in other.networks) for inner in rule.networks)
    )


def _holds(outer: Network, inner: Network) -> bool:
    return inner[0] in outer and inner[-1] in outer


def _includes(other: Rule, rule: Rule) -> bool:
    if (other.is_about_requests or other.max_upload) and other.host != rule.host:
        return False
    has_scheme = other.scheme in (None, ANY_PROTOCOL, rule.scheme) and other.is_udp == rule.is_udp
    return has_scheme and _has_ports(other, rule) and other.private >= rule.private


def _has_ports(other: Rule, rule: Rule) -> bool:
    return all(
        any(ports[0] in outer and ports[-1] in outer for outer in other.ports or _WEB_RANGES)
        for ports in rule.ports or _WEB_RANGES
    )


def _width(rule: Rule) -> str | None:
    if rule.host == ANY_NAME:
        return "allows every public host, so data can go anywhere; list hosts instead"
    if rule.is_wildcard and _is_shared(fixed_domain(rule.host)):
        return "covers a shared hosting domain, where anyone can get a name; list the names you use"
    for network in rule.networks:
        if any(_holds(network, x) and network != x for x in RANGES[AddressClass.PRIVATE]):
            return "includes whole private ranges; narrow it"
    if rule.is_udp:
        return _width_of_udp(rule)
    is_opaque = any(len(ports) > 1 or ports[0] not in WEB_PORTS for ports in rule.ports)
    is_opaque = rule.scheme == ANY_PROTOCOL or (is_opaque and rule.scheme is None)
    if is_opaque and not (rule.networks or rule.is_inspected):
        return (
            "opens an opaque port: it can carry a tunnel, and other names may share its address; "
            "write https:// if it speaks TLS"
        )
    return None


def _width_of_udp(rule: Rule) -> str | None:
    if rule.networks or rule.ports == (range(QUIC_PORT, QUIC_PORT + 1),):
        return None
    return (
        "opens an address, not a name: only QUIC on port 443 names its host, so other names "
        "that share the address are reached too"
    )


def _mistaken_for_a_list(rule: Rule) -> str | None:
    if rule.host in _LIST_NAMES and not rule.ports:
        return "is a host name here, not a list of hosts; see netjail presets, or use netjail learn"
    return None


def _is_shared(domain: str) -> bool:
    if domain.endswith((".amazonaws.com", ".core.windows.net")):
        return domain.count(".") == 2 or domain.split(".")[0] in (*_AWS_SHARED_LABELS, "blob")
    return any(f".{shared}".endswith(f".{domain}") for shared in _SHARED_DOMAINS)
