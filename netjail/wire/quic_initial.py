"""Finds and opens the Initial packets in a QUIC client's datagram (RFC 9000, 9001 and 9369).

Their keys follow from the connection id, so anyone on the path can read them.
"""

import hmac
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

from netjail.wire import WireError

MAX_PACKETS = 8  # in one datagram
MAX_FRAMES = 256  # in one packet, with each range of an ACK counted as one
_MIN_DATAGRAM_BYTES = 1200  # a server discards an Initial in a smaller one
_FLAGS_AND_VERSION_BYTES = 5
_MAX_ID_BYTES = 20
_SAMPLE_BYTES = 16
_MAX_NUMBER_BYTES = 4
_ACK, _ACK_WITH_ECN, _CRYPTO, _CONNECTION_CLOSE = 0x02, 0x03, 0x06, 0x1C
_SCONE_VERSIONS = (0x6F7DC0FD, 0xEF7DC0FD)
_PADDING_AND_PINGS = re.compile(rb"[\0\1]*")


class Version(NamedTuple):
    salt: bytes
    label: bytes
    initial_type: int
    retry_type: int


VERSIONS = {
    0x00000001: Version(bytes.fromhex("38762cf7f55934b34d179ae6a4c80cadccbb7f0a"), b"quic", 0, 3),
    0x6B3343CF: Version(bytes.fromhex("0dede3def700a6db819381be6e269dcbf9bd2ed9"), b"quicv2", 1, 0),
}


class Keys(NamedTuple):
    key: bytes
    iv: bytes
    header_key: bytes


class Ids(NamedTuple):
    destination: bytes
    source: bytes


class Initial(NamedTuple):
    destination_id: bytes
    header: bytes  # up to the packet number
    protected: bytes  # from the packet number on


def has_long_header(datagram: bytes) -> bool:
    """Only a datagram that starts with one can hold an Initial."""
    return datagram[:1] >= b"\x80"


def initials_in(datagram: bytes) -> list[Initial]:
    return [initial for _, initial in _long_packets_in(datagram) if initial]


def ids_of(datagram: bytes) -> Ids:
    """Those of its first packet, whose header must be long. Every version has them (RFC 8999)."""
    reader = _Reader(datagram)
    reader.take(_FLAGS_AND_VERSION_BYTES)
    return Ids(reader.connection_id(), reader.connection_id())


def ids_addressed_in(datagram: bytes) -> list[bytes]:
    """Those by which a server may find a connection for its Initials.

    That is any packet's, since a server may pass over the first, as it does with SCONE's.
    """
    packets = _long_packets_in(datagram)
    if not any(initial for _, initial in packets):
        return []
    return [ids_of(datagram[start:]).destination for start, _ in packets]


def is_retry(datagram: bytes) -> bool:
    version = VERSIONS.get(int.from_bytes(datagram[1:_FLAGS_AND_VERSION_BYTES]))
    return version is not None and datagram[0] >> 4 & 0x03 == version.retry_type


def leading_initial(datagram: bytes) -> Initial | None:
    """Of a server's datagram, which need not be padded."""
    with suppress(WireError):
        return _read_long_packet(_Reader(datagram))
    return None


@lru_cache(maxsize=1024)
def initial_keys(version: Version, first_id: bytes, sender: bytes = b"client") -> Keys:
    """`first_id` is the destination id of the connection's first Initial."""
    secret = _expand(hmac.digest(version.salt, first_id, "sha256"), sender + b" in", 32)
    return Keys(
        _expand(secret, version.label + b" key", 16),
        _expand(secret, version.label + b" iv", 12),
        _expand(secret, version.label + b" hp", 16),
    )


def opened(initial: Initial, keys: Keys, expected_number: int) -> tuple[int, bytes] | None:
    """The packet's number and its frames. None if these are not its connection's keys."""
    sample = initial.protected[_MAX_NUMBER_BYTES : _MAX_NUMBER_BYTES + _SAMPLE_BYTES]
    mask = Cipher(algorithms.AES(keys.header_key), modes.ECB()).encryptor().update(sample)
    first_byte = initial.header[0] ^ (mask[0] & 0x0F)
    size = 1 + (first_byte & 0x03)
    low_bits = int.from_bytes(initial.protected[:size]) ^ int.from_bytes(mask[1 : 1 + size])
    number = _whole_number(low_bits, size, expected_number)
    header = bytes([first_byte]) + initial.header[1:] + low_bits.to_bytes(size)
    nonce = (int.from_bytes(keys.iv) ^ number).to_bytes(len(keys.iv))
    try:
        return number, AESGCM(keys.key).decrypt(nonce, initial.protected[size:], header)
    except InvalidTag:
        return None


