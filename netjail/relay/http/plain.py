"""The handlers of a plain HTTP connection, which serves one host only."""

from collections.abc import Sequence

from netjail.net.tcp_stream import TcpStream
from netjail.policy.addresses import Address
from netjail.policy.cases import host_changed
from netjail.policy.names import parse_authority
from netjail.policy.proxy import Proxy
from netjail.relay.http.exchange import Chain, Exchange, Handler
from netjail.relay.http.http1 import Http1Relay, asks_upgrade
from netjail.relay.refusals import ProxyDown, ProxyRefused, Refused
from netjail.relay.tcp.carrier import Carrier
from netjail.relay.upstream import authority_of
from netjail.wire import WireError, proxy_http
from netjail.wire.http import Headers, Request


def host_of(method: bytes, target: bytes, authority: bytes | None) -> str | Address | None:
    if method == b"CONNECT" or not (target[:1] == b"/" or target == b"*"):
        raise WireError("the request is addressed to a proxy")
    return parse_authority(authority.decode())[0] if authority else None


async def relay_plain(
    carrier: Carrier, server: TcpStream, first: Request, inspecting: Sequence[Handler], once: bool
) -> None:
    """With `once`, or through a proxy, the connection ends after one exchange."""
    handlers = [SameHost(host_of(first.method, first.target, first.host)), *inspecting]
    proxy = None if carrier.grant.is_pinned else carrier.grant.proxy  # then it is only a tunnel
    if proxy:
        handlers.append(NoProxyErrors())
        if not asks_upgrade(first):  # an upgrade goes through a tunnel
            handlers.append(ToProxy(proxy))
    chain = Chain(carrier.admission.log, carrier.target, handlers)
    once |= proxy is not None
    await Http1Relay(carrier.client, server, chain, once=once, pipelines=not inspecting).run(first)


class SameHost(Handler):
    def __init__(self, admitted: str | Address | None) -> None:
        self._admitted = admitted

    def on_request(self, exchange: Exchange) -> None:
        host = host_of(exchange.method, exchange.target, exchange.authority)
        if host != self._admitted:
            other = exchange.destination._replace(host=host if isinstance(host, str) else None)
            raise Refused(other, host_changed())


class NoProxyErrors(Handler):
    def on_response(self, exchange: Exchange, status: int, headers: Headers) -> None:
        if proxy_http.is_proxys_own(status, headers):
            raise ProxyRefused(f"status {status}")


class ToProxy(Handler):
    """It goes last, since it adds the proxy's password."""

    def __init__(self, proxy: Proxy) -> None:
        self._proxy = proxy
        self.refuse_unread = _could_quote_password if proxy.credentials else None

    def on_request(self, exchange: Exchange) -> None:
        authority = authority_of(exchange.destination).removesuffix(":80")
        exchange.target = proxy_http.absolute_form(exchange.method, authority, exchange.target)
        exchange.headers = proxy_http.fields_for_proxy(exchange.headers, self._proxy.headers)


def _could_quote_password(error: WireError) -> Exception:
    return ProxyDown(f"an answer that cannot be read could quote its password: {error}")
