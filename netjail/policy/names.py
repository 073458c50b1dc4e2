"""The one normaliser for host names, whether from a policy, a query, an SNI or a Host header."""

import re
import socket
from ipaddress import IPv4Address, IPv6Address

import idna

from netjail.policy.addresses import Address

MAX_NAME_LENGTH = 253
_NAME = re.compile(r"[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_AUTHORITY = re.compile(r"(\[[^\]]*\]|[^:\[\]]*)(?::(.*))?", re.DOTALL)


class BadName(ValueError):
    """The text is neither a host name nor an address."""


def parse_host(text: str) -> str | Address:
    """A name in lower-case ASCII with no trailing dot, or the address that the text spells."""
    if text.startswith("[") and text.endswith("]"):
        return _ipv6(text[1:-1])
    name = (text if text.isascii() else _punycode(text)).lower().removesuffix(".")
    if len(name) > MAX_NAME_LENGTH:
        raise BadName(f"a host name has at most {MAX_NAME_LENGTH} characters")
    if not _NAME.fullmatch(name):
        raise BadName("a host name is labels of 1 to 63 letters, digits, - or _, joined by dots")
    if _NUMBER.fullmatch(name.rpartition(".")[2]):
        return _ipv4(name)
    return name


def bracketed_if_ipv6(text: str) -> str:
    """People write a bare IPv6 address, which then has no port."""
    return f"[{text}]" if text.count(":") > 1 and not text.startswith("[") else text


def split_authority(text: str) -> tuple[str, str | None]:
    """Split `host`, `host:port` or `[address]:port`."""
    match = _AUTHORITY.fullmatch(text)
    if match is None:
        raise BadName("brackets go round an IPv6 address only, as in [fd12::7]:443")
    return match[1], match[2]


def parse_port(text: str, lowest: int = 1) -> int:
    if not (re.fullmatch(r"[0-9]{1,5}", text) and lowest <= int(text) <= 65535):
        raise BadName(f"a port is a number from {lowest} to 65535")
    return int(text)


def parse_authority(text: str) -> tuple[str | Address, int | None]:
    host, port = split_authority(text)
    return parse_host(host), parse_port(port) if port else None


def _punycode(text: str) -> str:
    try:
        labels = idna.uts46_remap(text, std3_rules=False).split(".")
        return ".".join(x if x.isascii() else idna.alabel(x).decode() for x in labels)
    except idna.IDNAError:
        raise BadName("it holds a character that no host name may have; type it again") from None


def _ipv4(text: str) -> IPv4Address:
    # Resolvers read 2852039166, 0xA9FEA9FE and 0251.0376.0251.0376 as addresses, so we must too.
    try:
        return IPv4Address(socket.inet_aton(text))
    except OSError:
        raise BadName("it ends in a number but is not an IPv4 address") from None


def _ipv6(text: str) -> IPv6Address:
    try:
        return IPv6Address(socket.inet_pton(socket.AF_INET6, text))
    except (OSError, ValueError):
        raise BadName("the brackets do not hold an IPv6 address") from None
