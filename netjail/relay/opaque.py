"""On a port that is open to any protocol, checks a name if the client's first bytes hold one."""

from contextlib import nullcontext

from netjail.net.pump import bridge, copy
from netjail.net.stream import Stream
from netjail.net.tcp_stream import TcpStream
from netjail.net.time_limits import handshake_deadline
from netjail.policy.names import parse_authority
from netjail.relay.carry import Carrier
from netjail.relay.tls import AfterHello
from netjail.wire import WireError
from netjail.wire.first_bytes import Greeting, GreetingReader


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
