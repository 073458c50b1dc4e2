"""Inspected HTTP/1: the plain relay, with each request screened and each answer scrubbed."""

import sys
from collections import deque
from collections.abc import Callable

from netjail.inspect.screen import Exchange, Screen
from netjail.inspect.scrubber import Scrubber
from netjail.relay.plain_http import HttpRelay
from netjail.relay.stream import Stream
from netjail.wire.chunked import MAX_LINE_BYTES, ChunkedBody
from netjail.wire.http import Framing, Request, Response, edited


class Http1Screen:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self.exchanges: deque[Exchange] = deque()

    def admit(self, request: Request) -> Request:
        before = request.headers
        exchange = self._screen.admit(request.method, request.target, request.host or b"", before)
        self.exchanges.append(exchange)
        if exchange.headers == before:
            return request
        changed = {name for name, _ in set(before) ^ set(exchange.headers)}
        fields = [(name.title(), value) for name, value in exchange.headers if name in changed]
        return request._replace(raw=edited(request.raw, without=changed, plus=fields))

    def relay(
        self,
        client: Stream,
        server: Stream,
        approve: Callable[[Request], bytes],
        answer_once: Callable[[Response], bytes] | None = None,
    ) -> HttpRelay:
        relay = _ScrubbingRelay(client, server, approve, answer_once)
        relay.exchanges = self.exchanges
        return relay


class _ScrubbingRelay(HttpRelay):
    exchanges: deque[Exchange]
    _latest: Scrubber | None = None

    @property
    def _scrubber(self) -> Scrubber:
        """Also for bytes that answer no request."""
        if self._latest is None and self.exchanges:
            self._latest = self.exchanges[0].scrubber
        return Scrubber({}) if self._latest is None else self._latest

    def head_for_client(self, response: Response) -> bytes:
        is_final = response.status >= 200
        exchange = self.exchanges.popleft() if is_final else self.exchanges[0]
        self._latest = exchange.scrubber
        exchange.on_response(response.status, response.headers)
        return self._scrubber.whole(super().head_for_client(response))

    async def pass_body(self, response: Response) -> bool:
        if not self._scrubber:
            return await super().pass_body(response)
        if response.body is Framing.CHUNKED:
            return await self._pass_chunks()
        size = response.body if isinstance(response.body, int) else sys.maxsize
        is_whole = await self._pass(size, lambda data: data)
        await self._client.send(self._scrubber.flush())
        return is_whole

    async def pass_rest(self) -> None:
        await self._pass(sys.maxsize, lambda data: data)
        await self._client.send(self._scrubber.flush())

    async def _pass(self, size: int, framed: Callable[[bytes], bytes]) -> bool:
        server = self._server
        while size and (server.buffer or await server.fill()):
            data = server.take(size)
            size -= len(data)
            await self._client.send(framed(self._scrubber.feed(data)))
        return not size

    async def _pass_chunks(self) -> bool:
        """A secret may straddle chunks, so they are taken apart and made anew."""
        server, chunks = self._server, ChunkedBody()
        while not chunks.done:
            while (
                not (end := server.buffer.find(b"\n") + 1) and len(server.buffer) < MAX_LINE_BYTES
            ):
                if not await server.fill():
                    return False
            line = server.take(chunks.scan(server.buffer[: end or MAX_LINE_BYTES]))
            size, chunks.data_left = chunks.data_left, 0
            if not await self._pass(size, _chunk):
                return False
            if chunks.is_past_data:
                await self._client.send(_chunk(self._scrubber.flush()) + self._scrubber.whole(line))
        return True


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b""
