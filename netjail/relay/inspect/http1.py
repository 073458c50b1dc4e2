"""Inspected HTTP/1: the plain relay, with each request admitted and each answer scrubbed."""

import sys
from collections.abc import Callable

from netjail.net.stream import Stream
from netjail.net.tcp_stream import READ_BYTES
from netjail.relay.failures import Uninspectable
from netjail.relay.http1 import Checks, HttpRelay
from netjail.relay.inspect.requests import Exchange, RequestChecker
from netjail.relay.inspect.scrubber import Scrubber
from netjail.wire import WireError
from netjail.wire.chunked import MAX_LINE_BYTES, ChunkedBody
from netjail.wire.http import Framing, Request, Response, edited


class InspectedHttpRelay(HttpRelay):
    # No request goes out until the last answer is whole, so none follows an unreadable one.
    max_pipelined = 0

    def __init__(
        self, client: Stream, server: Stream, checks: Checks, checker: RequestChecker
    ) -> None:
        if checker.sends_secrets:
            checks = checks._replace(refuse_unread=_could_hide_a_secret)
        super().__init__(client, server, checks._replace(check_trailer=checker.check_trailer))
        self._checker = checker
        self._exchange: Exchange | None = None  # of the latest request
        self._scrubber = Scrubber({})

    async def approve(self, request: Request) -> Request:
        await super().approve(request)
        await self._checker.records.recorder.until_room()
        before = request.headers
        after, self._exchange = self._checker.admit(
            request.method, request.target, request.host or b"", before
        )
        if after == before:
            return request
        changed = {name for name, _ in set(before) ^ set(after)}
        fields = [(name.title(), value) for name, value in after if name in changed]
        return request._replace(raw=edited(request.raw, without=changed, plus=fields))

    def head_for_client(self, response: Response) -> bytes:
        exchange = self._exchange
        assert exchange is not None  # an answer is read only after a request
        self._scrubber = exchange.scrubber
        exchange.on_response(response.status, response.headers)
        return self._scrubber.whole(super().head_for_client(response))

    async def pass_body(self, body: int | Framing) -> bool:
        if not self._scrubber:
            return await super().pass_body(body)
        if not isinstance(body, int):
            return await self._pass_chunks()
        return await self._pass_plainly(body)

    async def pass_rest(self) -> None:
        await self._pass_plainly(sys.maxsize)

    async def _pass_plainly(self, size: int) -> bool:
        is_whole = await self._pass(size, lambda data: data)
        if is_whole or size == sys.maxsize:  # what was cut short may end in most of a secret
            await self._client.send(self._scrubber.flush())
        return is_whole

    async def _pass(self, size: int, framed: Callable[[bytes], bytes]) -> bool:
        server = self._server
        while size and (server.buffer or await server.fill()):
            data = server.buffer.take(min(size, READ_BYTES))
            size -= len(data)
            await self._client.send(framed(self._scrubber.feed(data)))
            await server.buffer.turn()
        return not size

    async def _pass_chunks(self) -> bool:
        """A secret may straddle chunks, so they are taken apart and made anew."""
        server, chunks = self._server, ChunkedBody()
        while not chunks.done:
            while server.buffer.find(b"\n") < 0 and len(server.buffer) < MAX_LINE_BYTES:
                if not await server.fill():
                    return False
            line_end = server.buffer.find(b"\n") + 1 or MAX_LINE_BYTES
            line = server.buffer.take(chunks.scan(server.buffer[:line_end]))
            size, chunks.data_left = chunks.data_left, 0
            if not await self._pass(size, _chunk):
                return False
            if chunks.is_past_data:
                await self._client.send(_chunk(self._scrubber.flush()) + self._scrubber.whole(line))
                await server.buffer.turn()
        return True


def _could_hide_a_secret(error: WireError) -> Exception:
    return Uninspectable(f"an answer that cannot be read could hide a secret: {error}")


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b""
