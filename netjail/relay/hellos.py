"""Reads a client's ClientHello, and the second one that a server may ask for."""

import asyncio

from netjail.policy.decision import Reason, Target
from netjail.policy.names import parse_host
from netjail.relay.gate import Gate
from netjail.relay.plain_http import handshake_deadline
from netjail.relay.pump import copy
from netjail.relay.stream import Stream
from netjail.wire import WireError
from netjail.wire.client_hello import ClientHello, ClientHelloReader
from netjail.wire.server_hello import RetryReader

# ChangeCipherSpec, an alert and early data, which may all come between the two hellos.
_NAMELESS_RECORDS = (20, 21, 23)
_RECORD_HEADER_BYTES = 5


async def read_hello(client: Stream) -> tuple[ClientHello, int]:
    """The hello, and how many bytes it takes at the start of the buffer, where it stays."""
    reader, seen = ClientHelloReader(), 0
    async with handshake_deadline():
        while (hello := reader.feed(client.buffer[seen:])) is None:
            seen = len(client.buffer)
            client.keep(seen)  # the reader's copy
            if not await client.fill():
                raise WireError("the ClientHello is cut short")
    client.keep(0)
    return hello, len(client.buffer) - reader.surplus


class RetryWatch:
    """Carries what follows the first hello. Some servers take the name from the second."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._has_answered = asyncio.Event()
        self._is_retry = False

    async def download(self, server: Stream, client: Stream) -> None:
        try:
            self._is_retry = await _asks_for_retry(server, client)
        finally:
            self._has_answered.set()
        await copy(server, client)

    async def upload(
        self, target: Target, first_name: bytes | None, client: Stream, server: Stream
    ) -> None:
        if await self._reach_second_hello(client, server):
            name = (await read_hello(client))[0].server_name
            if name != first_name:
                host = parse_host(name.decode()) if name else None
                other = target._replace(
                    protocol="tls", host=host if isinstance(host, str) else None
                )
                detail = "the second ClientHello differs from the first"
                raise self._gate.refusal(other, Reason.HOST_CHANGED, detail)
        await copy(client, server)

    async def _reach_second_hello(self, client: Stream, server: Stream) -> bool:
        """Passes on what comes before it. Returns False if there is to be none."""
        while client.buffer or await client.fill():
            if self._has_answered.is_set() and not self._is_retry:
                return False
            if client.buffer[0] not in _NAMELESS_RECORDS:
                await self._has_answered.wait()  # a client need not wait to be asked
                return self._is_retry
            if len(client.buffer) >= _RECORD_HEADER_BYTES:
                size = _RECORD_HEADER_BYTES + int.from_bytes(client.buffer[3:5])
                await copy(client, server, size)
                await client.turn()
            elif not await client.fill():
                break
        return False


async def _asks_for_retry(server: Stream, client: Stream) -> bool:
    reader = RetryReader()
    while server.buffer or await server.fill():
        if (is_retry := reader.feed(server.buffer)) is not None:
            return is_retry
        await client.send(server.take(len(server.buffer)))
    return False
