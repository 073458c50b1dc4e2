"""Plays the HTTP/1 server of a scenario. It echoes the credential, and notes what reaches it."""

import asyncio
import gzip
from contextlib import suppress

from tests.integration.model import http1_syntax as syntax
from tests.integration.model.modes import Arrival
from tests.integration.model.scenario import answer_body, cut, cut_through_the_end

CHUNKED = ("Transfer-Encoding", "chunked")
AFTERTHOUGHTS = {
    "spare-crlf": [b"\r\n"],
    "spare-line-ends": [b"\n", b"\r\n\r\n", b"\r\n\n"],
    "garbage": [b"this is not HTTP\r\n\r\n", b"\0", b"HTTP/1.1 fine\r\n\r\n"],
    "unasked-answer": [b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"],
}
# Fields that announce a gzipped, chunked body, some of them so that a parser may miss it.
COMPRESSIONS = {
    "gzip": [[("Content-Encoding", "gzip"), CHUNKED], [("Transfer-Encoding", "gzip, chunked")]],
    "folded-field": [
        [("Content-Encoding", "\r\n gzip"), CHUNKED],
        [("Transfer-Encoding", "\r\n gzip, chunked")],
    ],
    "space-before-colon": [
        [("Content-Encoding ", "gzip"), CHUNKED],
        [("Transfer-Encoding ", "gzip, chunked")],
    ],
    "several-codings": [
        [("Transfer-Encoding", "gzip"), CHUNKED],
        [("Content-Encoding", "identity"), ("Content-Encoding", "gzip"), CHUNKED],
    ],
}
# Fields that announce a chunked body in the same way.
ODD_CHUNKINGS = [
    [("Transfer-Encoding", "\r\n chunked")],
    [("Transfer-Encoding ", "chunked")],
    [CHUNKED, ("Transfer-Encoding", "identity")],
    [CHUNKED, ("Transfer-Encoding", "")],
]
SWITCHES = ["granted-101", "101-without-upgrade", "unasked-101"]
# The relay may take these to last until the server closes, so the server has to close.
OPEN_ENDED = ["close-delimited", "odd-chunking", "folded-field", "space-before-colon"]
LINGER_SECONDS = 0.02  # it answers on for so long; too short would only hide a fault


class Http1Server:
    ODDITIES = (
        *AFTERTHOUGHTS,
        *COMPRESSIONS,
        *SWITCHES,
        *("declined-upgrade", "huge-head", "odd-chunking", "broken-chunk"),
        *("close-delimited", "early-close"),
    )

    def __init__(self, scenario, wire):
        self.arrivals = []
        self.bodies = {}  # by path
        self.answered = 0
        self.has_switched = False
        self._scenario, self._wire = scenario, wire
        self._rng = scenario.random("server")
        # The relay may then pair answers with the wrong requests. No answer may mislead it further.
        self._is_out_of_step = False

    async def run(self):
        async with asyncio.TaskGroup() as self._tasks:
            with suppress(*syntax.UNREADABLE):
                while not self.has_switched:
                    await self._serve_one()
                while data := await self._wire.reader.read(2**16):
                    await self._wire.send(data)
            await self._wire.finish()

    async def _serve_one(self):
        rng, wire = self._rng, self._wire
        (method, path, _), fields = await syntax.read_head(wire.reader)
        request = Arrival(method, path, fields)
        self.arrivals.append(request)
        exchange = self._scenario.exchange_for(path)
        credential = "".join(request.values("authorization"))
        if request.values("expect"):
            await wire.send(syntax.head("HTTP/1.1 100 Continue", []))
        self.bodies[path], _ = await syntax.read_body(wire.reader, fields)
        if rng.random() < 0.1:
            await wire.send(syntax.head("HTTP/1.1 103 Early Hints", [("Echo", credential)]))
        if exchange.oddity in SWITCHES:
            await wire.send(self._switch(exchange.oddity, request, credential))
        else:
            await self._send_answer(exchange.oddity, self._answer(exchange, credential))
        self.answered += 1

    async def _send_answer(self, oddity, answer):
        rng, wire = self._rng, self._wire
        if oddity == "early-close":
            last_words = rng.choice([b"", cut(rng, answer, 1)[0], answer])
            await wire.finish(last_words, is_abrupt=rng.random() < 0.5)
            return
        await wire.send(answer + rng.choice(AFTERTHOUGHTS.get(oddity, [b""])))
        self._is_out_of_step |= oddity == "unasked-answer"
        if oddity in OPEN_ENDED:
            self._tasks.create_task(self._close_soon())

    async def _close_soon(self):
        await asyncio.sleep(LINGER_SECONDS)
        await self._wire.finish()

    def _switch(self, oddity, request, credential):
        fields = [("Echo", credential)]
        if oddity == "granted-101":
            self.has_switched = True
            fields += [("Connection", "Upgrade"), ("Upgrade", "".join(request.values("upgrade")))]
        elif oddity == "unasked-101" and not self._is_out_of_step:
            fields += [("Connection", "Upgrade"), ("Upgrade", "websocket")]
        message = b"\x81%c%b" % (len(credential), credential.encode())  # a WebSocket frame
        head = syntax.head("HTTP/1.1 101 Switching Protocols", fields)
        return head + (message if self.has_switched else b"")

    def _answer(self, exchange, credential):
        framing, body = self._framed_body(exchange, credential)
        is_bodiless = exchange.method == "HEAD" or exchange.status != 200
        if is_bodiless:
            lengths = [[("Content-Length", 500)], [CHUNKED], []]
            may_describe_body = exchange.status != 204 and not self._is_out_of_step
            framing = self._rng.choice(lengths) if may_describe_body else [("Content-Length", 0)]
            body = b""
        fields = [("Echo", credential)] if exchange.echo == "head" or is_bodiless else []
        if exchange.oddity == "huge-head":
            fields += [("Filler", "x" * 7000)] * 10
        return syntax.head(f"HTTP/1.1 {exchange.status} Fine", fields + framing) + body

    def _framed_body(self, exchange, credential):
        rng = self._rng
        body = answer_body(exchange, credential.encode())
        pieces = cut_through_the_end(rng, body)
        if exchange.oddity in COMPRESSIONS:
            pieces = cut(rng, gzip.compress(body, mtime=0), rng.randint(0, 2))
            return rng.choice(COMPRESSIONS[exchange.oddity]), syntax.chunked(pieces)
        match exchange.oddity, exchange.echo:
            case "odd-chunking", _:
                return rng.choice(ODD_CHUNKINGS), syntax.chunked(pieces)
            case "broken-chunk", _:
                return [CHUNKED], syntax.badly_chunked(rng, pieces)
            case "close-delimited", _:
                return [], body
            case _, "chunks":
                return [CHUNKED], syntax.chunked(pieces, [], rng.choice([b"%x\r\n", b"%X;a\r\n"]))
            case _, "trailers":
                return [CHUNKED], syntax.chunked(pieces, [("Echo", credential)])
        return [("Content-Length", len(body))], body
