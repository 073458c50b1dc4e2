"""On a port that is open to any protocol, checks a name if the client's first bytes hold one."""

from contextlib import nullcontext
from functools import partial

from netjail.policy.decision import Reason
from netjail.policy.names import parse_authority
from netjail.relay.gate import Gate
from netjail.relay.plain_http import handshake_deadline
from netjail.relay.pump import Direction, copy
from netjail.relay.stream import Stream
from netjail.relay.upstream import Upstream
from netjail.wire import WireError
from netjail.wire.first_bytes import Greeting, GreetingReader


def checked_upload(gate: Gate, upstream: Upstream) -> Direction:
    return partial(_upload, gate, upstream)


async def _upload(gate: Gate, upstream: Upstream, client: Stream, server: Stream) -> None:
    reader, seen = GreetingReader(), 0
    while (greeting := reader.feed(bytes(client.buffer[seen:]))) is None:
        # Bytes that could still be anything go on at once: the client may await a reply to them.
        if reader.protocol is None:
            await server.send(client.take(len(client.buffer)))
        seen = len(client.buffer)
        async with handshake_deadline() if reader.protocol else nullcontext():
            has_more = await client.fill()
        if not has_more:
            if reader.protocol:
                raise WireError("the greeting is cut short")
            return
    _check(gate, upstream, greeting)
    await copy(client, server)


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
