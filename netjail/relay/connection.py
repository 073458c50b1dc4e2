"""One connection from the jail: learn what it is for, decide, dial, relay."""

from contextlib import suppress
from functools import partial
from itertools import islice

from netjail.policy.addresses import Address
from netjail.policy.decision import Decision, Reason, Target
from netjail.policy.names import parse_authority, parse_host
from netjail.policy.rules import LOCALHOST, WEB_PORTS, parse_destination
from netjail.relay.gate import Gate, Refused
from netjail.relay.hellos import RetryWatch, read_hello
from netjail.relay.memory import CONNECTION_BYTES, Share
from netjail.relay.opaque import relay_opaque
from netjail.relay.patience import patience
from netjail.relay.plain_http import (
    HANDSHAKE_SECONDS,
    Checks,
    HttpRelay,
    asks_upgrade,
    handshake_deadline,
    read_request,
)
from netjail.relay.pump import bridge
from netjail.relay.resolver import Outage
from netjail.relay.stream import Stream
from netjail.relay.upstream import Upstream
from netjail.wire import WireError, proxy_http
from netjail.wire.client_hello import (
    ACCESS_DENIED_ALERT,
    HANDSHAKE_RECORD,
)
from netjail.wire.http import Request, Response, could_be_request, own_response

# For a connection that no rule is likely to allow: long enough to hear a name for the log.
BRIEF_SECONDS = 0.7
_MAX_GUESSES = 256


