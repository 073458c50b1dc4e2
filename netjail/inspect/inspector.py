"""Inspection for one jail: terminates TLS for the hosts that the policy names."""

import os
import ssl
import sys
from contextlib import closing
from functools import partial

from netjail.inspect.authority import Authority
from netjail.inspect.http1 import Http1Screen
from netjail.inspect.http2 import Http2Relay
from netjail.inspect.screen import Screen
from netjail.inspect.tls_stream import TlsStream
from netjail.inspect.trust import Trust
from netjail.inspect.vault import check_arguments, jail_environment, open_vault
from netjail.jail.spec import JailSpec
from netjail.policy import paths
from netjail.policy.decision import Reason, Target, covering_rule
from netjail.policy.plan import Plan
from netjail.relay.gate import Gate, Refused
from netjail.relay.memory import INSPECTED_TLS_BYTES, Share
from netjail.relay.plain_http import Checks, handshake_deadline
from netjail.relay.stream import Stream
from netjail.wire.client_hello import ClientHello
from netjail.wire.http import Request, own_response

_PROTOCOLS = ("h2", "http/1.1")


class Inspector:
    def __init__(self, gate: Gate, plan: Plan, spec: JailSpec) -> None:
        self._gate = gate
        self._vault = open_vault(plan.secrets, os.environ | spec.environment)
        check_arguments(self._vault, [*sys.argv, *spec.command])
        self._authority = Authority(plan.inspected_hosts, gate.recorder.jail_id)
        for rule in (*plan.rulebook.allow.rules, *plan.rulebook.deny.rules):
            paths.prepare(rule.paths)
        trust = Trust(spec.environment, self._authority.certificate)
        self._upstream_context = trust.upstream_context()
        environment = jail_environment(self._vault, spec.environment) | trust.variables
        self.spec = spec._replace(environment=environment, files=spec.files | trust.files)

    def http1_screen(self, target: Target) -> Http1Screen:
        return Http1Screen(self._screen(target))

    async def relay_tls(
        self, client: Stream, server: Stream, target: Target, hello: ClientHello
    ) -> None:
        """The server goes first: it is verified before any request, and it picks the protocol."""
        with Share(client.poller.memory.state) as share:
            share.claim(INSPECTED_TLS_BYTES)
            await client.poller.turns.take(is_long=True)
            with closing(self._toward_server(server, target, hello)) as far:
                await self._shake_hands_with_server(far, target)
                protocol = far.tls.selected_alpn_protocol()
                context = self._authority.context(str(target.host), protocol)
                with closing(TlsStream(client, context)) as near:
                    near.peer, far.peer = far, near
                    await self._shake_hands_with_client(near, target)
                    relay = self._relay_http2 if protocol == "h2" else self._relay_http1
                    await relay(near, far, target)

    def _toward_server(self, server: Stream, target: Target, hello: ClientHello) -> TlsStream:
        offered = [protocol for protocol in _PROTOCOLS if protocol.encode() in hello.protocols]
        self._upstream_context.set_alpn_protocols(offered)  # copied by the next line
        return TlsStream(server, self._upstream_context, target.host)

    async def _shake_hands_with_server(self, far: TlsStream, target: Target) -> None:
        try:
            async with handshake_deadline():
                await far.handshake()
        except ssl.SSLCertVerificationError as error:
            raise self._gate.refusal(target, Reason.BAD_CERTIFICATE, error.verify_message) from None

    async def _shake_hands_with_client(self, near: TlsStream, target: Target) -> None:
        try:
            async with handshake_deadline():
                await near.handshake()
        except (ssl.SSLError, ConnectionError) as error:  # Node hangs up with no alert
            sign = error.reason if isinstance(error, ssl.SSLError) else "it hung up"
            detail = f"the client refused the jail's CA, or pins a certificate: {sign}"
            raise self._gate.refusal(target, Reason.UNINSPECTABLE, detail) from None

    async def _relay_http2(self, near: Stream, far: Stream, target: Target) -> None:
        await Http2Relay(self._screen(target), near, far).run()

    async def _relay_http1(self, near: Stream, far: Stream, target: Target) -> None:
        screen = self.http1_screen(target)

        async def approve(request: Request) -> bytes:
            return (await screen.admit(request)).raw

        refusing_bad_input = partial(self._gate.refusing_bad_input, lambda: target)
        try:
            with refusing_bad_input():
                await screen.relay(near, far, Checks(approve, refusing_bad_input)).run(None)
        except Refused as refusal:
            await near.say_last(own_response(*refusal.as_http()))

    def _screen(self, target: Target) -> Screen:
        held = [each for each in self._vault.values() if covering_rule(each.hosts, target)]
        return Screen(self._gate, target, held)
