"""Looks for a host name in the first bytes of a protocol that could be anything."""

import re
from typing import NamedTuple

from netjail.wire import WireError
from netjail.wire.http import MAX_HEAD_BYTES, HeadReader, could_be_request, fields, values
from netjail.wire.tls import ClientHelloReader

_TLS_START = re.compile(rb"\x16\x03...\x01", re.DOTALL)
_TLS_START_BYTES = 6
_REQUEST_LINE = re.compile(rb"\S+ \S+ HTTP/1\.[01]\r?")
_MAX_BLANK_BYTES = 64
_MAX_HOSTS = 4


class Greeting(NamedTuple):
    protocol: str
    authorities: list[bytes]


class GreetingReader:
    def __init__(self) -> None:
        self.protocol: str | None = None  # known before the whole greeting is
        self._start = bytearray()
        self._searched = 0
        self._hello = ClientHelloReader()
        self._head = HeadReader()

    @property
    def surplus(self) -> int:
        """How many of the bytes that it was fed come after a ClientHello."""
        return self._hello.surplus

    def feed(self, data: bytes) -> Greeting | None:
        if self.protocol != "tls":
            self._start += data
        if self.protocol is None:
            self.protocol, data = self._recognise(), bytes(self._start)
        if self.protocol == "tls":
            hello = self._hello.feed(data)
            return hello and Greeting("tls", [hello.server_name] if hello.server_name else [])
        if self.protocol == "http":
            head = self._head.take(self._start)
            return Greeting("http", _hosts(head)) if head else None
        return Greeting("tcp", []) if self.protocol else None

    def _recognise(self) -> str | None:
        start = self._start
        if start.startswith(b"\x16"):
            is_too_short = len(start) < _TLS_START_BYTES
            return None if is_too_short else "tls" if _TLS_START.match(start) else "tcp"
        # Servers skip blank lines before a request.
        blank = len(start[:_MAX_BLANK_BYTES]) - len(start[:_MAX_BLANK_BYTES].lstrip(b"\r\n"))
        if blank == len(start):
            return None
        if not could_be_request(start[blank : blank + _MAX_BLANK_BYTES]):
            return "tcp"
        end = start.find(b"\n", max(blank, self._searched), MAX_HEAD_BYTES)
        self._searched = len(start)
        if end < 0:
            return None if len(start) < MAX_HEAD_BYTES else "tcp"
        if not _REQUEST_LINE.fullmatch(start, blank, end):
            return "tcp"
        del start[:blank]
        return "http"


def _hosts(head: bytes) -> list[bytes]:
    hosts = values(fields(head), b"host")
    if len(hosts) > _MAX_HOSTS:
        raise WireError(f"the head has more than {_MAX_HOSTS} Host fields")
    return hosts
