"""Reads and writes protocols, with no I/O. Any process may run it.

A parser takes bytes and has three outcomes: a value, None for "need more", or WireError.
A *head* is an HTTP message's first line and its fields.
"""


class WireError(Exception):
    """The bytes are malformed, ambiguous or too long. The message never quotes them."""
