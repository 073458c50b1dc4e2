"""Swaps secrets back for their masks in a stream, however it is cut into pieces."""

import string
from collections.abc import Callable, Mapping

# Given a message's first bytes, its whole size; None while that is not yet known.
MessageSize = Callable[[bytes], int | None]
_MAX_HEADER_BYTES = 10
_IN_TOKENS = (string.ascii_letters + string.digits + "+/=_.~-").encode()
_PRINTABLE = bytes(range(0x20, 0x7F))


class Scrubber:
    """Each mask is as long as its secret, so no length in any framing changes."""

    def __init__(self, swaps: Mapping[bytes, bytes]) -> None:
        self._swaps = sorted(swaps.items(), key=lambda swap: -len(swap[0]))
        are_tokens = not any(secret.translate(None, _IN_TOKENS) for secret in swaps)
        self._alphabet = _IN_TOKENS if are_tokens else _PRINTABLE
        self._held = b""
        self.messages: Messages | None = None

    def whole(self, data: bytes) -> bytes:
        for secret, mask in self._swaps:
            data = data.replace(secret, mask)
        return data

    def feed(self, data: bytes) -> bytes:
        """All but a tail that could be the start of any secret of this length and alphabet.

        To hold back only the start of the real one would tell the jail when it had guessed right.
        """
        is_complete = self.messages is not None and self.messages.ends_with(data)
        data = self.whole(self._held + data)
        tail = b"" if is_complete else data[1 - len(self._swaps[0][0]) :]
        cut = len(data) - len(tail) + len(tail.rstrip(self._alphabet))
        self._held = data[cut:]
        return data[:cut]

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return held


class Messages:
    """Follows message boundaries: holding back the end of one would stall a conversation."""

    def __init__(self, size_of: MessageSize) -> None:
        self._size_of = size_of
        self._header = b""
        self._left = 0

    def ends_with(self, data: bytes) -> bool:
        data, at = self._header + data, self._left
        while at < len(data) and (size := self._size_of(data[at : at + _MAX_HEADER_BYTES])):
            at += size
        self._header, self._left = data[at:], max(0, at - len(data))
        return at == len(data)


def grpc_size(start: bytes) -> int | None:
    return 5 + int.from_bytes(start[1:5]) if len(start) >= 5 else None


def websocket_size(start: bytes) -> int | None:
    """Of a frame from the server, which is never masked (RFC 6455 5.2)."""
    extra = {126: 2, 127: 8}.get(start[1] & 0x7F, 0) if len(start) > 1 else 0
    if len(start) < 2 + extra:
        return None
    return 2 + extra + (int.from_bytes(start[2 : 2 + extra]) if extra else start[1] & 0x7F)
