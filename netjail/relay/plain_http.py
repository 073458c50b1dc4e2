"""What is checked and changed on a plain HTTP connection, which serves one host only."""

from netjail.policy.addresses import Address
from netjail.policy.cases import host_changed
from netjail.policy.names import parse_authority
from netjail.relay.carry import Carrier
from netjail.relay.failures import ProxyDown, ProxyRefused, Refused
from netjail.relay.http1 import Checks, asks_upgrade
from netjail.relay.upstream import authority_of
from netjail.wire import WireError, proxy_http
from netjail.wire.http import Request, Response


def host_of(request: Request) -> str | Address | None:
    if request.method == b"CONNECT" or not (request.target[:1] == b"/" or request.target == b"*"):
        raise WireError("the request is addressed to a proxy")
    return parse_authority(request.host.decode())[0] if request.host else None


def plain_http_checks(carrier: Carrier, first: Request, is_last: bool) -> Checks:
    """With `is_last`, or through a proxy, the connection ends after one exchange."""
    admitted_host = host_of(first)
    proxy = None if carrier.grant.is_pinned else carrier.grant.proxy  # then it is only a tunnel
    reading_proxy = None if asks_upgrade(first) else proxy  # an upgrade goes through a tunnel

    def check_host(request: Request) -> None:
        host = host_of(request)
        if host != admitted_host:
            other = carrier.target._replace(host=host if isinstance(host, str) else None)
            raise Refused(other, host_changed())

    def head_for_server(request: Request) -> bytes:
        if reading_proxy is None:
            return request.raw
        authority = authority_of(carrier.target).removesuffix(":80")
        return proxy_http.as_for_proxy(request, authority, reading_proxy.headers)

    def answer_once(response: Response) -> bytes:
        if proxy and proxy_http.is_proxys_own(response):
            raise ProxyRefused(f"status {response.status}")
        return proxy_http.as_last(response)

    return Checks(
        carrier.recording_refusals,
        check_host,
        head_for_server,
        answer_once if is_last or proxy else None,
        _could_quote_password if reading_proxy and reading_proxy.credentials else None,
    )


def _could_quote_password(error: WireError) -> Exception:
    return ProxyDown(f"an answer that cannot be read could quote its password: {error}")
