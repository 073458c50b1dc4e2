"""Reads HTTP/1 heads (RFC 9112) and says how the body that follows is framed.

h11 checks the syntax. On top of that, whatever two parsers could read in different ways is
refused, not repaired, because the bytes that were checked are forwarded as they are.
"""

import re
from collections.abc import Iterable
from enum import Enum
from http import HTTPStatus
from typing import NamedTuple

import h11

from netjail.wire import WireError

MAX_HEAD_BYTES = 64 * 1024
MAX_FIELDS = 1000
MAX_METHOD_BYTES = 32
_HTTP2_PREFACE = b"PRI * HTTP/2"
_HEAD_END = re.compile(rb"\n\r?\n")
_METHOD_SO_FAR = re.compile(rb"[A-Za-z][A-Za-z_-]*(?: |\Z)")
_ODD_LINE = re.compile(rb"(?<!\r)\n|\r(?!\n)|\n[ \t]")
_FIELD_LINE = re.compile(rb"[-!#$%&'*+.^_`|~0-9A-Za-z]+:")
_STATUS_LINE = re.compile(rb"HTTP/1\.[01] ([1-9][0-9][0-9])(?:[ \r\n])")
_NAMES_HOSTS = re.compile(rb"h2|http|tls|spdy", re.IGNORECASE)

Headers = list[tuple[bytes, bytes]]


class Framing(Enum):
    CHUNKED = "chunked"
    UNTIL_CLOSE = "until close"


class Request(NamedTuple):
    raw: bytes
    method: bytes
    target: bytes
    headers: Headers  # names in lower case
    body: int | Framing

    @property
    def host(self) -> bytes | None:
        return next(iter(values(self.headers, b"host")), None)


class Response(NamedTuple):
    raw: bytes
    status: int
    headers: Headers
    body: int | Framing


class Answer(NamedTuple):
    """A short response from netjail itself."""

    status: int
    content_type: str
    body: bytes

    @classmethod
    def of_text(cls, status: int, text: str) -> "Answer":
        return cls(status, "text/plain; charset=utf-8", text.encode())


class HeadReader:
    """Finds where a head ends in a growing buffer, in linear time."""

    def __init__(self) -> None:
        self._searched = 0

    def take(self, buffer: bytearray) -> bytes | None:
        """Remove and return the head, once all of it is in the buffer."""
        end = _HEAD_END.search(buffer, self._searched, MAX_HEAD_BYTES)
        if end is None:
            if len(buffer) >= MAX_HEAD_BYTES:
                raise WireError("the HTTP head is too long; the limit is 64 KiB")
            self._searched = max(0, len(buffer) - 2)
            return None
        head = bytes(buffer[: end.end()])
        del buffer[: len(head)]
        self._searched = 0
        return head


def could_be_request(start: bytes | bytearray) -> bool:
    if start.startswith(_HTTP2_PREFACE):
        return False
    return _METHOD_SO_FAR.match(start[:MAX_METHOD_BYTES]) is not None


def values(headers: Headers, name: bytes) -> list[bytes]:
    return [value for key, value in headers if key == name]


def without(headers: Headers, *names: bytes) -> Headers:
    return [field for field in headers if field[0] not in names]


def check_field_count(count: int) -> None:
    if count > MAX_FIELDS:
        raise WireError(f"the head has more than {MAX_FIELDS:,} fields")


def parse_request(head: bytes) -> Request:
    check_field_count(head.count(b"\n") - 2)
    if _ODD_LINE.search(head):
        raise WireError("a line is folded or does not end in CRLF")  # RFC 9112 2.2, 5.2
    parser = h11.Connection(h11.SERVER)
    parser.receive_data(head)
    try:
        request = parser.next_event()
    except (h11.RemoteProtocolError, ValueError):
        raise WireError("the request line or a header is invalid, or Host is not single") from None
    if not isinstance(request, h11.Request) or request.http_version not in (b"1.0", b"1.1"):
        raise WireError("not an HTTP/1 request")
    headers = list(request.headers)
    if not all(map(bytes.isascii, values(headers, b"host"))):
        raise WireError("Host is not ASCII")
    if values(headers, b"transfer-encoding"):
        if values(headers, b"content-length") or request.http_version == b"1.0":
            raise WireError("the body's length is ambiguous")  # RFC 9112 6.1
        return Request(head, request.method, request.target, headers, Framing.CHUNKED)
    # h11 merges repeated lengths, but the server would see them unmerged.
    lengths = values(fields(head), b"content-length")
    return Request(head, request.method, request.target, headers, _length(lengths))


