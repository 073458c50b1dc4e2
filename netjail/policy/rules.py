"""One entry of `allow` or `deny`: what it covers, and how it is spelt."""

import re
from ipaddress import ip_network
from typing import NamedTuple

from netjail.policy.addresses import (
    METADATA_NAMES,
    STAND_INS,
    Address,
    AddressClass,
    Network,
    classify,
    endpoint,
    unwrapped,
)
from netjail.policy.names import (
    bracketed_if_ipv6,
    parse_authority,
    parse_host,
    parse_port,
    split_authority,
)
from netjail.policy.paths import parse_pattern
from netjail.policy.patterns import (
    ANY_NAME,
    PRIVATE_TOP_LEVELS,
    fixed_domain,
    is_pattern,
    parse_name_pattern,
)

LOCALHOST = "localhost"
LOOPBACKS = (ip_network("127.0.0.1"), ip_network("::1"))
SCHEME_PORTS = {"http": 80, "https": 443}
UDP = "udp"
SCHEME_PROTOCOLS = {"http": "http", "https": "tls", UDP: UDP}
ANY_PROTOCOL = "tcp"  # a scheme that opens even a web port to every protocol
EVERY_PORT = range(1, 65536)
WEB_PORTS = {80: "http", 443: "tls"}
MAX_LOOPBACK_PORTS = 256

Terms = tuple[tuple[str, str | tuple[str, ...]], ...]


class Rule(NamedTuple):
    host: str  # a name, a pattern, "localhost", an address or a range, normalised
    networks: tuple[Network, ...] = ()  # empty for a rule about names
    ports: tuple[range, ...] = ()  # empty: 80 and 443 when allowing, all when denying
    scheme: str | None = None
    private: bool = False  # its names may resolve to private addresses
    methods: tuple[str, ...] = ()  # empty: any
    paths: tuple[str, ...] = ()  # empty: any
    inspect: bool = False
    max_upload: int | None = None  # bytes, in the jail's whole life
    origin: str = ""  # where it was written, such as "p.yaml:7"
    service: str | None = None
    terms: Terms = ()  # the service's own keys, with their values

    def __str__(self) -> str:
        methods, paths = ",".join(self.methods), ",".join(self.paths)
        service = f" as {self.service}" if self.service else ""
        return f"{methods} {self.destination}{paths}{service}".lstrip()

    @property
    def destination(self) -> str:
        ports = ",".join(map(port_range_text, self.ports)) or None
        if self.scheme is None:
            return endpoint(self.host, ports)
        is_default = ports == str(SCHEME_PORTS.get(self.scheme))
        return f"{self.scheme}://{endpoint(self.host, None if is_default else ports)}"

    @property
    def is_wildcard(self) -> bool:
        return is_pattern(self.host)

    @property
    def protocol(self) -> str | None:
        """The one protocol that its scheme asks for, if any."""
        return SCHEME_PROTOCOLS.get(self.scheme or "")

    @property
    def is_udp(self) -> bool:
        return self.scheme == UDP

    @property
    def is_loopback(self) -> bool:
        return any(each.num_addresses == 1 and each[0].is_loopback for each in self.networks)

    @property
    def is_about_requests(self) -> bool:
        return bool(self.methods or self.paths or self.service)

    @property
    def is_inspected(self) -> bool:
        return self.inspect or self.is_about_requests

    def lists_port(self, port: int) -> bool:
        return any(port in ports for ports in self.ports)


def port_range_text(ports: range) -> str:
    if ports == EVERY_PORT:
        return "*"
    return str(ports[0]) if len(ports) == 1 else f"{ports[0]}-{ports[-1]}"


def parse_rule(text: str) -> Rule:
    """Read the short form of a rule. Raises ValueError with the cause and the fix."""
    scheme, rest = _split_scheme(text.strip())
    rest, path = _split_path(rest)
    if not rest:
        raise ValueError("it names no host; write one, as in api.example.com")
    if "@" in rest:
        raise ValueError("a rule holds no user name or password; remove the part up to the @")
    if any(character.isspace() for character in rest):
        raise ValueError("it has a space inside; give each rule an entry of its own")
    host, port_text = split_authority(bracketed_if_ipv6(rest))
    rule = _parse_host_pattern(host)
    if port_text is not None and scheme is None and path.lower() in ("/tcp", "/udp"):
        raise ValueError(
            f"{path} could be a protocol or a path; leave it out for the TCP port, "
            "start with udp:// for the UDP port, or start with https:// for the path"
        )
    if scheme == ANY_PROTOCOL and port_text is None:
        raise ValueError("tcp:// needs a port; write one, as in tcp://ssh.example.com:443")
    if scheme == UDP and port_text is None:
        raise ValueError("udp:// needs a port; write one, such as :443 for QUIC")
    if port_text is not None:
        ports = tuple(map(parse_port_range, port_text.split(",")))
    else:
        ports = (range(SCHEME_PORTS[scheme], SCHEME_PORTS[scheme] + 1),) if scheme else ()
    return rule._replace(ports=ports, scheme=scheme, paths=(parse_pattern(path),) if path else ())


