"""Plays the jailed HTTP/2 client of a scenario."""

import math
from collections import defaultdict

from h2 import events
from h2.errors import ErrorCodes
from h2.settings import SettingCodes, Settings

from tests.integration.model.http2_peer import Http2Peer
from tests.integration.model.modes import OTHER_NAME
from tests.integration.model.scenario import FORBIDDEN, cut

ODD_FIELDS = [
    [("host", OTHER_NAME)],
    [(":path", "/closed/second")],
    [("transfer-encoding", "chunked"), ("content-length", "0")],
    [("content-length ", "0")],
    [("content-length", "123456")],
]


class Http2Client(Http2Peer):
    ODDITIES = (
        *FORBIDDEN,
        *("odd-request-field", "client-reset", "client-oversize-frame", "truncated"),
        "tiny-windows",
    )

    def __init__(self, scenario, wire, credential, server):
        super().__init__(scenario, wire, is_client=True)
        self.answers = {}  # by path: status, body, and fields with the trailers
        self._credential = credential
        self._open = {}  # paths by stream
        self._fields, self._bodies = defaultdict(list), defaultdict(bytes)
        self._last_welcome = math.inf  # the stream that a GOAWAY named
        window = {SettingCodes.INITIAL_WINDOW_SIZE: self.rng.choice(self.windows)}
        self.h2.local_settings = Settings(client=True, initial_values=window)

    def begin(self):
        self.start(self._ask_all())

    def on_event(self, event):
        match event:
            case events.ResponseReceived() | events.TrailersReceived():
                self._fields[event.stream_id] += event.headers
            case events.DataReceived():
                self._bodies[event.stream_id] += event.data
            case events.StreamEnded() if event.stream_id in self._open:
                (_, status), *fields = self._fields[event.stream_id]
                path = self._open.pop(event.stream_id)
                self.answers[path] = int(status), self._bodies[event.stream_id], fields
            case events.StreamReset():
                self._open.pop(event.stream_id, None)

    def on_goodbye(self, last_stream_id):
        self._last_welcome = last_stream_id
        self._open = {key: path for key, path in self._open.items() if key <= last_stream_id}

    async def _ask_all(self):
        at_once = self.scenario.random("client").choice([1, 3, 100])
        for exchange in self.scenario.exchanges:
            await self.until(lambda: len(self._open) < at_once)
            if self._last_welcome != math.inf:
                break
            rng = self.scenario.random(f"client {exchange.path}")
            self.chatter(rng)
            stream_id = self.h2.get_next_available_stream_id()
            self._open[stream_id] = exchange.path
            is_whole = exchange.method in ("GET", "HEAD")
            self.h2.send_headers(stream_id, self._head(rng, exchange), end_stream=is_whole)
            if exchange.oddity == "truncated":
                await self.break_off(rng)
                return
            if not is_whole:
                self.start(self._upload(rng, stream_id, exchange))
            await self.flush()
        await self.until(lambda: not self._open)
        await self.wire.finish()

    def _head(self, rng, exchange):
        fields = [
            (":method", exchange.method),
            (":scheme", "https"),
            (":authority", exchange.host),
            (":path", exchange.path),
        ]
        if exchange.oddity == "odd-request-field":
            fields += rng.choice(ODD_FIELDS)
        elif exchange.body and rng.random() < 0.5:
            fields.append(("content-length", str(len(exchange.body))))
        if rng.random() < 0.3:
            fields.append(("accept-encoding", "gzip"))
        return [*fields, ("authorization", self._credential), *exchange.fields]

    async def _upload(self, rng, stream_id, exchange):
        await self.send_body(rng, stream_id, cut(rng, exchange.body, rng.randint(0, 2)))
        if exchange.oddity == "client-oversize-frame":
            self.inject_oversize_frame(rng, stream_id)
        is_reset = exchange.oddity == "client-reset"
        if not is_reset or rng.random() < 0.5:
            await self.end_stream(stream_id, rng.choice([[], [], [("checksum", "none")]]))
        if is_reset:
            self.h2.reset_stream(stream_id, ErrorCodes.CANCEL)
            self._open.pop(stream_id, None)
            self.h2.ping(bytes(8))  # its answer wakes whoever waits for this stream to go
            await self.flush()
