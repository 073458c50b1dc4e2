"""One connection from the jail: read the name, decide, dial, relay."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from netjail.audit.explain import explain
from netjail.policy.addresses import Address
from netjail.policy.decision import Reason, Target
from netjail.policy.names import BadName, parse_authority, parse_host
from netjail.policy.rules import WEB_PORTS
from netjail.relay import dialler
from netjail.relay.gate import Gate, Refused
from netjail.relay.plain_http import HANDSHAKE_SECONDS, HttpRelay, SlowHandshake, read_request
from netjail.relay.pump import bridge
from netjail.relay.resolver import Outage
from netjail.relay.stream import Stream
from netjail.wire import WireError
from netjail.wire.client_hello import (
    ACCESS_DENIED_ALERT,
    HANDSHAKE_RECORD,
    ClientHello,
    ClientHelloReader,
)
from netjail.wire.http import Request, could_be_request, own_response

# For a connection that no rule is likely to allow: long enough to hear a name for the log.
BRIEF_SECONDS = 0.7
_LINGER_SECONDS = 1.0


class Connection:
    def __init__(self, gate: Gate, client: Stream, address: Address, port: int) -> None:
        self.client = client
        self.server: Stream | None = None
        self._gate = gate
        self._port = port
        self._chosen = address  # by the client, so never dialled on its word alone
        self.target = Target("tcp", next(iter(gate.book.names(address)), None), address, port)

    async def serve(self) -> None:
        try:
            try:
                await self._route()
            except (WireError, BadName) as error:
                raise self._gate.refusal(self.target, Reason.MALFORMED, error) from None
            except SlowHandshake:
                raise self._gate.refusal(self.target, Reason.TIMEOUT) from None
        except Refused as refusal:
            await self._tell(refusal)
        except (OSError, Outage):
            await self.client.reset()

    async def _route(self) -> None:
        is_expected = any(
            self._gate.allows_name(self.target._replace(protocol=protocol))
            for protocol in ("tls", "http")
        )
        with suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(HANDSHAKE_SECONDS if is_expected else BRIEF_SECONDS):
                await self.client.fill()
        first = self.client.buffer
        if first.startswith(HANDSHAKE_RECORD[:1]):
            await self._relay_tls()
        elif could_be_request(first):
            await self._relay_http()
        elif first or not is_expected:  # a spare connection that was never used asked for nothing
            raise self._nameless()

    async def _relay_tls(self) -> None:
        self.target = self.target._replace(protocol="tls")
        hello = await self._read_hello()
        self._name(hello.server_name and parse_host(hello.server_name.decode()))
        async with self._dialled() as server:
            await bridge(self.client, server)

    async def _read_hello(self) -> ClientHello:
        reader, seen = ClientHelloReader(), 0
        try:
            async with asyncio.timeout(HANDSHAKE_SECONDS):
                while (hello := reader.feed(self.client.buffer[seen:])) is None:
                    seen = len(self.client.buffer)
                    if not await self.client.fill():
                        raise WireError("the ClientHello is cut short")
        except TimeoutError:
            raise SlowHandshake from None
        return hello

    async def _relay_http(self) -> None:
        self.target = self.target._replace(protocol="http")
        if (request := await read_request(self.client)) is None:
            raise WireError("the request is cut short")
        self._name(_host_of(request))
        async with self._dialled() as server:
            await HttpRelay(self.client, server, self._approve).run(request)

    def _approve(self, request: Request) -> bytes:
        host = _host_of(request)
        if host != self.target.host:
            other = self.target._replace(host=host if isinstance(host, str) else None)
            raise self._gate.refusal(other, Reason.HOST_CHANGED)
        return request.raw

    def _name(self, host: str | Address | bytes | None) -> None:
        """Take the name that the client gave in place of the address book's guess."""
        self.target = self.target._replace(host=host if isinstance(host, str) else None)
        if self.target.host is None:
            raise self._nameless()

    def _nameless(self) -> Refused:
        if self.target.host is not None and self._port not in WEB_PORTS:
            self._gate.check_name(self.target)
        return self._gate.refusal(self.target, self._gate.decide(self.target._replace(host=None)))

    @asynccontextmanager
    async def _dialled(self) -> AsyncIterator[Stream]:
        dial = await self._plan_dial()
        began, received_before, error = time.monotonic(), self.client.bytes_sent, None
        try:
            async with asyncio.timeout(dialler.DIAL_SECONDS):
                self.server, address = await dial()
            self.target = self.target._replace(address=address)
            yield self.server
        except OSError as failure:
            error = failure.strerror or str(failure) or "Connection timed out"
            raise
        finally:
            self._gate.recorder.close(
                self.target,
                sent=self.server.bytes_sent if self.server else 0,
                received=self.client.bytes_sent - received_before,
                duration=round(time.monotonic() - began, 3),
                error=error,
            )
            if self.server:
                self.server.close()

    async def _plan_dial(self) -> dialler.Attempt:
        """Decide and record. Only addresses that we ourselves resolved for the name are used."""
        gate, target, poller = self._gate, self.target, self.client.poller
        assert target.host is not None
        decision = gate.check_name(target)
        if gate.book.gave(target.host, self._chosen) and gate.decide(target).passes:
            chosen = partial(dialler.connect, poller, self._chosen, self._port)
            dial = partial(dialler.race, [chosen, self._dial_other_addresses])
        else:
            addresses: list[Address] = []
            with suppress(Outage):
                addresses = await gate.resolve(target)
            self.target = target._replace(address=next(iter(addresses), None))
            dial = partial(dialler.connect_any, poller, addresses, self._port)
        gate.recorder.decision(self.target, decision)
        return dial

    async def _dial_other_addresses(self) -> dialler.Dialled:
        others = [each for each in await self._gate.resolve(self.target) if each != self._chosen]
        return await dialler.connect_any(self.client.poller, others, self._port)

    async def _tell(self, refusal: Refused) -> None:
        event = refusal.event
        if event.protocol == "tcp":
            await self.client.reset()
            return
        status = 400 if event.reason == Reason.MALFORMED else 403
        text = f"netjail: {explain(event)}\n"
        answer = ACCESS_DENIED_ALERT if event.protocol == "tls" else own_response(status, text)
        with suppress(OSError):
            async with asyncio.timeout(_LINGER_SECONDS):
                await self.client.send(answer)
                self.client.finish()
                # Closing with bytes unread sends a reset, which can wipe out the answer.
                while await self.client.fill():
                    self.client.buffer.clear()


def _host_of(request: Request) -> str | Address | None:
    if request.method == b"CONNECT" or not (request.target[:1] == b"/" or request.target == b"*"):
        raise WireError("the request is addressed to a proxy")
    return parse_authority(request.host.decode())[0] if request.host else None
