"""One connection from the jail: find out where it is going, have it admitted, and carry it."""

from contextlib import nullcontext, suppress
from functools import partial
from typing import Protocol

from netjail.net.errors import Outage
from netjail.net.memory import CONNECTION_BYTES, Share
from netjail.net.stream import say_last
from netjail.net.tcp_stream import TcpStream, first_readable
from netjail.net.time_limits import handshake_deadline, time_limit
from netjail.policy.addresses import Address
from netjail.policy.asking import is_asked_before_hearing, question_about
from netjail.policy.cases import decide_nameless
from netjail.policy.decision import needs_inspection
from netjail.policy.flow import Flow
from netjail.policy.route import Route, Way, route, route_past_proxy
from netjail.policy.rules import LOCALHOST, WEB_PORTS, parse_destination
from netjail.relay.admission import Admission
from netjail.relay.http.exchange import Handler
from netjail.relay.http.http1 import IDLE_NOTICE, asks_upgrade, read_request
from netjail.relay.http.plain import host_of, relay_plain
from netjail.relay.refusals import Refused, Uninspectable
from netjail.relay.tcp.carrier import Carrier
from netjail.relay.tcp.held_connects import EarlyDial
from netjail.relay.tcp.uninspected import (
    guard_neighbours,
    name_in,
    read_hello,
    relay_opaque,
    relay_tls,
)
from netjail.wire import WireError, proxy_http
from netjail.wire.http import Request, could_be_request, own_response
from netjail.wire.tls import ACCESS_DENIED_ALERT, HANDSHAKE_RECORD, ClientHello

# For a connection that no rule is likely to allow: long enough to hear a name for the log.
BRIEF_SECONDS = 0.7


class Inspection(Protocol):
    """What the relay asks of an inspector. It is handed one, and does not import `inspect`."""

    async def relay_tls(self, carrier: Carrier, server: TcpStream, hello: ClientHello) -> None:
        """Terminate TLS, and have every request inside it admitted."""

    def handlers(self, carrier: Carrier) -> list[Handler]:
        """Those that have each request of this connection admitted."""


