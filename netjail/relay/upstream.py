"""Dials what a grant names, directly or through the upstream proxy. Nothing else dials out."""

from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from functools import partial

from netjail.net import dialler
from netjail.net.datagram_socket import DatagramSocket
from netjail.net.errors import Outage, raise_if_exhausted
from netjail.net.poller import Poller
from netjail.net.tcp_stream import TcpStream
from netjail.net.time_limits import time_limit
from netjail.policy.addresses import Address, endpoint
from netjail.policy.proxy import Proxy
from netjail.policy.target import Target
from netjail.relay.admission import Admission
from netjail.relay.grant import Grant
from netjail.relay.http.http1 import read_head
from netjail.relay.refusals import ProxyDown, ProxyRefused, describe
from netjail.wire import WireError
from netjail.wire.http import parse_response
from netjail.wire.proxy_http import tunnel_request

_TUNNELS_TRIED = 2  # in each family; a slow proxy is asked for all of them
_BY_ADDRESS = (
    " for a tunnel to the vetted address; to send the name, give it a rule of its own, "
    "or if the proxy vets addresses itself, set trust_proxy: true"
)


async def dial(admission: Admission, poller: Poller, grant: Grant) -> dialler.Dialled:
    """Connect to one of the grant's addresses."""
    if grant.outage:
        raise grant.outage

    async def dial_granted(grant: Grant) -> dialler.Dialled:
        assert grant.target.port is not None
        return await dialler.connect_any(poller, grant.addresses, grant.target.port)

    async def dial_others() -> dialler.Dialled:
        with admission.log.refusals(lambda: grant.target):  # even if the first attempt wins
            others = await admission.grant_other_addresses(grant)
        return await dial_granted(others)

    async with _dialling():
        if grant.may_have_other_addresses:
            return await dialler.race([partial(dial_granted, grant), dial_others])
        return await dial_granted(grant)


async def dial_proxy(
    admission: Admission, poller: Poller, grant: Grant, needs_tunnel: bool
) -> tuple[TcpStream, Address | None]:
    """Connect to the grant's proxy, and ask it for a tunnel. There is no direct fallback.

    Also returns where the tunnel leads, unless the proxy chose that.
    """
    proxy = grant.proxy
    assert proxy is not None

    async def connect(authority: str | None) -> TcpStream:
        server, _ = await dialler.connect_any(poller, places, proxy.port)
        with ExitStack() as unless_ready:
            unless_ready.callback(server.close)
            if authority:
                await _open_tunnel(server, proxy, authority, _BY_ADDRESS * grant.is_pinned)
            unless_ready.pop_all()
        return server

    async def tunnel_to(address: Address) -> dialler.Dialled:
        admission.check(admission.with_address(grant.target, address))
        return await connect(endpoint(address, grant.target.port)), address

    try:
        async with _dialling():
            places = await admission.find_proxy(proxy)
            admission.check(grant.target)  # it may turn out only now to be the proxy itself
            if grant.is_pinned:  # plain HTTP too, or the proxy would put the address in its Host
                return await dialler.race(partial(tunnel_to, x) for x in _to_try(grant.addresses))
            return await connect(authority_of(grant.target) if needs_tunnel else None), None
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


def _to_try(addresses: Sequence[Address]) -> list[Address]:
    """This host's routes say nothing of the proxy's, and many proxies have no IPv6."""
    families = ([each for each in addresses if each.version == version] for version in (4, 6))
    return [address for family in families for address in family[:_TUNNELS_TRIED]]


async def _open_tunnel(server: TcpStream, proxy: Proxy, authority: str, hint: str) -> None:
    await server.send(tunnel_request(authority, proxy.headers))
    server.bytes_sent = 0  # the log counts only the program's bytes
    status = parse_response(await read_head(server) or b"", b"CONNECT").status
    if status // 100 != 2:
        raise ProxyRefused(f"status {status}{hint if status == 403 else ''}")


@asynccontextmanager
async def _dialling() -> AsyncIterator[None]:
    try:
        async with time_limit(dialler.DIAL_SECONDS):
            yield
    except OSError as error:
        raise_if_exhausted(error.errno)
        raise