def parse_response(head: bytes, method: bytes) -> Response:
    """Only the framing matters here; the client is the judge of the rest (RFC 9112 6.3)."""
    status_line = _STATUS_LINE.match(head)
    if status_line is None:
        raise WireError("not an HTTP/1 response")
    check_field_count(head.count(b"\n") - 2)
    status, headers = int(status_line[1]), fields(head)
    codings = b",".join(values(headers, b"transfer-encoding")).lower()
    lengths = set(values(headers, b"content-length"))
    body: int | Framing = Framing.UNTIL_CLOSE
    if status < 200 or status in (204, 304) or method == b"HEAD":
        body = 0
    elif codings.rpartition(b",")[2].strip() == b"chunked":
        body = Framing.CHUNKED
    elif lengths and not codings:
        body = _length(list(lengths))
    return Response(head, status, headers, body)


def check_unambiguous(response: Response) -> None:
    """Refuse a head in which a client could find a coding that `parse_response` did not."""
    lines = response.raw.splitlines()[1:-1]
    if not all(map(_FIELD_LINE.match, lines)):
        raise WireError("a field is folded or has an invalid name")
    codings = [value.lower() for value in values(response.headers, b"transfer-encoding")]
    if codings not in ([], [b"chunked"], [b"identity"]):
        raise WireError("the transfer coding is not plain chunked")


def without_tunnels(request: Request) -> Request:
    """Decline, on the server's behalf, an upgrade after which other hosts could be named unseen."""
    if not any(map(_NAMES_HOSTS.search, values(request.headers, b"upgrade"))):
        return request
    return parse_request(edited(request.raw, minus=[b"upgrade"]))


def edited(
    head: bytes, first_line: bytes = b"", minus: Iterable[bytes] = (), plus: Headers | None = None
) -> bytes:
    """The head with some fields removed and others set. The rest stay as they were written."""
    first, *lines = filter(None, head.splitlines())
    gone = {*minus, *(name.lower() for name, _ in plus or ())}
    kept = (line for line in lines if line.partition(b":")[0].lower() not in gone)
    return b"\r\n".join([first_line or first, *kept, *map(b": ".join, plus or ()), b"", b""])


def request_line(request: Request, target: bytes) -> bytes:
    version = request.raw.partition(b"\r\n")[0].rpartition(b" ")[2]
    return b" ".join((request.method, target, version))


def head_with(request: Request, target: bytes, headers: Headers) -> bytes:
    """Only what differs from the request is written anew."""
    if (target, headers) == (request.target, request.headers):
        return request.raw
    changed = {name for name, _ in set(request.headers) ^ set(headers)}
    plus = [(name.title(), value) for name, value in headers if name in changed]
    return edited(request.raw, request_line(request, target), changed, plus)


def own_response(answer: Answer) -> bytes:
    status, content_type, body = answer
    head = (
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n"
        f"Content-Type: {content_type}\r\nX-Content-Type-Options: nosniff\r\n"
        f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    )
    return head.encode() + body


def fields(head: bytes) -> Headers:
    lines = (line.partition(b":") for line in head.splitlines()[1:] if line)
    return [(name.lower(), value.strip()) for name, _, value in lines]


def _length(lengths: list[bytes]) -> int:
    if not lengths:
        return 0
    if len(lengths) > 1 or not lengths[0].isdigit() or len(lengths[0]) > 18:
        raise WireError("the body's length is ambiguous")
    return int(lengths[0])
