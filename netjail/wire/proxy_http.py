"""The forms that HTTP takes to and from a proxy (RFC 9112 3.2.2, 3.2.3)."""

import re

from netjail.wire import WireError
from netjail.wire.http import Headers, Request, Response, edited, parse_request, values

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
    line = _request_line(request, match[2] if match[2].startswith(b"/") else b"/" + match[2])
    return parse_request(edited(request.raw, line, _PROXY_FIELDS, [(b"Host", match[1])]))


def as_for_proxy(request: Request, authority: str, headers: Headers) -> bytes:
    """Closing keeps a proxy that reads one request from passing the next, password and all."""
    if request.method.upper() in (b"TRACE", b"TRACK") or request.target == b"*":
        raise WireError("the request could make the proxy echo its password")
    line = _request_line(request, b"http://" + authority.encode() + request.target)
    return edited(request.raw, line, [*_PROXY_FIELDS, b"max-forwards"], [*headers, *_CLOSE])


def as_last(response: Response) -> bytes:
    return response.raw if response.status < 200 else edited(response.raw, plus=_CLOSE)


def is_proxys_own(response: Response) -> bool:
    """Whether the proxy made this error page. Some quote the request, with its password."""
    headers = response.headers
    return response.status == 407 or (
        response.status >= 400
        and (
            bool(values(headers, b"x-squid-error"))
            or any(b"error=" in value for value in values(headers, b"proxy-status"))  # RFC 9209
            or any(value.startswith(b"tinyproxy") for value in values(headers, b"server"))
        )
    )


def _request_line(request: Request, target: bytes) -> bytes:
    version = request.raw.partition(b"\r\n")[0].rpartition(b" ")[2]
    return b" ".join((request.method, target, version))
