"""The nftables ruleset, as text. Only addresses and numbers go into it, never a policy's words."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from ipaddress import IPv4Address, IPv6Address, ip_network
from itertools import groupby, pairwise

from netjail.jail.messages import HELD_GROUP, REJECTED_GROUP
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
    classify,
)
from netjail.policy.decision import Rulebook
from netjail.policy.rules import EVERY_PORT, Rule
from netjail.wire.packets import Fate

Interval = tuple[Address, Address]
_Span = tuple[int, int]

_MAX_OPENED = 1024  # without root, a transaction must fit the default socket buffer

_REPORT = f"log group {REJECTED_GROUP} queue-threshold 1"

_CHAINS = f"""
    counter rejected {{}}
    counter associations {{}}

    # Sends DNS, and what could be allowed, to the relay. `return` leaves a packet addressed
    # as it was, which the next chain rejects unless it is for the jail itself. First match wins.
    chain divert {{
        type nat hook output priority -100; policy accept;
        meta l4proto {{ tcp, udp }} th dport {DNS_PORT} redirect to :{DNS_PORT}
        meta mark > {Fate.CONNECT} return
        ip daddr 127.0.0.0/8 tcp dport @joined jump hold
        ip6 daddr ::1 tcp dport @joined jump hold
        ip daddr @jail4 return
        ip6 daddr @jail6 return
        ip daddr @metadata4 return
        ip6 daddr @metadata6 return
        ip daddr @this_host4 return
        ip6 daddr @this_host6 return
        udp dport @udp_ports goto datagrams
        ip daddr {STAND_INS} meta l4proto tcp goto relay
        ip daddr @opened4 meta l4proto tcp goto relay
        ip6 daddr @opened6 meta l4proto tcp goto relay
        ip daddr @private4 return
        ip6 daddr @private6 return
        ip daddr @reserved4 return
        ip6 daddr @reserved6 return
        meta l4proto tcp goto relay
    }}

    # Like all of `divert`, this sees only the first packet from one socket to one destination.
    chain datagrams {{
        ip daddr @reserved4 return
        ip6 daddr @reserved6 return
        meta l4proto udp counter name associations redirect to :{RELAY_PORT}
    }}

    chain relay {{
        jump hold
        meta l4proto tcp redirect to :{RELAY_PORT}
    }}

    # The supervisor sends the SYN again, marked, when it knows what the server does.
    chain hold {{
        meta mark 0 tcp flags & (syn | ack) == syn log group {HELD_GROUP} queue-threshold 1 drop
    }}

    chain answer {{
        meta mark {Fate.REFUSE} meta l4proto tcp reject with tcp reset
        meta mark {Fate.REFUSE} reject with icmpx port-unreachable
        meta mark {Fate.HOST_UNREACHABLE} reject with icmpx host-unreachable
        reject with icmpx no-route
    }}

    # Reports what a closed port of the jail's loopback answers. The host may have that port open.
    chain notice {{
        tcp sport @joined return
        ip saddr 127.0.0.1 tcp sequence 0 {_REPORT}
        ip6 saddr ::1 tcp sequence 0 {_REPORT}
        ip daddr 127.0.0.1 icmp type destination-unreachable icmp code 3 {_REPORT}
        ip6 daddr ::1 icmpv6 type destination-unreachable icmpv6 code 4 {_REPORT}
    }}

    # What was diverted is now addressed to the jail itself. Everything else is refused.
    chain filter {{
        type filter hook output priority 0; policy drop;
        meta mark > {Fate.CONNECT} goto answer
        tcp flags rst jump notice
        # ICMP and ICMPv6, by number: a slim container has no /etc/protocols.
        meta l4proto {{ 1, 58 }} jump notice
        ip daddr @jail4 accept
        ip6 daddr @jail6 accept
        # The kernel's own chatter, and the last packets of connections that are over.
        meta l4proto igmp drop
        icmpv6 type {{ 130-136, 143 }} drop
        tcp flags & (syn | ack) != syn drop
        counter name rejected {_REPORT}
        # The supervisor has a SYN refused as soon as it has seen which program sent it.
        meta l4proto tcp drop
        reject with icmpx admin-prohibited
    }}
"""


def address_rules(rulebook: Rulebook) -> list[Rule]:
    """Those for TCP, and one for each address of the proxy, which tools may dial."""
    rules = [rule for rule in rulebook.allow.rules if rule.networks and not rule.is_udp]
    for address, port, _ in rulebook.proxies.addresses:
        rules.append(Rule(str(address), (ip_network(address),), (range(port, port + 1),)))
    return rules


def render(rulebook: Rulebook) -> str:
    sets = [
        _set("opened4", "ipv4_addr", []),
        _set("opened6", "ipv6_addr", []),
        _set("joined", "inet_service", []),
        _set("udp_ports", "inet_service", []),
        _set("jail4", "ipv4_addr", ["127.0.0.0/8", JAIL_IPV4]),
        _set("jail6", "ipv6_addr", ["::1", JAIL_IPV6]),
    ]
    for (address_class, version), intervals in class_intervals().items():
        name = f"{address_class.name.lower()}{version}"
        sets.append(_set(name, f"ipv{version}_addr", list(map(_interval_text, intervals))))
    return f"table inet netjail {{\n{''.join(sets)}{_CHAINS}}}\n{render_opened(rulebook)}"


def render_opened(rulebook: Rulebook) -> str:
    """Let what the rules could allow through to the relay, which decides exactly."""
    rules = address_rules(rulebook)
    networks = [network for rule in rules for network in rule.networks]
    spans: dict[int, list[_Span]] = {4: [], 6: []}
    for network in networks:
        spans[network.version].append((int(network[0]), int(network[-1])))
    joined = [(ports[0], ports[-1]) for rule in rules if rule.is_loopback for ports in rule.ports]
    return (
        _refill("opened4", IPv4Address, spans[4])
        + _refill("opened6", IPv6Address, spans[6])
        + _refill("joined", int, joined)
        + _refill("udp_ports", int, [(ports[0], ports[-1]) for ports in _udp_ports(rulebook)])
    )


def _udp_ports(rulebook: Rulebook) -> list[range]:
    if rulebook.is_audit and rulebook.carries_udp:
        return [EVERY_PORT]
    rules = (rule for rule in rulebook.allow.rules if rule.is_udp and not rule.is_loopback)
    return [ports for rule in rules for ports in rule.ports]


def _refill(name: str, kind: Callable[[int], object], spans: list[_Span]) -> str:
    merged = _merged(sorted(spans))
    if len(merged) > _MAX_OPENED:  # safe: more only reaches the relay, which refuses it
        merged = [(merged[0][0], merged[-1][1])]
    elements = ", ".join(_interval_text((kind(first), kind(last))) for first, last in merged)
    addition = f"add element inet netjail {name} {{ {elements} }}\n" if elements else ""
    return f"flush set inet netjail {name}\n{addition}"


def _merged(ordered: list[_Span]) -> list[_Span]:
    merged = ordered[:1]
    for first, last in ordered[1:]:
        if first > merged[-1][1] + 1:
            merged.append((first, last))
        elif last > merged[-1][1]:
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


def _interval_text(interval: tuple[object, object]) -> str:
    first, last = interval
    return str(first) if first == last else f"{first}-{last}"


def _set(name: str, kind: str, elements: list[str]) -> str:
    listed = f" elements = {{ {', '.join(elements)} }};" if elements else ""
    return f"    set {name} {{ type {kind}; flags interval;{listed} }}\n"
