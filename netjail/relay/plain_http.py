"""Relays plain HTTP/1, having every request on the connection checked before it is forwarded."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from netjail.relay.pump import bridge, copy
from netjail.relay.stream import Stream
from netjail.wire import WireError
from netjail.wire.chunked import ChunkedBody
from netjail.wire.http import (
    Framing,
    HeadReader,
    Request,
    Response,
    parse_request,
    parse_response,
    values,
    without_tunnels,
)

HANDSHAKE_SECONDS = 10.0
MAX_PIPELINED = 64


class SlowHandshake(Exception):
    """Not a TimeoutError, which the pump would take for a broken socket."""


@asynccontextmanager
async def handshake_deadline() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(HANDSHAKE_SECONDS):
            yield
    except TimeoutError:
        raise SlowHandshake from None


async def read_request(client: Stream) -> Request | None:
    """The next request's head, or None if the client closes first. Idling is free; dawdling not."""
    while b"\r\n".startswith(client.buffer):
        if not await client.fill():
            return None
    if client.buffer.startswith(b"\r\n"):  # RFC 9112 2.2
        client.take(2)
    async with handshake_deadline():
        head = await read_head(client)
    return None if head is None else without_tunnels(parse_request(head))


class HttpRelay:
    """`approve` gives the head to send for a request, or raises to end the connection.

    With `answer_once`, which does the same for the response, one exchange is all there is.
    """

    def __init__(
        self,
        client: Stream,
        server: Stream,
        approve: Callable[[Request], bytes],
        answer_once: Callable[[Response], bytes] | None = None,
    ) -> None:
        self._client = client
        self._server = server
        self._approve = approve
        self._answer_once = answer_once
        self._unanswered: deque[Request] = deque()
        self._answered = asyncio.Event()
        self._has_switched = False

    async def run(self, first: Request | None) -> None:
        await bridge(self._client, self._server, lambda *_: self._upload(first), self._download)

    # Inspection overrides these three.
    def head_for_client(self, response: Response) -> bytes:
        return self._answer_once(response) if self._answer_once else response.raw

    async def pass_body(self, response: Response) -> bool:
        return await _copy_body(self._server, self._client, response.body)

    async def pass_rest(self) -> None:
        await copy(self._server, self._client)

    async def _upload(self, first: Request | None) -> None:
        try:
            request = first or await read_request(self._client)
            while request is not None and await self._send(request):
                # Only the server's 101 ends the checks: asking for an upgrade is not enough.
                is_upgrade = bool(values(request.headers, b"upgrade"))
                await self._until_unanswered(0 if is_upgrade else MAX_PIPELINED)
                if self._has_switched:
                    await copy(self._client, self._server)
                    return
                if self._answer_once:
                    await self._client.discard()
                    return
                request = await read_request(self._client)
        except OSError:
            raise
        except Exception:
            await self._until_unanswered(0)  # a refusal must not overtake earlier answers
            raise

    async def _send(self, request: Request) -> bool:
        head = self._approve(request)
        self._unanswered.append(request)
        await self._server.send(head)
        try:
            return await _copy_body(self._client, self._server, request.body)
        except WireError:
            if self._unanswered:
                self._unanswered.pop()  # the server will never have all of it
            raise

    async def _download(self, server: Stream, client: Stream) -> None:
        try:
            with suppress(WireError):
                while (server.buffer or await server.fill()) and await self._pass_response():
                    if self._answer_once and not self._unanswered:
                        return
            # Whatever else the server says is for the client to judge. Requests stay checked.
            await self.pass_rest()
        finally:
            self._unanswered.clear()
            self._answered.set()

    async def _pass_response(self) -> bool:
        """Returns False once the server's bytes are no longer a series of responses."""
        if not self._unanswered or not b"HTTP/".startswith(self._server.buffer[:5]):
            return False
        request = self._unanswered[0]
        if (head := await read_head(self._server)) is None:
            return False
        try:
            response = parse_response(head, request.method)
        except WireError:
            self._server.buffer[:0] = head
            raise
        await self._client.send(self.head_for_client(response))
        if response.status == 101:
            self._has_switched = _grants_upgrade(request, response)
        elif response.status < 200:
            return True
        elif not await self.pass_body(response):
            return False
        if self._unanswered:
            self._unanswered.popleft()
        self._answered.set()
        return response.status != 101

    async def _until_unanswered(self, most: int) -> None:
        while len(self._unanswered) > most and not self._client.is_finished:
            self._answered.clear()
            await self._answered.wait()


def _grants_upgrade(request: Request, response: Response) -> bool:
    return bool(values(request.headers, b"upgrade") and values(response.headers, b"upgrade"))


async def read_head(stream: Stream) -> bytes | None:
    reader = HeadReader()
    while (head := reader.take(stream.buffer)) is None:
        if not await stream.fill():
            return None
    return head


async def _copy_body(source: Stream, sink: Stream, body: int | Framing) -> bool:
    """Returns False if the source ends with or before the body."""
    if body is Framing.UNTIL_CLOSE:
        return await copy(source, sink)
    if isinstance(body, int):
        return await copy(source, sink, body)
    chunks = ChunkedBody()
    while True:
        await sink.send(source.take(chunks.scan(source.buffer)))
        if chunks.done:
            return True
        size, chunks.data_left = chunks.data_left, 0
        if not (await copy(source, sink, size) if size else await source.fill()):
            return False
