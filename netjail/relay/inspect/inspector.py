"""Inspection for one jail: terminates TLS for the hosts that the policy names."""

import ssl
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import closing
from functools import partial

from netjail.net.memory import CONNECTION_BYTES, INSPECTED_TLS_BYTES, Share
from netjail.net.stream import Stream, say_last
from netjail.net.tcp_stream import TcpStream
from netjail.net.time_limits import handshake_deadline
from netjail.policy.flow import Flow
from netjail.policy.names import parse_host
from netjail.policy.precedence import covering_rule
from netjail.relay.ca_settings import AUTHORITY_FILE
from netjail.relay.http.exchange import Chain, Handler
from netjail.relay.http.http1 import Http1Relay
from netjail.relay.http.http2 import Http2Relay
from netjail.relay.inspect.authority import Authority
from netjail.relay.inspect.handlers import handlers_for
from netjail.relay.inspect.root_files import RootFiles
from netjail.relay.inspect.tls_stream import TlsStream
from netjail.relay.inspect.trust import Trust
from netjail.relay.refusals import BadCertificate, Refused, Uninspectable
from netjail.relay.tcp.carrier import Carrier, OwnCarrier
from netjail.relay.vault import Credential
from netjail.wire.http import own_response
from netjail.wire.tls import ClientHello

_PROTOCOLS = ("h2", "http/1.1")


class Inspector:
    def __init__(
        self,
        hosts: set[str],
        vault: Mapping[str, Credential],
        jail_id: str,
        roots: RootFiles,
        services: Collection[str] = (),
    ) -> None:
        """The jail must see `self.files`, and each command must get `self.variables`."""
        self._vault = vault
        self._authority = Authority(hosts, jail_id)
        trust = Trust(roots, self._authority.certificate)
        self._upstream_context = trust.upstream_context()
        self.variables = trust.variables
        self.files = trust.files
        self._judging: list[Callable[..., Handler]] = []
        if services:  # no other policy pays for the import
            from netjail.relay.inspect.services.handler import Services, start_services

            self._judging.append(partial(Services, start_services(services)))

    def handlers(self, carrier: Carrier) -> list[Handler]:
        connect = partial(self._connect_for, carrier)
        return self._handlers(carrier, *(make(carrier, connect) for make in self._judging))

    def _handlers(self, carrier: Carrier, *judging: Handler) -> list[Handler]:
        target = carrier.target
        held = [x.at(target) for x in self._vault.values() if covering_rule(x.hosts, target)]
        return handlers_for(carrier.admission, target, held, *judging)

    async def relay_tls(self, carrier: Carrier, server: TcpStream, hello: ClientHello) -> None:
        """The server goes first: it is verified before any request, and it picks the protocol."""
        client, name = carrier.client, str(carrier.target.host)
        with Share(client.poller.memory.state) as share:
            share.claim(INSPECTED_TLS_BYTES)
            await client.poller.turns.take(is_long=True)
            with closing(self._toward_server(server, name, hello.protocols)) as far:
                await _shake_hands_with_server(far)
                protocol = far.tls.selected_alpn_protocol()
                with closing(TlsStream(client, self._authority.context(name, protocol))) as near:
                    near.peer, far.peer = far, near
                    await _shake_hands_with_client(near)
                    chain = Chain(carrier.admission.log, carrier.target, self.handlers(carrier))
                    if protocol == "h2":
                        await Http2Relay(near, far, chain).run()
                    else:
                        await _relay_http1(near, far, chain)

    async def _connect_for(
        self,
        asker: Carrier,
        host: str | None,
        use: Callable[[Stream, Chain, bool], Awaitable[None]],
    ) -> None:
        """One more connection like `asker`'s, which is admitted, dialled and counted anew."""
        admission, asked = asker.admission, asker.target
        name = asked.host if host is None else parse_host(host)
        if not isinstance(name, str) or asked.port is None:
            raise Uninspectable("netjail would have to ask a server that has no name")
        flow = Flow(
            asked.port, looked_up=(name,), protocol=str(asked.protocol), source=asked.source
        )

        async def move_bytes(server: TcpStream) -> None:
            chain = Chain(admission.log, carrier.target, self._handlers(carrier))
            if asked.protocol != "tls":
                return await use(server, chain, name == asked.host)
            with closing(self._toward_server(server, name, [b"http/1.1"])) as far:
                await _shake_hands_with_server(far)
                return await use(far, chain, name == asked.host)

        with Share(asker.client.poller.memory.state) as share:
            share.claim(CONNECTION_BYTES + INSPECTED_TLS_BYTES)
            grant = await admission.admit(flow.identified_as(name))
            carrier = OwnCarrier(admission, asker.client, grant, None)
            await carrier.carry(move_bytes)

    def _toward_server(self, server: TcpStream, name: str, wanted: Collection[bytes]) -> TlsStream:
        offered = [protocol for protocol in _PROTOCOLS if protocol.encode() in wanted]
        self._upstream_context.set_alpn_protocols(offered)  # copied by the next line
        return TlsStream(server, self._upstream_context, name)


async def _relay_http1(near: Stream, far: Stream, chain: Chain) -> None:
    try:
        await Http1Relay(near, far, chain, once=False, pipelines=False).run(None)
    except Refused as refusal:
        await say_last(near, own_response(chain.log.as_http(refusal)))


async def _shake_hands_with_server(far: TlsStream) -> None:
    try:
        async with handshake_deadline():
            await far.handshake()
    except ssl.SSLCertVerificationError as error:
        raise BadCertificate(error.verify_message) from None


async def _shake_hands_with_client(near: TlsStream) -> None:
    try:
        async with handshake_deadline():
            await near.handshake()
    except (ssl.SSLError, ConnectionError) as error:  # Node hangs up with no alert
        sign = error.reason if isinstance(error, ssl.SSLError) else "it hung up"
        raise Uninspectable(
            f"the client refused the jail's CA, or pins a certificate: {sign}; "
            f"have it trust {AUTHORITY_FILE}"
        ) from None
