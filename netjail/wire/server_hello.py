"""Tells whether a TLS server asks for a second ClientHello (RFC 8446 4.1.3)."""

from hashlib import sha256

_ALERT = 21
_HANDSHAKE = 22
_ALERT_RECORD_BYTES = 7
_SERVER_HELLO = 2
_RANDOM = slice(6, 38)
_RETRY_RANDOM = sha256(b"HelloRetryRequest").digest()


class RetryReader:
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
