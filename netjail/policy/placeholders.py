"""What the jail holds in place of a secret. It is made from the name, never from the value."""

from hashlib import shake_128

MIN_SECRET_LENGTH = 8  # or it could not be told from other text
_DIGITS = 16


def default_placeholder(name: str) -> str:
    return f"netjail_{_filler(name, _DIGITS)}"


def mask_for(placeholder: str, length: int) -> str:
    """What a server's echo of the value becomes. It is as long, so that no framing changes."""
    start = placeholder if len(placeholder) <= length else ""
    return start + _filler(placeholder, length - len(start))


def _filler(seed: str, length: int) -> str:
    return shake_128(seed.encode()).hexdigest(length)[:length]
