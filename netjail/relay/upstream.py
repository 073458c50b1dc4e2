"""Dials what a grant names, directly or through the upstream proxy. Nothing else dials out."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from functools import partial

from netjail.net import dialler
from netjail.net.datagram_socket import DatagramSocket
from netjail.net.errors import Outage, raise_if_exhausted
from netjail.net.poller import Poller
from netjail.net.tcp_stream import TcpStream
from netjail.net.time_limits import time_limit
from netjail.policy.addresses import endpoint
from netjail.policy.proxy import Proxy
from netjail.policy.target import Target
from netjail.relay.admission import Admission
from netjail.relay.failures import ProxyDown, ProxyRefused, describe
from netjail.relay.grant import Grant
from netjail.relay.http1 import read_head
from netjail.wire import WireError
from netjail.wire.http import parse_response
from netjail.wire.proxy_http import tunnel_request


async def dial(admission: Admission, poller: Poller, grant: Grant) -> dialler.Dialled:
    """Connect to one of the grant's addresses."""
    if grant.outage:
        raise grant.outage

    async def dial_granted(grant: Grant) -> dialler.Dialled:
        assert grant.target.port is not None
        return await dialler.connect_any(poller, grant.addresses, grant.target.port)

    async def dial_others() -> dialler.Dialled:
        with admission.records.refusals(lambda: grant.target):  # even if the first attempt wins
            others = await admission.grant_other_addresses(grant)
        return await dial_granted(others)

    async with _dialling():
        if grant.may_have_other_addresses:
            return await dialler.race([partial(dial_granted, grant), dial_others])
        return await dial_granted(grant)


async def dial_proxy(
    admission: Admission, poller: Poller, grant: Grant, needs_tunnel: bool
) -> TcpStream:
    """Connect to the grant's proxy, and ask it for a tunnel. There is no direct fallback."""
    proxy = grant.proxy
    assert proxy is not None
    try:
        async with _dialling():
            addresses = await admission.find_proxy(proxy)
            admission.check(grant.target)  # it may turn out only now to be the proxy itself
            server, _ = await dialler.connect_any(poller, addresses, proxy.port)
            with ExitStack() as unless_ready:
                unless_ready.callback(server.close)
                if needs_tunnel:
                    await _open_tunnel(server, proxy, grant.target)
                unless_ready.pop_all()
            return server
    except (OSError, Outage, WireError) as failure:
        raise ProxyDown(f"{proxy}: {describe(failure)}") from None


def open_datagram_socket(poller: Poller, grant: Grant) -> DatagramSocket:
    """To the first of the grant's addresses that has a route. UDP has no handshake to race."""
    if grant.outage:
        raise grant.outage
    assert grant.target.port is not None and grant.proxy is None
    failure = OSError("the name has no address")
    for address in grant.addresses:
        try:
            return DatagramSocket(poller, address, grant.target.port)
        except OSError as error:
            raise_if_exhausted(error.errno)
            failure = error
    raise failure


def authority_of(target: Target) -> str:
    return endpoint(target.host or str(target.address), target.port)


async def _open_tunnel(server: TcpStream, proxy: Proxy, target: Target) -> None:
    await server.send(tunnel_request(authority_of(target), proxy.headers))
    server.bytes_sent = 0  # the log counts only the program's bytes
    status = parse_response(await read_head(server) or b"", b"CONNECT").status
    if status // 100 != 2:
        raise ProxyRefused(f"status {status}")


@asynccontextmanager
async def _dialling() -> AsyncIterator[None]:
    try:
        async with time_limit(dialler.DIAL_SECONDS):
            yield
    except OSError as error:
        raise_if_exhausted(error.errno)
        raise
