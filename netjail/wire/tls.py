"""Reads the start of TLS: the name in a ClientHello, and whether the server asks for another.

See RFC 8446 4.1 and RFC 6066.
"""

import struct
from hashlib import sha256
from typing import NamedTuple

from netjail.wire import WireError

HANDSHAKE_RECORD = b"\x16\x03"
ACCESS_DENIED_ALERT = b"\x15\x03\x03\x00\x02\x02\x31"
MAX_HELLO_BYTES = 64 * 1024  # as sent, with record headers
_MAX_RECORD = 2**14  # RFC 8446 5.1
_CLIENT_HELLO = 1
_SERVER_NAME = 0
_ALPN = 16
_MAX_PROTOCOLS = 64
_EXTENSION_HEADER = struct.Struct("!HH")

_ALERT = 21
_HANDSHAKE = 22
_ALERT_RECORD_BYTES = 7
_SERVER_HELLO = 2
_RANDOM = slice(6, 38)
_RETRY_RANDOM = sha256(b"HelloRetryRequest").digest()


class ClientHello(NamedTuple):
    server_name: bytes | None
    protocols: tuple[bytes, ...] = ()  # offered by ALPN


class ClientHelloReader:
    """Reassembles a ClientHello from any number of segments and records, in linear time."""

    def __init__(self) -> None:
        self._pending = bytearray()
        self._message = bytearray()
        self._taken = 0

    @property
    def surplus(self) -> int:
        """How many of the bytes that it was fed come after the hello."""
        return len(self._pending)

    def feed(self, data: bytes | bytearray) -> ClientHello | None:
        self._pending += data
        while (fragment := self._next_record()) is not None:
            self._message += fragment
            _check_kind(self._message)
            if len(self._message) < 4:
                continue
            end = 4 + int.from_bytes(self._message[1:4])
            if end > MAX_HELLO_BYTES:
                raise WireError("the ClientHello is too long")
            if len(self._message) > end:
                raise WireError("another message shares the ClientHello's record")  # RFC 8446 5.1
            if len(self._message) == end:
                return parse_message(bytes(self._message))
        return None

    def _next_record(self) -> bytearray | None:
        pending = self._pending
        if not HANDSHAKE_RECORD.startswith(pending[:2]):
            raise WireError("not a TLS handshake record")
        if len(pending) < 5:
            return None
        end = 5 + int.from_bytes(pending[3:5])
        if not 5 < end <= 5 + _MAX_RECORD:
            raise WireError("a TLS record is empty or too long")
        if self._taken + end > MAX_HELLO_BYTES:
            raise WireError("the ClientHello is too long")
        if len(pending) < end:
            return None
        fragment = pending[5:end]
        del pending[:end]
        self._taken += end
        return fragment


def parse_message(message: bytes) -> ClientHello:
    """One whole handshake message, with no record round it, as QUIC carries it."""
    _check_kind(message)
    return _parse_body(_Cursor(message[4:]))


def _check_kind(message: bytes | bytearray) -> None:
    if message[0] != _CLIENT_HELLO:
        raise WireError("the first handshake message is not a ClientHello")


class _Cursor:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0

    def __bool__(self) -> bool:
        return self._at < len(self._data)

    def take(self, size: int) -> bytes:
        start, self._at = self._at, self._at + size
        if self._at > len(self._data):
            raise WireError("a field runs past the end of the ClientHello")
        return self._data[start : self._at]

    def vector(self, length_size: int) -> bytes:
        return self.take(int.from_bytes(self.take(length_size)))

    def last_vector(self, length_size: int) -> bytes:
        content = self.vector(length_size)
        if self:
            raise WireError("the ClientHello has bytes left over, or more than one name")
        return content


def _parse_body(body: _Cursor) -> ClientHello:
    body.take(2 + 32)  # version and random
    body.vector(1)  # session id
    body.vector(2)  # cipher suites
    body.vector(1)  # compression methods
    if not body:
        return ClientHello(None)
    extensions = _extensions(body.last_vector(2))
    return ClientHello(
        _server_name(extensions[_SERVER_NAME]) if _SERVER_NAME in extensions else None,
        _protocols(extensions[_ALPN]) if _ALPN in extensions else (),
    )


def _extensions(block: bytes) -> dict[int, bytes]:
    extensions, at = {}, 0
    while at + 4 <= len(block):
        kind, size = _EXTENSION_HEADER.unpack_from(block, at)
        if kind in extensions:
            raise WireError("an extension is repeated")  # RFC 8446 4.2
        at += 4 + size
        extensions[kind] = block[at - size : at]
    if at != len(block):
        raise WireError("an extension runs past the end of the ClientHello")
    return extensions


def _server_name(extension: bytes) -> bytes:
    names = _Cursor(_Cursor(extension).last_vector(2))
    if names.take(1) != b"\0":
        raise WireError("the SNI holds something other than a host name")
    name = names.last_vector(2)  # one name only: RFC 6066 3
    if not name or not name.isascii():
        raise WireError("the SNI is empty or not ASCII")
    return name


def _protocols(extension: bytes) -> tuple[bytes, ...]:
    offered = _Cursor(_Cursor(extension).last_vector(2))
    protocols = []
    while offered:
        protocols.append(offered.vector(1))
        if len(protocols) > _MAX_PROTOCOLS:
            raise WireError(f"the ClientHello offers more than {_MAX_PROTOCOLS} protocols")
    return tuple(protocols)


class RetryReader:
    """Tells whether a server asks for a second ClientHello."""

    def __init__(self) -> None:
        self._pending = bytearray()
        self._message = bytearray()

    def feed(self, data: bytes | bytearray) -> bool | None:
        """Whether the server's first message is a HelloRetryRequest; None until that is known."""
        pending = self._pending
        pending += data
        while pending:
            if pending[0] not in (_ALERT, _HANDSHAKE):
                return False
            if len(pending) < 5:
                return None
            end = 5 + int.from_bytes(pending[3:5])
            if pending[0] == _ALERT and end != _ALERT_RECORD_BYTES:
                return False
            # A warning may come first, and a message may be cut into any number of records.
            message = self._message + (pending[5:end] if pending[0] == _HANDSHAKE else b"")
            if len(message) >= _RANDOM.stop:
                return message[0] == _SERVER_HELLO and message[_RANDOM] == _RETRY_RANDOM
            if len(pending) < end:
                return None
            self._message = message
            del pending[:end]
        return None