class Connection:
    def __init__(
        self,
        admission: Admission,
        inspection: Inspection | None,
        client: TcpStream,
        flow: Flow,
        early: EarlyDial | None = None,
    ) -> None:
        self.carrier: Carrier | None = None
        self._admission = admission
        self._inspection = inspection
        self._client = client
        self._flow = flow
        self._early = early
        self._awaits_proxy_answer = False
        self._has_waited = False  # for the answer to a question

    async def serve(self) -> None:
        memory = Share(self._client.poller.memory.state)
        try:
            with memory, self._admission.log.refusals(lambda: self._flow.target):
                memory.claim(CONNECTION_BYTES)
                await self._client.buffer.turn()
                await self._ask_before_hearing()
                await self._follow(route(self._admission.rulebook, self._flow))
        except Refused as refusal:
            await self._tell(refusal)
        except (OSError, Outage):
            await self._client.reset()
        finally:
            self._let_early_server_go()

    async def _ask_before_hearing(self) -> None:
        if is_asked_before_hearing(self._admission.rulebook, self._flow):
            await self._ask()

    async def _ask(self) -> None:
        if question_about(self._admission.rulebook, self._flow):
            self._flow = await self._admission.questions.ask(self._flow)
            self._has_waited = True

    async def _follow(self, chosen: Route) -> None:
        match chosen.way:
            case Way.AS_PROXY:
                await self._answer_as_proxy()
            case Way.OPAQUE:
                await self._carry_opaque(chosen.name)
            case Way.AWAIT_NAME | Way.AWAIT_NAME_BRIEFLY:
                await self._await_name(is_likely_allowed=chosen.way is Way.AWAIT_NAME)

    async def _await_name(self, is_likely_allowed: bool) -> None:
        first_bytes = self._client.buffer
        has_server_spoken = False
        if (
            self._early
            and await first_readable(self._client, self._early.server) is not self._client
        ):
            server = self._early.server
            if not await server.fill() or _is_tired_of_waiting(server.buffer):
                return
            # An answer that comes unasked is kept. Any other greeting is neither TLS nor HTTP.
            has_server_spoken = not server.buffer.startswith(b"HTTP/")
        if not (first_bytes or has_server_spoken):
            with suppress(TimeoutError, ConnectionError):
                async with nullcontext() if is_likely_allowed else time_limit(BRIEF_SECONDS):
                    await self._client.fill()
        has_spoken = bool(first_bytes) or has_server_spoken
        if first_bytes.startswith(HANDSHAKE_RECORD[:1]):
            await self._carry_tls()
        elif could_be_request(first_bytes):
            await self._carry_http(await self._first_request())
        elif has_spoken or not is_likely_allowed:  # a spare connection, never used, asked nothing
            await self._carry_nameless(has_spoken)

    async def _carry_nameless(self, has_spoken: bool) -> None:
        if self._flow.likely_name is None:
            await self._ask()  # about its address, as that is all there is to go by
        rulebook = self._admission.rulebook
        if (chosen := route_past_proxy(rulebook, self._flow)).way is Way.OPAQUE:  # allowed by now
            return await self._carry_opaque(chosen.name)
        if not (decision := decide_nameless(rulebook, self._flow, has_spoken)).passes:
            raise Refused(self._flow.target, decision)
        return await self._carry_opaque(name=None)

    async def _admit(self, host: str | Address | None) -> Carrier:
        """An address in a name's place, or localhost, leaves the flow to be judged by address."""
        name = host if isinstance(host, str) and host != LOCALHOST else None
        self._flow = self._flow.identified_as(name)
        await self._ask()
        if self._has_waited and self._flow.protocol != "tcp" and self._client.has_hung_up():
            self._admission.check(self._flow.target)  # a refusal is still put on record
            raise ConnectionResetError  # it has given up, and may have sent its request again
        grant = await self._admission.admit(self._flow)
        if self._early and not self._early.suits(grant):
            self._let_early_server_go()
        self.carrier = Carrier(self._admission, self._client, grant, self._early)
        if name is None and self._flow.likely_name:  # an address rule lifts no name's budget
            self.carrier.account.count_against(grant.target._replace(host=self._flow.likely_name))
        return self.carrier

    def _let_early_server_go(self) -> None:
        if self._early:
            self._early.server.close()
            self._early = None

    async def _carry_opaque(self, name: str | None) -> None:
        carrier = await self._admit(name)
        await carrier.carry(partial(relay_opaque, carrier))

    async def _carry_tls(self) -> None:
        self._flow = self._flow.speaking("tls")
        hello, size = await read_hello(self._client)
        carrier = await self._admit(name_in(hello))

        async def move_bytes(server: TcpStream) -> None:
            if inspection := self._inspection_for(carrier):
                await inspection.relay_tls(carrier, server, hello)
            else:
                guard_neighbours(carrier, hello, self._flow.address)
                await relay_tls(carrier, server, hello, size)

        await carrier.carry(move_bytes)

    async def _carry_http(self, first: Request, once: bool = False) -> None:
        carrier = await self._admit(host_of(first.method, first.target, first.host))

        async def move_bytes(server: TcpStream) -> None:
            inspection = self._inspection_for(carrier)
            inspecting = inspection.handlers(carrier) if inspection else []
            await relay_plain(carrier, server, first, inspecting, once)

        await carrier.carry(move_bytes, needs_tunnel=asks_upgrade(first))

    def _inspection_for(self, carrier: Carrier) -> Inspection | None:
        """Asked only once the server is dialled, since the rules may change until then."""
        if not needs_inspection(self._admission.rulebook, carrier.target):
            return None
        if self._inspection is None:
            raise Uninspectable("inspection was not set up at launch")
        return self._inspection

    async def _first_request(self) -> Request:
        self._flow = self._flow.speaking("http")
        if (request := await read_request(self._client)) is None:
            raise WireError("the request is cut short")
        return request

    async def _answer_as_proxy(self) -> None:
        """The tool's own settings name the upstream proxy. What it asks for is a new flow."""
        async with handshake_deadline():
            if not await self._client.fill():
                return
        request = await self._first_request()
        if request.method != b"CONNECT":
            request = proxy_http.as_for_origin(request)
            self._flow = self._flow_to(request.host or b"").speaking("http")
            await self._carry_http(request, once=True)
            return
        self._flow = self._flow_to(request.target)
        await self._ask()
        chosen = route_past_proxy(self._admission.rulebook, self._flow)
        if chosen.way is Way.AWAIT_NAME_BRIEFLY:  # say no now, where the tool can show the reason
            self._awaits_proxy_answer = True
            target = self._flow.speaking(WEB_PORTS.get(self._flow.port, "tcp")).target
            if target.host:
                self._admission.check_name(target)
            else:
                self._admission.check(target)
            self._awaits_proxy_answer = False
        await self._client.send(proxy_http.TUNNEL_ESTABLISHED)
        await self._follow(chosen)

    def _flow_to(self, authority: bytes) -> Flow:
        host, port = parse_destination(authority.decode())
        if isinstance(host, str):
            return Flow(port or 80, looked_up=(host,), source=self._flow.source)
        return self._admission.new_flow(host, port or 80, self._flow.source)

    async def _tell(self, refusal: Refused) -> None:
        """In the protocol that the client speaks, if that is known."""
        protocol = "http" if self._awaits_proxy_answer else self._flow.protocol
        if protocol == "tcp":  # on an opaque port, a greeting may have shown it
            protocol = str(refusal.target.protocol)
        if protocol == "tls":
            await say_last(self._client, ACCESS_DENIED_ALERT)
        elif protocol == "http":
            await say_last(self._client, own_response(self._admission.log.as_http(refusal)))
        else:
            await self._client.reset()


def _is_tired_of_waiting(said: bytearray) -> bool:
    """Whether a server's first words are a 408, or any TLS alert."""
    return bool(IDLE_NOTICE.match(said)) or said.startswith(ACCESS_DENIED_ALERT[:1])