def names_ports(text: str) -> bool:
    """Whether a rule's short form spells out its ports, and does not leave them to its scheme."""
    authority, _ = _split_path(_split_scheme(text.strip())[1])
    return split_authority(bracketed_if_ipv6(authority))[1] is not None


def parse_destination(authority: str) -> tuple[str | Address, int | None]:
    """A host and port to decide on. `localhost` is ruled by its address, not as a name."""
    host, port = parse_authority(authority)
    return LOOPBACKS[0][0] if host == LOCALHOST else host, port


def parse_port_range(text: str) -> range:
    if text.strip() == "*":
        return EVERY_PORT
    first, dash, last = text.partition("-")
    ports = range(parse_port(first.strip()), parse_port((last if dash else first).strip()) + 1)
    if not ports:
        raise ValueError("a port range goes from low to high, as in 8000-8010")
    return ports


def check_allowable(rule: Rule) -> Rule:
    """Refuse an allow rule that is too wide to be meant, or that could never take effect."""
    if rule.host in METADATA_NAMES or _lies_within(rule, AddressClass.METADATA):
        raise ValueError("cloud metadata and link-local addresses are never reachable; remove it")
    domain = fixed_domain(rule.host)
    if rule.is_wildcard and "." not in domain and domain not in ("", *PRIVATE_TOP_LEVELS):
        raise ValueError(
            f'it covers a whole top-level domain; name a domain, as in "*.example.{domain}"'
        )
    if _lies_within(rule, AddressClass.RESERVED) or _is_for_stand_ins(rule):
        raise ValueError("reserved and multicast addresses are never reachable; remove it")
    if rule.private and (rule.networks or rule.host == ANY_NAME):
        raise ValueError('"private" goes with a name or a domain; remove it, or name one')
    if rule.host.endswith(f".{LOCALHOST}"):
        raise ValueError("such names lead to the jail's own loopback; write localhost:PORT")
    if _lies_within(rule, AddressClass.THIS_HOST):
        _check_loopback(rule)
    if any(ports == range(53, 54) for ports in rule.ports):
        raise ValueError("port 53 always leads to netjail's own resolver; remove the rule")
    return rule


def _check_loopback(rule: Rule) -> None:
    if not (rule.is_loopback and rule.ports):
        raise ValueError("this machine is opened one port at a time; write localhost:PORT")
    if sum(map(len, rule.ports)) > MAX_LOOPBACK_PORTS:
        raise ValueError(f"it takes more than {MAX_LOOPBACK_PORTS} of the jail's ports; list fewer")


def _is_for_stand_ins(rule: Rule) -> bool:
    return any(network[0] in STAND_INS and network[-1] in STAND_INS for network in rule.networks)


def _lies_within(rule: Rule, address_class: AddressClass) -> bool:
    return any(
        classify(network[0]) is classify(network[-1]) is address_class for network in rule.networks
    )


def _split_scheme(text: str) -> tuple[str | None, str]:
    scheme, separator, rest = text.partition("://")
    if not separator:
        return None, text
    if scheme.lower() not in (*SCHEME_PORTS, ANY_PROTOCOL, UDP):
        raise ValueError(
            "only http://, https://, tcp:// and udp:// are schemes; "
            "write other protocols as host:port"
        )
    return scheme.lower(), rest


def _split_path(text: str) -> tuple[str, str]:
    """A slash starts a path, but for the one in a range such as 10.1.0.0/16."""
    host, slash, path = text.partition("/")
    if not path or re.fullmatch(r"[0-9.]+|\[?[0-9A-Fa-f.]*:[0-9A-Fa-f.]*:[0-9A-Fa-f:.]*\]?", host):
        return text.removesuffix("/"), ""
    return host, slash + path


def _parse_host_pattern(text: str) -> Rule:
    if text == ANY_NAME:
        return Rule(ANY_NAME)
    if is_pattern(text) and "/" not in text:
        return Rule(parse_name_pattern(text))
    host = None if "/" in text else parse_host(text)
    if not isinstance(host, str):
        return _parse_range(text)
    return Rule(LOCALHOST, LOOPBACKS) if host == LOCALHOST else Rule(host)


def _parse_range(text: str) -> Rule:
    if "*" in text:
        raise ValueError("a * goes with names only; write a range, as in 10.1.0.0/16")
    address_text, slash, prefix = text.strip("[]").partition("/")
    address = parse_host(endpoint(address_text))
    if isinstance(address, str):
        raise ValueError("it is neither a name nor a range; write one, as in 10.1.0.0/16")
    if address.version == 4 and address_text.removesuffix(".") != str(address):
        raise ValueError(f"programs read this spelling in different ways; write {address}")
    if unwrapped(address) != address:
        raise ValueError(f"it stands for an IPv4 address; write {unwrapped(address)}")
    try:
        network = ip_network(f"{address}{slash}{prefix}", strict=False)
    except ValueError:
        raise ValueError("a range is an address and a prefix length, as in 10.1.0.0/16") from None
    if network[0] != address:
        raise ValueError(f"it has bits set beyond the prefix; write {network} or {address}")
    return Rule(str(address if network.num_addresses == 1 else network), (network,))
