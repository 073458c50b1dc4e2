"""A request that netjail makes for a service. It is admitted and logged like one of the jail's."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Protocol

from netjail.net.errors import Outage
from netjail.net.stream import Stream
from netjail.net.time_limits import time_limit
from netjail.policy.addresses import endpoint
from netjail.policy.paths import checked_path
from netjail.policy.rules import WEB_PORTS
from netjail.policy.target import Target
from netjail.relay.http.bodies import HeldBody
from netjail.relay.http.exchange import Chain, Exchange
from netjail.relay.http.http1 import ask_once
from netjail.relay.inspect.services.responses import Reading
from netjail.relay.refusals import Uninspectable, describe
from netjail.services.messages import Response
from netjail.services.reading import Buffer
from netjail.wire.http import Headers, without

FETCH_SECONDS = 120.0


class Connect(Protocol):
    async def __call__(
        self, host: str | None, use: Callable[[Stream, Chain, bool], Awaitable[None]]
    ) -> None:
        """`use` gets the server, its handlers, and whether it is the client's own host."""


class _Fetched:
    def __init__(self, data: Buffer, reading: Reading) -> None:
        self._data, self._reading = data, reading

    async def read(self, size: int) -> Buffer:
        return self._data

    async def pace(self, held: int = 0) -> None:
        await self._reading.pace(held)

    async def receive(self, size: int) -> None:
        await self._reading.receive(size)


async def fetch(
    connect: Connect,
    check: Callable[[Target], None],
    reading: Reading,
    clients_headers: Headers,
    target: str,
    limit: int,
    headers: Mapping[str, str] = {},
    host: str | None = None,
) -> Response:
    """What it reads counts towards the request that it is made for."""
    responses: list[Response] = []
    given = [(name.lower().encode(), value.encode()) for name, value in headers.items()]

    async def use(server: Stream, chain: Chain, is_same_host: bool) -> None:
        to = chain.destination
        check(to._replace(method="GET", path=checked_path(target.partition("?")[0])))
        is_usual_port = WEB_PORTS.get(to.port or 0) == to.protocol
        authority = endpoint(str(to.host), None if is_usual_port else to.port).encode()
        kept = clients_headers if is_same_host else without(clients_headers, b"authorization")
        usual = without([*kept, (b"accept-encoding", b"gzip")], *(name for name, _ in given))
        fields = [(b"host", authority), (b"connection", b"close"), *usual, *given]
        exchange = Exchange(to, b"GET", target.encode(), authority, fields, None)
        status, answered, body = await ask_once(server, chain, exchange, reading.room)
        data = await HeldBody(body, answered).read(limit + 1)
        responses.append(Response(status, answered, _Fetched(data, reading)))

    try:
        async with time_limit(FETCH_SECONDS):
            await connect(host, use)
    except (OSError, Outage) as failure:
        cause = f"netjail had to ask the server, and could not: {describe(failure)}; try again"
        raise Uninspectable(cause) from None
    await responses[0].body(limit)  # so that a part is never taken for the whole
    return responses[0]
