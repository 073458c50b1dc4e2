"""Plays the HTTP/2 server of a scenario. It echoes the credential, and notes what reaches it."""

import gzip

from h2 import events
from h2.errors import ErrorCodes

from tests.integration.model import http2_frames as frames
from tests.integration.model.http2_frames import Frame
from tests.integration.model.http2_peer import Http2Peer
from tests.integration.model.modes import Arrival
from tests.integration.model.scenario import answer_body, cut_through_the_end

COMPRESSIONS = {
    "gzip": [[("content-encoding", "gzip")]],
    "odd-encoding-field": [
        [("content-encoding", "identity"), ("content-encoding", "gzip")],
        [("content-encoding ", "gzip")],
        [("Content-Encoding", "gzip")],
        [("transfer-encoding", "gzip")],
    ],
}


class Http2Server(Http2Peer):
    ODDITIES = (
        *COMPRESSIONS,
        *("huge-head", "early-answer", "unasked-data", "oversize-frame"),
        *("reset", "goaway", "early-close"),
    )

    def __init__(self, scenario, wire):
        super().__init__(scenario, wire, is_client=False)
        self.arrivals = []
        self.bodies = {}  # by path
        self._paths = {}  # by stream
        self._whole = set()  # streams whose request has ended
        self._has_said_goodbye = False

    def on_event(self, event):
        match event:
            case events.RequestReceived():
                fields = [(name.replace(":authority", "host"), x) for name, x in event.headers]
                named = dict(fields)  # of two, the last wins
                request = Arrival(named[":method"], named[":path"], fields)
                self.arrivals.append(request)
                self._paths[event.stream_id], self.bodies[request.path] = request.path, b""
                if not self._has_said_goodbye:
                    self.start(self._serve(event.stream_id, request))
            case events.DataReceived():
                self.bodies[self._paths[event.stream_id]] += event.data
            case events.StreamEnded():
                self._whole.add(event.stream_id)

    def on_goodbye(self, last_stream_id):
        pass

    async def _serve(self, stream_id, request):
        exchange = self.scenario.exchange_for(request.path)
        rng = self.scenario.random(f"server {request.path}")
        credential = "".join(request.values("authorization"))
        self.chatter(rng)
        await self.flush()
        if exchange.oddity != "early-answer":
            await self.until(lambda: stream_id in self._whole)
        if rng.random() < 0.1:
            self.h2.send_headers(stream_id, [(":status", "103"), ("echo", credential)])
        body = answer_body(exchange, credential.encode())
        is_bodiless = exchange.method == "HEAD" or exchange.status != 200
        head = self._head(
            rng, exchange, credential if is_bodiless or exchange.echo == "head" else ""
        )
        self.h2.send_headers(stream_id, head, end_stream=is_bodiless)
        if not is_bodiless:
            body = gzip.compress(body, mtime=0) if exchange.oddity in COMPRESSIONS else body
            *pieces, last = cut_through_the_end(rng, body) or [b""]
            await self.send_body(rng, stream_id, pieces)
            await self._interrupt(rng, stream_id, exchange.oddity)
            await self.send_body(rng, stream_id, [last])
            trailers = [("echo", credential)] if exchange.echo == "trailers" else []
            await self.end_stream(stream_id, trailers)
        if exchange.oddity == "unasked-data":
            self.inject(Frame(frames.DATA, 0, stream_id + rng.choice([0, 1000]), body[-60:]))
        if exchange.oddity == "early-answer" and stream_id not in self._whole:
            self.h2.reset_stream(stream_id, ErrorCodes.NO_ERROR)
        await self.flush()

    def _head(self, rng, exchange, echo):
        fields = [(":status", str(exchange.status))]
        fields += rng.choice(COMPRESSIONS.get(exchange.oddity, [[]]))
        if exchange.oddity == "huge-head":
            fields += [("filler", "x" * 1000)] * 70
        return [*fields, ("echo", echo)] if echo else fields

    async def _interrupt(self, rng, stream_id, oddity):
        """Between the last two pieces of a body, so in the middle of the credential."""
        match oddity:
            case "reset":
                self.h2.reset_stream(stream_id, rng.choice(list(ErrorCodes)))
            case "goaway":
                self._has_said_goodbye = True
                last = rng.choice([stream_id, self.h2.highest_inbound_stream_id])
                self.inject(Frame(frames.GOAWAY, 0, 0, last.to_bytes(4) + bytes(4)))
            case "oversize-frame":
                self.inject_oversize_frame(rng, stream_id)
            case "early-close":
                self.h2.ping(bytes(8))  # a frame to break off in
                await self.break_off(rng)
            case _:
                self.chatter(rng)
        await self.flush()
