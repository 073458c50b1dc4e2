"""The far half of a connection: vetted, put on record and dialled, directly or through a proxy."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from netjail.policy.addresses import endpoint
from netjail.policy.decision import Decision, Reason, Rulebook, Target, needs_inspection
from netjail.policy.proxy import Proxy
from netjail.relay import dialler
from netjail.relay.gate import Gate
from netjail.relay.memory import OverLimit, raise_if_exhausted
from netjail.relay.patience import patience
from netjail.relay.plain_http import read_head
from netjail.relay.resolver import Outage
from netjail.relay.stream import Stream, reset_on_close
from netjail.wire import WireError
from netjail.wire.http import parse_response
from netjail.wire.proxy_http import tunnel_request


class Upstream:
    """The target's address is the client's choice, so it is never dialled on that word alone."""

    def __init__(self, gate: Gate, client: Stream, target: Target) -> None:
        assert target.port is not None
        self.target = target
        self.proxy: Proxy | None = None
        self.server: Stream | None = None
        self.greeted: list[Target] = []  # names seen in the first bytes on an opaque port
        self._gate = gate
        self._client = client
        self._port = target.port

    @property
    def authority(self) -> str:
        return endpoint(self.target.host or str(self.target.address), self._port)

    def cut_if_denied(self, before: Rulebook) -> bool:
        """A new rule about requests cuts it too, if its requests were passing unread."""
        for target in (self.target, *self.greeted):
            decision = self._gate.decide(target)
            is_denied = decision.reason is Reason.DENIED
            if is_denied or (self._gate.inspects(target) and not needs_inspection(before, target)):
                why = decision if is_denied else Reason.UNINSPECTABLE
                self._gate.refusal(target, why, "an open connection was cut")
                for stream in filter(None, (self._client, self.server)):
                    reset_on_close(stream.socket)
                return True
        return False

    @asynccontextmanager
    async def opened(self, needs_tunnel: bool = True) -> AsyncIterator[Stream]:
        await self._gate.recorder.until_room()
        rulebook = self._gate.rulebook
        decision, dial = await (self._plan_by_name if self.target.host else self._plan_by_address)()
        self._gate.record(self.target, decision, proxy=self.proxy and str(self.proxy))
        began, received_before, error = time.monotonic(), self._client.bytes_sent, None
        try:
            if self.proxy:
                yield await self._through(self.proxy, needs_tunnel)
            else:
                async with _dialling():
                    self.server, address = await dial()
                self.target = self.target._replace(address=address)
                if self._gate.rulebook is not rulebook:  # the address may have been denied since
                    self._gate.check(self.target)
                yield self.server
        except (OSError, Outage, OverLimit) as failure:
            error = _describe(failure)
            raise
        finally:
            self._gate.recorder.close(
                self.target,
                decision,
                sent=self.server.bytes_sent if self.server else 0,
                received=self._client.bytes_sent - received_before,
                duration=round(time.monotonic() - began, 3),
                error=error,
            )
            if self.server:
                self.server.close()

    async def _plan_by_address(self) -> tuple[Decision, dialler.Attempt]:
        gate, target = self._gate, self.target
        decision = gate.check(target)
        assert target.address is not None
        addresses = [target.address]
        if not gate.is_this_host(target.address):
            self.proxy = gate.proxies.route(target)
        elif decision.rule:  # for localhost, the host's server may be on either family
            others = (
                network[0] for network in decision.rule.networks if network[0] != addresses[0]
            )
            addresses += [x for x in others if gate.decide(target._replace(address=x)).passes]
        return decision, partial(dialler.connect_any, self._client.poller, addresses, self._port)

    async def _plan_by_name(self) -> tuple[Decision, dialler.Attempt]:
        gate, target, poller = self._gate, self.target, self._client.poller
        decision, chosen = gate.check_name(target), target.address
        is_proxied = gate.proxies.route(target._replace(address=None)) is not None
        is_ours = chosen and gate.book.gave(str(target.host), chosen) and gate.decide(target).passes
        if chosen and is_ours and not is_proxied:
            first = partial(dialler.connect, poller, chosen, self._port)
            return decision, partial(dialler.race, [first, self._dial_other_addresses])
        try:
            addresses = await gate.resolve(target, is_proxied)
        except Outage as outage:
            gate.record_outage(target, decision, outage)
            self.target = target._replace(address=None)
            return decision, partial(_fail, outage)
        self.target = target._replace(address=next(iter(addresses), None))
        self.proxy = gate.proxies.route(self.target)
        is_blind_tunnel = target.protocol == "tcp" and decision.is_open_ended and not addresses
        if is_blind_tunnel and self.proxy and self.proxy.port == self._port:
            raise gate.refusal(self.target, Reason.PROXY_PORT, "this name could be the proxy's own")
        return decision, partial(dialler.connect_any, poller, addresses, self._port)

    async def _dial_other_addresses(self) -> dialler.Dialled:
        others = [x for x in await self._gate.resolve(self.target) if x != self.target.address]
        return await dialler.connect_any(self._client.poller, others, self._port)

    async def _through(self, proxy: Proxy, needs_tunnel: bool) -> Stream:
        """There is no direct fallback."""
        try:
            async with _dialling():
                addresses = await self._gate.find_proxy(proxy)
                if self._gate.is_proxy(self.target):  # its addresses may be known only now
                    raise self._gate.refusal(self.target, Reason.PROXY_PORT)
                server, _ = await dialler.connect_any(self._client.poller, addresses, proxy.port)
                self.server = server
                if not needs_tunnel:
                    return server
                await server.send(tunnel_request(self.authority, proxy.headers))
                server.bytes_sent = 0
                status = parse_response(await read_head(server) or b"", b"CONNECT").status
        except (OSError, Outage, WireError) as failure:
            detail = f"{proxy}: {_describe(failure)}"
            raise self._gate.refusal(self.target, Reason.PROXY_DOWN, detail) from None
        if status // 100 != 2:
            raise self._gate.refusal(self.target, Reason.PROXY_REFUSED, f"status {status}")
        return server


@asynccontextmanager
async def _dialling() -> AsyncIterator[None]:
    try:
        async with patience(dialler.DIAL_SECONDS):
            yield
    except OSError as error:
        raise_if_exhausted(error.errno)
        raise


async def _fail(outage: Outage) -> dialler.Dialled:
    raise outage


def _describe(failure: Exception) -> str:
    return getattr(failure, "strerror", None) or str(failure) or "Connection timed out"
