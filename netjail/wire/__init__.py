"""Parsers with no I/O: bytes in; a value, None for "need more", or WireError out."""


class WireError(Exception):
    """The bytes are malformed, ambiguous or too long. The message never quotes them."""
