"""Plays one scenario through the relay, from both ends at once."""

import asyncio
import re

from netjail.policy.plan import mask_for
from tests.integration.model.http1_client import Http1Client
from tests.integration.model.http1_server import Http1Server
from tests.integration.model.http2_client import Http2Client
from tests.integration.model.http2_server import Http2Server
from tests.integration.model.modes import NAME, SECRET
from tests.integration.model.scenario import Scenario
from tests.integration.model.wire import Wire
from tests.lab import TIME_SCALE

# A conversation takes a few hundredths of this. The relay's own limits, which would end a hang
# and so hide it, are longer.
PATIENCE = 8 * TIME_SCALE
SHOWN_BYTES = 2500


def oddities_of(mode):
    client, server = _players(mode)
    return [*client.ODDITIES, *server.ODDITIES, *["refused-body"] * mode.has_handler]


class Conversation:
    def __init__(self, mode, seed, placeholder):
        self.mode = mode
        self.scenario = Scenario(seed, oddities_of(mode))
        self.credential = f"Bearer {placeholder}"
        mask = mask_for(placeholder, len(SECRET))
        self.echo = f"Bearer {mask}" if mode.swaps_secret else self.credential
        self.has_hung = False
        self.has_reached_server = False

    async def play(self, connection, client_context, listener, server_context):
        """Over when the relay has ended both connections, as it must once both peers have."""
        scenario = self.scenario
        cut_chance = 0.03 if scenario.is_long else 0.15 if self.mode.is_http2 else 0.6
        self.near = Wire(scenario.random("client's cuts"), cut_chance)
        self.far = Wire(scenario.random("server's cuts"), cut_chance)
        client_class, server_class = _players(self.mode)
        self.server = server_class(scenario, self.far)
        self.client = client_class(scenario, self.near, self.credential, self.server)
        try:
            async with asyncio.timeout(PATIENCE), asyncio.TaskGroup() as tasks:
                serving = tasks.create_task(self._serve(listener, server_context))
                await self.near.open(connection, client_context, NAME)
                await asyncio.gather(self.near.receive_all(), self.client.run())
                if not self.has_reached_server:  # a refused first request need not be dialled for
                    serving.cancel()
        except TimeoutError:
            self.has_hung = True

    async def _serve(self, listener, context):
        listener.setblocking(False)
        connection, _ = await asyncio.get_running_loop().sock_accept(listener)
        self.has_reached_server = True
        with connection:
            await self.far.open(connection, context)
            await asyncio.gather(self.far.receive_all(), self.server.run())

    @property
    def title(self):
        oddities = ", ".join(self.scenario.oddities) or "well-formed"
        return f"{self.mode.name}, seed {self.scenario.seed} ({oddities})"

    def __str__(self):
        lines = [self.title, *map(str, self.scenario.exchanges[:12])]
        for who, wire in ("client", self.near), ("server", self.far):
            lines.append(f"the {who} sent: {_shortened(wire.sent)}")
            lines.append(f"the {who} got: {_shortened(wire.received)}")
        if self.mode.is_http2:
            lines.append(f"protocol errors seen: {self.client.error!r}, {self.server.error!r}")
        return "\n".join(lines)


def _players(mode):
    return (Http2Client, Http2Server) if mode.is_http2 else (Http1Client, Http1Server)


def _shortened(data):
    data = re.sub(rb"([x.\0])\1{30,}", lambda run: b"<%d of %b>" % (len(run[0]), run[1]), data)
    return f"{data[:SHOWN_BYTES]!r}{' and more' * (len(data) > SHOWN_BYTES)}"
