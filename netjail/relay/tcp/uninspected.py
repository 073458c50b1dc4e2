"""Bytes that pass unread, but for the names in the first of them.

In TLS that is the ClientHello, and a second one if the server asks for it. On a port that is open
to any protocol it is the greeting, if that holds a name.
"""

import asyncio
from contextlib import nullcontext
from functools import partial

from netjail.net.pump import bridge, copy
from netjail.net.stream import Stream
from netjail.net.tcp_stream import TcpStream
from netjail.net.time_limits import handshake_deadline
from netjail.policy.addresses import Address
from netjail.policy.cases import host_changed
from netjail.policy.names import parse_authority, parse_host
from netjail.relay.neighbours import refusal_of_neighbour
from netjail.relay.refusals import Refused
from netjail.relay.tcp.carrier import Carrier
from netjail.wire import WireError
from netjail.wire.first_bytes import Greeting, GreetingReader
from netjail.wire.tls import ClientHello, ClientHelloReader, RetryReader

# ChangeCipherSpec, an alert and early data, which may all come between the two hellos.
_NAMELESS_RECORDS = (20, 21, 23)
_RECORD_HEADER_BYTES = 5


async def read_hello(client: Stream) -> tuple[ClientHello, int]:
    """The hello, and how many bytes it takes at the start of the buffer, where it stays."""
    reader, seen = ClientHelloReader(), 0
    async with handshake_deadline():
        while (hello := reader.feed(client.buffer[seen:])) is None:
            seen = len(client.buffer)
            client.buffer.keep(seen)  # the reader's copy
            if not await client.fill():
                raise WireError("the ClientHello is cut short")
    client.buffer.keep(0)
    return hello, len(client.buffer) - reader.surplus


def name_in(hello: ClientHello) -> str | Address | None:
    return parse_host(hello.server_name.decode()) if hello.server_name else None


def host_name_in(hello: ClientHello) -> str | None:
    """None also for an address in a name's place."""
    host = name_in(hello)
    return host if isinstance(host, str) else None


def guard_neighbours(carrier: Carrier, hello: ClientHello, dialled: Address | None) -> None:
    """Refuses it, now or after a change of rules, if it could carry a name that it must not."""
    if b"h2" in hello.protocols:
        objection = partial(refusal_of_neighbour, carrier.admission, dialled)
        carrier.account.objection = objection
        if refusal := objection(carrier.target):
            raise refusal


async def relay_tls(carrier: Carrier, server: TcpStream, hello: ClientHello, size: int) -> None:
    """The hello is still in the client's buffer, and takes `size` bytes there."""
    await server.send(carrier.client.buffer.take(size))
    after_hello = AfterHello(carrier)
    upload = partial(after_hello.upload, hello.server_name)
    await bridge(carrier.client, server, upload, after_hello.download)


class AfterHello:
    """Moves what follows the first hello. Some servers take the name from the second."""

    def __init__(self, carrier: Carrier) -> None:
        self._carrier = carrier
        self._has_answered = asyncio.Event()
        self._is_retry = False

    async def download(self, server: Stream, client: Stream) -> None:
        with self._carrier.recording_refusals():
            try:
                self._is_retry = await _asks_for_retry(server, client)
            finally:
                self._has_answered.set()
            await copy(server, client)

    async def upload(self, first_name: bytes | None, client: Stream, server: Stream) -> None:
        with self._carrier.recording_refusals():
            if await self._reach_second_hello(client, server):
                second, _ = await read_hello(client)
                if second.server_name != first_name:
                    raise self._refusal_of(second)
            await copy(client, server)

    def _refusal_of(self, second: ClientHello) -> Refused:
        other = self._carrier.target._replace(protocol="tls", host=host_name_in(second))
        return Refused(other, host_changed("the second ClientHello differs from the first"))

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
                await client.buffer.turn()
            elif not await client.fill():
                break
        return False


async def _asks_for_retry(server: Stream, client: Stream) -> bool:
    reader = RetryReader()
    while server.buffer or await server.fill():
        if (is_retry := reader.feed(server.buffer)) is not None:
            return is_retry
        await client.send(server.buffer.take())
    return False


async def relay_opaque(carrier: Carrier, server: TcpStream) -> None:
    after_hello = AfterHello(carrier)

    async def upload(client: Stream, server: Stream) -> None:
        with carrier.recording_refusals():
            greeting, size = await _read_greeting(client, server)
            _admit(carrier, greeting)
            await server.send(client.buffer.take(size))
            if greeting.protocol == "tls":
                await after_hello.upload(next(iter(greeting.authorities), None), client, server)
            else:
                await copy(client, server)

    await bridge(carrier.client, server, upload, after_hello.download)


async def _read_greeting(client: Stream, server: Stream) -> tuple[Greeting, int]:
    """The greeting, and how many bytes at the start of the buffer are still part of it."""
    reader, seen, passed = GreetingReader(), 0, 0
    while (greeting := reader.feed(bytes(client.buffer[seen:]))) is None:
        # Bytes that could still be anything go on at once: the client may await a reply to them.
        if reader.protocol is None:
            passed += len(client.buffer)
            await server.send(client.buffer.take())
        seen = len(client.buffer)
        client.buffer.keep(passed + seen)  # the reader's copy
        async with handshake_deadline() if reader.protocol else nullcontext():
            has_more = await client.fill()
        if not has_more:
            if reader.protocol:
                raise WireError("the greeting is cut short")
            return Greeting("tcp", []), 0
    client.buffer.keep(0)
    return greeting, len(client.buffer) - reader.surplus


def _admit(carrier: Carrier, greeting: Greeting) -> None:
    for authority in filter(None, greeting.authorities):
        host, _ = parse_authority(authority.decode("ascii", "backslashreplace"))
        if isinstance(host, str):
            carrier.on_greeting(carrier.target._replace(protocol=greeting.protocol, host=host))
