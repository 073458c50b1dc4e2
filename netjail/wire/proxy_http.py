"""The forms that HTTP takes to and from a proxy (RFC 9112 3.2.2, 3.2.3)."""

import re

from netjail.wire import WireError
from netjail.wire.http import (
    Headers,
    Request,
    Response,
    edited,
    parse_request,
    request_line,
    values,
    without,
)

TUNNEL_ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
_ABSOLUTE_FORM = re.compile(rb"http://([^/?#@]+)((?:[/?].*)?)", re.IGNORECASE)
_CLOSE = [(b"Connection", b"close")]
_PROXY_FIELDS = (b"proxy-authorization", b"proxy-connection")


def tunnel_request(authority: str, headers: Headers) -> bytes:
    target = authority.encode()
    return edited(b"CONNECT %s HTTP/1.1" % target, plus=[(b"Host", target), *headers])


def as_for_origin(request: Request) -> Request:
    """A tool's request to its proxy, as the server would get it."""
    match = _ABSOLUTE_FORM.fullmatch(request.target)
    if match is None:
        raise WireError("a request to the proxy must be CONNECT or have an http:// URL")
    line = request_line(request, match[2] if match[2].startswith(b"/") else b"/" + match[2])
    return parse_request(edited(request.raw, line, _PROXY_FIELDS, [(b"Host", match[1])]))


def absolute_form(method: bytes, authority: str, target: bytes) -> bytes:
    if method.upper() in (b"TRACE", b"TRACK") or target == b"*":
        raise WireError("the request could make the proxy echo its password")
    return b"http://" + authority.encode() + target


def fields_for_proxy(headers: Headers, credentials: Headers) -> Headers:
    """Closing keeps a proxy that reads one request from passing the next, password and all."""
    ours = [(name.lower(), value) for name, value in (*credentials, *_CLOSE)]
    return [*without(headers, *_PROXY_FIELDS, b"max-forwards", b"connection"), *ours]


def as_last(response: Response) -> bytes:
    return response.raw if response.status < 200 else edited(response.raw, plus=_CLOSE)


def is_proxys_own(status: int, headers: Headers) -> bool:
    """Whether the proxy made this error page. Some quote the request, with its password."""
    return status == 407 or (
        status >= 400
        and (
            bool(values(headers, b"x-squid-error"))
            or any(b"error=" in value for value in values(headers, b"proxy-status"))  # RFC 9209
            or any(value.startswith(b"tinyproxy") for value in values(headers, b"server"))
        )
    )
