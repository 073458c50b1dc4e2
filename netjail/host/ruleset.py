"""The nftables ruleset, as text. Only addresses and numbers go into it, never a policy's words."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from ipaddress import IPv4Address, IPv6Address, ip_network
from itertools import groupby, pairwise

from netjail.jail.messages import NFLOG_GROUP
from netjail.policy.addresses import (
    DNS_PORT,
    IPV4_CARRIERS,
    JAIL_IPV4,
    JAIL_IPV6,
    RANGES,
    RELAY_PORT,
    STAND_INS,
    Address,
    AddressClass,
    Network,
    classify,
)
from netjail.policy.decision import Rulebook
from netjail.policy.rules import Rule

Interval = tuple[Address, Address]

_MAX_OPENED = 1024  # without root, a transaction must fit the default socket buffer

_CHAINS = f"""
    counter rejected {{}}

    # Sends DNS, and TCP that could be allowed, to the relay. `return` leaves a packet addressed
    # as it was, which the next chain rejects unless it is for the jail itself. First match wins.
    chain divert {{
        type nat hook output priority -100; policy accept;
        meta l4proto {{ tcp, udp }} th dport {DNS_PORT} redirect to :{DNS_PORT}
        ip daddr @jail4 return
        ip6 daddr @jail6 return
        ip daddr @metadata4 return
        ip6 daddr @metadata6 return
        ip daddr @this_host4 return
        ip6 daddr @this_host6 return
        ip daddr {STAND_INS} meta l4proto tcp redirect to :{RELAY_PORT}
        ip daddr @opened4 meta l4proto tcp redirect to :{RELAY_PORT}
        ip6 daddr @opened6 meta l4proto tcp redirect to :{RELAY_PORT}
        ip daddr @private4 return
        ip6 daddr @private6 return
        ip daddr @reserved4 return
        ip6 daddr @reserved6 return
        meta l4proto tcp redirect to :{RELAY_PORT}
    }}

    # What was diverted is now addressed to the jail itself. Everything else is refused.
    chain filter {{
        type filter hook output priority 0; policy drop;
        ip daddr @jail4 accept
        ip6 daddr @jail6 accept
        # The kernel's own chatter, and the last packets of connections that are over.
        meta l4proto igmp drop
        icmpv6 type {{ 130-136, 143 }} drop
        tcp flags & (syn | ack) != syn drop
        counter name rejected log group {NFLOG_GROUP} queue-threshold 1
        meta l4proto tcp reject with tcp reset
        reject with icmpx admin-prohibited
    }}
"""
_AUDIT_CHAIN = f"""
    # Logs the reset that a closed port of the jail's loopback sends, as a hint for `learn`.
    chain notice {{
        type filter hook output priority 1; policy accept;
        ip saddr 127.0.0.1 tcp flags rst tcp sequence 0 log group {NFLOG_GROUP} queue-threshold 1
        ip6 saddr ::1 tcp flags rst tcp sequence 0 log group {NFLOG_GROUP} queue-threshold 1
    }}
"""


def address_rules(rulebook: Rulebook) -> list[Rule]:
    """The policy's address rules, and one for each address of the proxy, which tools may dial."""
    rules = [rule for rule in rulebook.allow.rules if rule.networks]
    for address, port, _ in rulebook.proxies.addresses:
        rules.append(Rule(str(address), (ip_network(address),), (range(port, port + 1),)))
    return rules


def opened_networks(rulebook: Rulebook) -> list[Network]:
    return [network for rule in address_rules(rulebook) for network in rule.networks]


def render(opened: Iterable[Network] = (), is_audit: bool = False) -> str:
    sets = [
        _set("opened4", "ipv4_addr", []),
        _set("opened6", "ipv6_addr", []),
        _set("jail4", "ipv4_addr", ["127.0.0.0/8", JAIL_IPV4]),
        _set("jail6", "ipv6_addr", ["::1", JAIL_IPV6]),
    ]
    for (address_class, version), intervals in class_intervals().items():
        name = f"{address_class.name.lower()}{version}"
        sets.append(_set(name, f"ipv{version}_addr", list(map(_interval_text, intervals))))
    chains = _CHAINS + _AUDIT_CHAIN if is_audit else _CHAINS
    return f"table inet netjail {{\n{''.join(sets)}{chains}}}\n{render_opened(opened)}"


def render_opened(networks: Iterable[Network]) -> str:
    """Let these ranges through to the relay, which decides on the exact address and port."""
    commands = []
    spans = sorted((each.version, each[0], each[-1]) for each in networks)
    for version in (4, 6):
        intervals = _merged([(first, last) for kind, first, last in spans if kind == version])
        if len(intervals) > _MAX_OPENED:  # safe: more only reaches the relay, which refuses it
            intervals = [(intervals[0][0], intervals[-1][1])]
        commands.append(f"flush set inet netjail opened{version}\n")
        if elements := ", ".join(map(_interval_text, intervals)):
            commands.append(f"add element inet netjail opened{version} {{ {elements} }}\n")
    return "".join(commands)


def _merged(ordered: list[Interval]) -> list[Interval]:
    merged = ordered[:1]
    for first, last in ordered[1:]:
        if int(first) > int(merged[-1][1]) + 1:
            merged.append((first, last))
        elif int(last) > int(merged[-1][1]):
            merged[-1] = merged[-1][0], last
    return merged


@cache
def class_intervals() -> dict[tuple[AddressClass, int], list[Interval]]:
    """Each class but the public one, for each IP version, as intervals that do not overlap."""
    intervals: dict[tuple[AddressClass, int], list[Interval]] = defaultdict(list)
    for version, address_type in ((4, IPv4Address), (6, IPv6Address)):
        pieces = [
            (address_type(first), address_type(end - 1))
            for first, end in pairwise(sorted(set(_boundaries(version))))
        ]
        for address_class, run in groupby(pieces, key=lambda piece: classify(piece[0])):
            joined = list(run)
            if address_class is not AddressClass.PUBLIC:
                intervals[address_class, version].append((joined[0][0], joined[-1][1]))
    return dict(intervals)


def _boundaries(version: int) -> Iterator[int]:
    """Every point at which an address's class can change."""
    for networks in RANGES.values():
        for network in networks:
            if network.version == version:
                yield from (int(network[0]), int(network[-1]) + 1)
    if version == 6:
        for carrier in IPV4_CARRIERS:
            yield from (int(carrier[0]) + boundary for boundary in _boundaries(4))


def _interval_text(interval: Interval) -> str:
    first, last = interval
    return str(first) if first == last else f"{first}-{last}"


def _set(name: str, kind: str, elements: list[str]) -> str:
    listed = f" elements = {{ {', '.join(elements)} }};" if elements else ""
    return f"    set {name} {{ type {kind}; flags interval;{listed} }}\n"
