"""Swaps secrets back for their masks in a stream, however it is cut into pieces."""

import string
from collections.abc import Callable, Mapping

# Given a message's first bytes, its whole size; None while that is not yet known.
MessageSize = Callable[[bytes], int | None]
_MAX_HEADER_BYTES = 10
_IN_TOKENS = (string.ascii_letters + string.digits + "+/=_.~-").encode()
_PRINTABLE = bytes(range(0x20, 0x7F))
_IN_EVERY_JSON = {'"': r"\"", "\\": r"\\"}
_IN_A_URL = " " + string.punctuation.translate(dict.fromkeys(b"-._"))
# What writers escape unasked. None escapes a letter or a digit.
_WRITERS = [
    str.maketrans(_IN_EVERY_JSON | more)
    for more in (
        {},
        {"/": r"\/"},  # PHP
        {x: rf"\u{ord(x):04x}" for x in "<>&"},  # Go, Rails
        {x: rf"\u{ord(x):04x}" for x in "<>&'="},  # Gson, protocol buffers
        {x: rf"\u{ord(x):04X}" for x in "<>&'+`\""},  # .NET
    )
] + [
    {ord(x): form.format(ord(x)) for x in _IN_A_URL if x not in kept}
    for form in ("%{:02X}", "%{:02x}")
    for kept in ("~", "~/", "~!'()*", "*")  # RFC 3986, a path, JavaScript, a form
]


class Escaped:
    """Secrets as they stand in a JSON string or a URL. Each mask is padded to its form's length."""

    def __init__(self, swaps: Mapping[bytes, bytes]) -> None:
        self.swaps = {
            form: mask.ljust(len(form), b"0")
            for secret, mask in swaps.items()
            for writer in _WRITERS
            if (form := secret.decode().translate(writer).encode()) != secret
        }
        # Not the longest form's length, which would tell how many signs a secret has.
        self.reach = len(r"\u0000") * max(map(len, swaps), default=0)


_NONE = Escaped({})


class Scrubber:
    """Each mask is as long as its secret, so no length in any framing changes."""

    def __init__(self, swaps: Mapping[bytes, bytes], escaped: Escaped = _NONE) -> None:
        self._swaps = sorted(swaps.items(), key=lambda swap: -len(swap[0]))
        self._escaped = escaped
        are_tokens = not any(secret.translate(None, _IN_TOKENS) for secret in swaps)
        self._alphabet = _IN_TOKENS if are_tokens else _PRINTABLE
        self._held = b""
        self._recent = b""  # unmasked, up to the end of what is held
        self.messages: Messages | None = None

    def whole(self, data: bytes) -> bytes:
        if self._escaped.swaps and _has_an_escape(data):
            for form in sorted(self._escaped.swaps, key=len, reverse=True):
                data = data.replace(form, self._escaped.swaps[form])
        for secret, mask in self._swaps:
            data = data.replace(secret, mask)
        return data

    def feed(self, data: bytes) -> bytes:
        """All but a tail that could be the start of any secret of this length and alphabet.

        To hold back only the start of the real one would tell the jail when it had guessed right.
        """
        is_complete = self.messages is not None and self.messages.ends_with(data)
        start = len(self._recent) - len(self._held)
        # Masked afresh, since a short form may turn out to be part of a longer one.
        masked = self.whole(data := self._recent + data)
        cut = max(start, len(data) - (0 if is_complete else self._to_hold(data, masked)))
        self._held = masked[cut:]
        reach = max(self._escaped.reach, len(self._swaps[0][0]))
        self._recent = data[max(0, cut - reach) :] if self._held else b""
        return masked[start:cut]

    def _to_hold(self, data: bytes, masked: bytes) -> int:
        plain = _run_at_end(data, len(self._swaps[0][0]) - 1, self._alphabet)
        escaped = _run_at_end(data, self._escaped.reach, self._alphabet + b"\\%")
        # After any echo, or the amount would tell where a secret has its signs.
        if masked != data or _has_an_escape(data[len(data) - escaped :]):
            return max(plain, escaped)
        return plain

    def flush(self) -> bytes:
        held, self._held, self._recent = self._held, b"", b""
        return held


def _has_an_escape(data: bytes) -> bool:
    return b"\\" in data or b"%" in data


def _run_at_end(data: bytes, most: int, alphabet: bytes) -> int:
    tail = data[max(0, len(data) - most) :]
    return len(tail) - len(tail.rstrip(alphabet))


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
