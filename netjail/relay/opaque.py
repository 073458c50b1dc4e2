"""On a port that is open to any protocol, checks a name if the client's first bytes hold one."""

from contextlib import nullcontext

from netjail.policy.decision import Reason
from netjail.policy.names import parse_authority
from netjail.relay.gate import Gate
from netjail.relay.hellos import RetryWatch
from netjail.relay.plain_http import handshake_deadline
from netjail.relay.pump import bridge, copy
from netjail.relay.stream import Stream
from netjail.relay.upstream import Upstream
from netjail.wire import WireError
from netjail.wire.first_bytes import Greeting, GreetingReader


async def relay_opaque(gate: Gate, upstream: Upstream, client: Stream, server: Stream) -> None:
    watch = RetryWatch(gate)

    async def upload(client: Stream, server: Stream) -> None:
        greeting, size = await _read_greeting(client, server)
        _check(gate, upstream, greeting)
        await server.send(client.take(size))
        if greeting.protocol == "tls":
            await watch.upload(
                upstream.target, next(iter(greeting.authorities), None), client, server
            )
        else:
            await copy(client, server)

    await bridge(client, server, upload, watch.download)


async def _read_greeting(client: Stream, server: Stream) -> tuple[Greeting, int]:
    """The greeting, and how many bytes at the start of the buffer are still part of it."""
    reader, seen, passed = GreetingReader(), 0, 0
    while (greeting := reader.feed(bytes(client.buffer[seen:]))) is None:
        # Bytes that could still be anything go on at once: the client may await a reply to them.
        if reader.protocol is None:
            passed += len(client.buffer)
            await server.send(client.take(len(client.buffer)))
        seen = len(client.buffer)
        client.keep(passed + seen)  # the reader's copy
        async with handshake_deadline() if reader.protocol else nullcontext():
            has_more = await client.fill()
        if not has_more:
            if reader.protocol:
                raise WireError("the greeting is cut short")
            return Greeting("tcp", []), 0
    client.keep(0)
    return greeting, len(client.buffer) - reader.surplus


def _check(gate: Gate, upstream: Upstream, greeting: Greeting) -> None:
    target = upstream.target
    for authority in filter(None, greeting.authorities):
        host, _ = parse_authority(authority.decode("ascii", "backslashreplace"))
        if not isinstance(host, str):
            continue
        named = target._replace(protocol=greeting.protocol, host=host)
        upstream.greeted.append(named)
        decision = gate.decide(named._replace(address=None))
        if gate.inspects(named._replace(protocol="tcp" if target.host else named.protocol)):
            raise gate.refusal(named, Reason.UNINSPECTABLE)
        if target.host is None and decision.reason is Reason.NOT_ALLOWED:
            continue  # an address rule asks for no name, but one that is denied stays denied
        if not decision.passes:
            raise gate.refusal(named, decision)
        if host != target.host and not decision.is_by_rule:
            gate.record(named, decision)
