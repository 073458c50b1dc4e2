"""Plays the jailed HTTP/1 client of a scenario."""

import asyncio
from contextlib import suppress

from tests.integration.model import http1_syntax as syntax
from tests.integration.model.modes import OTHER_NAME
from tests.integration.model.scenario import FORBIDDEN, SMUGGLED, cut
from tests.integration.model.wire import until

# After one of these, nobody can say how many requests the server should count.
MISFRAMINGS = ["length-and-chunks", "two-lengths", "odd-request-field", "broken-request-chunk"]
UPGRADES = ["declined-upgrade", "granted-101", "101-without-upgrade"]
CHUNKED = ("Transfer-Encoding", "chunked")


class Http1Client:
    ODDITIES = (*FORBIDDEN, *MISFRAMINGS, "absolute-target", "client-spare-crlf", "truncated")

    def __init__(self, scenario, wire, credential, server):
        self.answers = {}  # by path: status, body, and fields with the trailers
        self._scenario, self._wire, self._credential = scenario, wire, credential
        self._server = server
        self._rng = scenario.random("client")
        self._invited = set()  # paths that got a 100 Continue

    async def run(self):
        await asyncio.gather(self._ask_all(), self._read_answers())

    async def _ask_all(self):
        rng, wire, exchanges = self._rng, self._wire, self._scenario.exchanges
        pause_chance = rng.choice([0, 0.1] if self._scenario.is_long else [0, 0.5, 1])
        for count, exchange in enumerate(exchanges, 1):
            await self._ask(exchange)
            if exchange.oddity in MISFRAMINGS:
                pause_chance = 0
            if rng.random() < pause_chance:
                await self._until_answered(count)
        if self._scenario.is_harmless:  # closing would shake loose an answer that is stuck
            await self._until_answered(len(exchanges))
        await wire.finish()

    async def _ask(self, exchange):
        rng, wire = self._rng, self._wire
        framing, body = self._framed_body(exchange)
        fields = [("Host", exchange.host), ("Authorization", self._credential), *exchange.fields]
        if exchange.oddity in UPGRADES:
            fields += [("Connection", "Upgrade"), ("Upgrade", rng.choice(["websocket", "echo"]))]
        if rng.random() < 0.3:
            fields.append(("Accept-Encoding", "gzip"))
        expects = exchange.body and rng.random() < 0.2
        if expects:
            fields.append(("Expect", "100-continue"))
        origin = f"http://{OTHER_NAME}" if exchange.oddity == "absolute-target" else ""
        head = syntax.head(f"{exchange.method} {origin}{exchange.path} HTTP/1.1", fields + framing)
        if exchange.oddity == "client-spare-crlf":
            body += b"\r\n"
        if exchange.oddity == "truncated":
            await wire.finish(cut(rng, head + body, 1)[0], is_abrupt=rng.random() < 0.5)
        elif expects and self._scenario.is_harmless:
            await wire.send(head)
            await until(lambda: exchange.path in self._invited or wire.has_ended)
            await wire.send(body)
        else:
            await wire.send(head + body)

    def _framed_body(self, exchange):
        rng = self._rng
        hidden = syntax.chunked([SMUGGLED])
        match exchange.oddity:
            case "length-and-chunks":
                return [("Content-Length", hidden.index(SMUGGLED)), CHUNKED], hidden
            case "two-lengths":
                return [("Content-Length", len(SMUGGLED)), ("Content-Length", 0)], SMUGGLED
            case "odd-request-field":
                name = rng.choice(["Content-Length ", " Content-Length", "Content-Length\t"])
                return [(name, len(SMUGGLED))], SMUGGLED
            case "broken-request-chunk":
                return [CHUNKED], syntax.badly_chunked(rng, [b"x"]) + SMUGGLED
        if exchange.method in ("GET", "HEAD"):
            return [], b""
        if rng.random() < 0.5:
            return [("Content-Length", len(exchange.body))], exchange.body
        pieces = cut(rng, exchange.body, rng.randint(0, 3))
        trailers = rng.choice([[], [("Checksum", "none")]])
        return [CHUNKED], syntax.chunked(pieces, trailers, rng.choice([b"%x\r\n", b"%X;a=b\r\n"]))

    async def _until_answered(self, count):
        """Odd answers cannot be counted as they come, so then the server's own count serves."""

        def is_answered():
            if self._scenario.is_harmless:
                return len(self.answers) >= count
            return self._server.answered >= count or self._server.has_switched

        await until(lambda: is_answered() or self._wire.has_ended)

    async def _read_answers(self):
        with suppress(*syntax.UNREADABLE):
            for exchange in self._scenario.exchanges if self._scenario.is_harmless else []:
                self.answers[exchange.path] = await self._read_answer(exchange)

    async def _read_answer(self, exchange):
        status = 100
        while status < 200:
            (_, code, _), fields = await syntax.read_head(self._wire.reader)
            if (status := int(code)) == 100:
                self._invited.add(exchange.path)
        if exchange.method == "HEAD" or status in (204, 304):
            return status, b"", fields
        body, trailers = await syntax.read_body(self._wire.reader, fields)
        return status, body, fields + trailers