class Connection:
    def __init__(self, gate: Gate, client: Stream, target: Target) -> None:
        self.client = client
        self.target = target  # its name is the address book's guess until the client gives one
        self.upstream: Upstream | None = None
        self._gate = gate

    @property
    def server(self) -> Stream | None:
        return self.upstream.server if self.upstream else None

    @property
    def is_uploading(self) -> bool:
        return not (self.server and self.server.is_finished)

    async def serve(self) -> None:
        share = Share(self.client.poller.memory.state)
        try:
            with share, self._gate.refusing_bad_input(lambda: self.target):
                share.claim(CONNECTION_BYTES)
                await self.client.turn()
                await (self._act_as_proxy if self._gate.is_proxy(self.target) else self._route)()
        except Refused as refusal:
            await self._tell(refusal)
        except (OSError, Outage):
            await self.client.reset()

    async def _route(self) -> None:
        if opaque := self._opaque_target():
            await self._relay_opaque(opaque)
            return
        is_expected = self._is_expected()
        with suppress(TimeoutError, ConnectionError):
            async with patience(HANDSHAKE_SECONDS if is_expected else BRIEF_SECONDS):
                if not self.client.buffer:
                    await self.client.fill()
        first = self.client.buffer
        if first.startswith(HANDSHAKE_RECORD[:1]):
            await self._relay_tls()
        elif could_be_request(first):
            await self._relay_http(await self._first_request())
        elif first and self._gate.decide(self.target._replace(host=None)).passes:  # in audit mode
            await self._relay_opaque(self.target._replace(host=None))
        elif first or not is_expected:  # a spare connection that was never used asked for nothing
            raise self._unrecognised()

    def _opaque_target(self) -> Target | None:
        """What to dial at once, if a rule opens this port whatever is spoken on it."""
        gate, target = self._gate, self.target
        is_listed = target.address and any(gate.rulebook.allow.for_address(target.address))
        is_open = is_listed and gate.decide(target._replace(host=None)).is_by_rule
        if is_open and not gate.inspects(target._replace(protocol="tls")):
            return target._replace(host=None)
        if target.port in WEB_PORTS:
            return None
        names = islice(gate.book.names(target.address), _MAX_GUESSES) if target.address else ()
        for name in filter(None, (target.host, *names)):
            if gate.decide(Target("tcp", name, None, target.port)).is_by_rule:
                return target._replace(host=name)
        has_scheme_rule = any(self._foresee(each).is_by_rule for each in ("tls", "http"))
        return target if self._foresee("tcp").passes and not has_scheme_rule else None  # audited

    def _is_expected(self) -> bool:
        return any(self._foresee(protocol).passes for protocol in ("tls", "http"))

    def _foresee(self, protocol: str) -> Decision:
        address = None if self.target.host else self.target.address
        return self._gate.decide(self.target._replace(protocol=protocol, address=address))

    def _unrecognised(self) -> Refused:
        gate, target = self._gate, self.target
        if target.host is not None and target.port not in WEB_PORTS:
            gate.check_name(target)
        decision = gate.decide(target._replace(host=None))
        return gate.refusal(target, Reason.NO_NAME if decision.passes else decision)

    async def _relay_opaque(self, target: Target) -> None:
        self.target = target
        upstream = self._upstream()
        async with upstream.opened() as server:
            await relay_opaque(self._gate, upstream, self.client, server)

    async def _relay_tls(self) -> None:
        self.target = self.target._replace(protocol="tls")
        hello, size = await read_hello(self.client)
        self._take_name(parse_host(hello.server_name.decode()) if hello.server_name else None)
        upstream = self._upstream()
        async with upstream.opened() as server:
            if self._gate.inspector and self._gate.inspects(self.target):
                await self._gate.inspector.relay_tls(self.client, server, upstream.target, hello)
            else:
                await server.send(self.client.take(size))  # it can begin at once
                watch = RetryWatch(self._gate)
                upload = partial(watch.upload, upstream.target, hello.server_name)
                await bridge(self.client, server, upload, watch.download)

    async def _first_request(self) -> Request:
        self.target = self.target._replace(protocol="http")
        if (request := await read_request(self.client)) is None:
            raise WireError("the request is cut short")
        return request

    async def _relay_http(self, first: Request, is_last: bool = False) -> None:
        host = _host_of(first)
        self._take_name(host)
        upstream = self._upstream()
        inspector = self._gate.inspector if self._gate.inspects(self.target) else None
        screen = inspector and inspector.http1_screen(self.target)
        needs_tunnel = asks_upgrade(first)

        async def approve(request: Request) -> bytes:
            if (named := _host_of(request)) != host:
                other = self.target._replace(host=named if isinstance(named, str) else None)
                raise self._gate.refusal(other, Reason.HOST_CHANGED)
            if screen:
                request = await screen.admit(request)
            if upstream.proxy is None or needs_tunnel:
                return request.raw
            authority = upstream.authority.removesuffix(":80")
            return proxy_http.as_for_proxy(request, authority, upstream.proxy.headers)

        def answer_once(response: Response) -> bytes:
            if upstream.proxy and proxy_http.is_proxys_own(response):
                detail = f"status {response.status}"
                raise self._gate.refusal(upstream.target, Reason.PROXY_REFUSED, detail)
            return proxy_http.as_last(response)

        def refuse_unread(error: WireError) -> Refused:
            detail = f"an answer that cannot be read could quote its password: {error}"
            return self._gate.refusal(upstream.target, Reason.PROXY_DOWN, detail)

        async with upstream.opened(needs_tunnel) as server:
            sends_password = upstream.proxy and upstream.proxy.credentials and not needs_tunnel
            checks = Checks(
                approve,
                partial(self._gate.refusing_bad_input, lambda: self.target),
                answer_once if is_last or upstream.proxy else None,
                refuse_unread if sends_password else None,
            )
            relay = screen.relay if screen else HttpRelay
            await relay(self.client, server, checks).run(first)

    async def _act_as_proxy(self) -> None:
        """The tool's own settings name the upstream proxy. Each of its targets gets checked."""
        async with handshake_deadline():
            if not await self.client.fill():
                return
        request = await self._first_request()
        if request.method != b"CONNECT":
            request = proxy_http.as_for_origin(request)
            self._aim_at(request.host or b"", "http")
            await self._relay_http(request, is_last=True)
            return
        self._aim_at(request.target, "tcp")
        if not (self._opaque_target() or self._is_expected()):
            refused = self.target._replace(protocol=WEB_PORTS.get(self.target.port or 0, "tcp"))
            self.target = refused._replace(protocol="http")  # the tool awaits an HTTP answer
            (self._gate.check_name if refused.host else self._gate.check)(refused)
        await self.client.send(proxy_http.TUNNEL_ESTABLISHED)
        await self._route()

    def _aim_at(self, authority: bytes, protocol: str) -> None:
        host, port = parse_destination(authority.decode())
        if isinstance(host, str):
            self.target = Target(protocol, host, None, port or 80)
        else:
            self.target = self._gate.book.target(protocol, host, port or 80)

    def _take_name(self, host: str | Address | None) -> None:
        name = host if isinstance(host, str) and host != LOCALHOST else None  # ruled by address
        self.target = self.target._replace(host=name)

    def _upstream(self) -> Upstream:
        self.upstream = Upstream(self._gate, self.client, self.target)
        return self.upstream

    async def _tell(self, refusal: Refused) -> None:
        event = refusal.event
        protocol = event.protocol if self.target.protocol == "tcp" else self.target.protocol
        if protocol == "tcp":
            await self.client.reset()
            return
        answer = ACCESS_DENIED_ALERT if protocol == "tls" else own_response(*refusal.as_http())
        await self.client.say_last(answer)


def _host_of(request: Request) -> str | Address | None:
    if request.method == b"CONNECT" or not (request.target[:1] == b"/" or request.target == b"*"):
        raise WireError("the request is addressed to a proxy")
    return parse_authority(request.host.decode())[0] if request.host else None