def crypto_frames(frames: bytes) -> Iterator[tuple[int, bytes]]:
    """The offset and the data of each. RFC 9000 17.2.2 lists what else an Initial may hold."""
    reader, budget = _Reader(frames), MAX_FRAMES
    while reader.skip(_PADDING_AND_PINGS):
        kind, ranges = reader.number(), 0
        if kind == _CRYPTO:
            yield reader.number(), reader.take(reader.number())
        elif kind in (_ACK, _ACK_WITH_ECN):
            _, _, ranges, _ = reader.numbers(4)
            reader.numbers(2 * min(ranges, MAX_FRAMES) + (3 if kind == _ACK_WITH_ECN else 0))
        elif kind == _CONNECTION_CLOSE:
            _, _, reason_size = reader.numbers(3)
            reader.take(reason_size)
        else:
            raise WireError("a QUIC Initial holds a frame that it may not")
        if (budget := budget - 1 - ranges) < 0:
            raise WireError(f"a QUIC Initial holds more than {MAX_FRAMES} frames")


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.at = 0

    def peek(self) -> bytes:
        return self.data[self.at : self.at + 1]

    def take(self, size: int) -> bytes:
        start, self.at = self.at, self.at + size
        if self.at > len(self.data):
            raise WireError("a QUIC packet is cut short")
        return self.data[start : self.at]

    def number(self) -> int:
        """The first two bits give its length."""
        first = self.take(1)[0]
        return int.from_bytes(bytes([first & 0x3F]) + self.take(2 ** (first >> 6) - 1))

    def connection_id(self) -> bytes:
        if (size := self.take(1)[0]) > _MAX_ID_BYTES:
            raise WireError("a QUIC connection id is too long")
        return self.take(size)

    def numbers(self, count: int) -> list[int]:
        return [self.number() for _ in range(count)]

    def skip(self, pattern: re.Pattern[bytes]) -> bool:
        """Returns whether anything is left."""
        if match := pattern.match(self.data, self.at):
            self.at = match.end()
        return self.at < len(self.data)


def _long_packets_in(datagram: bytes) -> list[tuple[int, Initial | None]]:
    """Where each starts, and its contents if it is an Initial."""
    reader, packets = _Reader(datagram), []
    for _ in range(MAX_PACKETS + 1):
        if not has_long_header(reader.peek()):  # a short header's packet takes all that is left
            break
        if reader.at and _is_padding(datagram[reader.at :]):
            break
        packets.append((reader.at, _read_long_packet(reader)))
    else:
        raise WireError(f"a datagram holds more than {MAX_PACKETS} QUIC packets")
    if any(initial for _, initial in packets) and len(datagram) < _MIN_DATAGRAM_BYTES:
        raise WireError("a QUIC Initial is in too short a datagram")
    return packets


def _is_padding(rest: bytes) -> bool:
    """A run of one byte, and too little after it to seal a packet. SCONE's indication is such.

    Anything else that is not understood could be an Initial of a version that the server knows.
    """
    return len(rest.lstrip(rest[:1])) < _MAX_NUMBER_BYTES + _SAMPLE_BYTES


def _read_long_packet(reader: _Reader) -> Initial | None:
    start, kind = reader.at, reader.take(1)[0] >> 4 & 0x03
    version = VERSIONS.get(number := int.from_bytes(reader.take(4)))
    if version is None and number not in _SCONE_VERSIONS:
        raise WireError("it is not QUIC version 1 or 2")
    ids = Ids(reader.connection_id(), reader.connection_id())
    if version is None:  # a SCONE packet is a header alone
        return None
    if kind == version.retry_type:
        raise WireError("no client sends a QUIC Retry")
    if kind != version.initial_type:
        reader.take(reader.number())
        return None
    reader.take(reader.number())  # the token
    if (size := reader.number()) < _MAX_NUMBER_BYTES + _SAMPLE_BYTES:
        raise WireError("a QUIC Initial is too short")
    header = reader.data[start : reader.at]
    return Initial(ids.destination, header, reader.take(size))


def _whole_number(low_bits: int, size: int, expected: int) -> int:
    """The nearest to `expected` that ends in these bytes (RFC 9000 A.3)."""
    window = 1 << 8 * size
    lowest = max(0, expected - window // 2 + 1)
    return lowest + (low_bits - lowest) % window


def _expand(secret: bytes, label: bytes, size: int) -> bytes:
    """HKDF-Expand-Label, from RFC 8446 7.1."""
    label = b"tls13 " + label
    info = size.to_bytes(2) + bytes([len(label)]) + label + b"\0"
    return HKDFExpand(SHA256(), size, info).derive(secret)
