"""Relays HTTP/1, having every request on the connection checked before it is forwarded."""

import asyncio
import re
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

from netjail.net.errors import OverLimit
from netjail.net.memory import FIELD_BYTES
from netjail.net.pump import bridge, copy
from netjail.net.stream import Stream, discard
from netjail.net.time_limits import handshake_deadline
from netjail.wire import WireError
from netjail.wire.chunked import MAX_LINE_BYTES, ChunkedBody
from netjail.wire.http import (
    Framing,
    HeadReader,
    Request,
    Response,
    check_unambiguous,
    parse_request,
    parse_response,
    values,
    without_tunnels,
)

_LINE_ENDS = re.compile(rb"[\r\n]*")
_TAIL_BYTES = 4096  # of a body: read, not spliced, to see what came with its end
IDLE_NOTICE = re.compile(rb"HTTP/1\.[01] 408")


class Checks(NamedTuple):
    recording_refusals: Callable[[], AbstractContextManager[None]]
    # Raises to end the connection before the request goes out.
    check_request: Callable[[Request], None] = lambda request: None
    head_for_server: Callable[[Request], bytes] = lambda request: request.raw
    # Gives the head to send for the response, or raises. With it, one exchange is all there is.
    answer_once: Callable[[Response], bytes] | None = None
    # Given where an answer could hold a secret, so that none may pass unread.
    refuse_unread: Callable[[WireError], Exception] | None = None
    # Given the name of each of a request's trailers. Raises WireError.
    check_trailer: Callable[[bytes], None] = lambda name: None


class _Unanswered(NamedTuple):
    is_head: bool
    asks_upgrade: bool


async def read_request(client: Stream) -> Request | None:
    """The next request's head, or None if the client closes first. Idling is free; dawdling not."""
    if client.buffer:
        await client.buffer.turn()
    while b"\r\n".startswith(client.buffer):
        if not await client.fill():
            return None
    if client.buffer.startswith(b"\r\n"):  # RFC 9112 2.2
        client.buffer.take(2)
    if (head := HeadReader().take(client.buffer)) is None:
        async with handshake_deadline():
            head = await read_head(client)
    if head is None:
        return None
    request = without_tunnels(parse_request(head))
    _count_head(client, request)
    return request


class HttpRelay:
    max_pipelined = 64

    def __init__(self, client: Stream, server: Stream, checks: Checks) -> None:
        self._client = client
        self._server = server
        self._checks = checks
        self._unanswered: deque[_Unanswered] = deque()
        self._answered = asyncio.Event()
        self._follows_answers = True  # whether we know where the server's next answer starts
        self._has_switched = False
        self._has_strayed = False

    async def run(self, first: Request | None) -> None:
        await bridge(self._client, self._server, lambda *_: self._upload(first), self._download)

    # Inspection overrides these four.
    async def approve(self, request: Request) -> Request:
        self._checks.check_request(request)
        return request

    def head_for_client(self, response: Response) -> bytes:
        answer_once = self._checks.answer_once
        return answer_once(response) if answer_once else response.raw

    async def pass_body(self, body: int | Framing) -> bool:
        if isinstance(body, int):
            return await _copy_counted(self._server, self._client, body, self._take_stray_bytes)
        return await _copy_chunks(self._server, self._client, ChunkedBody(), self._take_stray_bytes)

    async def pass_rest(self) -> None:
        await copy(self._server, self._client)

    async def _upload(self, first: Request | None) -> None:
        try:
            with self._checks.recording_refusals():  # now, since the wait below may not end
                await self._pass_requests(first)
        except OSError:
            raise
        except Exception:
            await self._until_unanswered(0)  # a refusal must not overtake earlier answers
            raise

    async def _pass_requests(self, first: Request | None) -> None:
        request = first or await read_request(self._client)
        while request is not None and await self._send(request):
            # Only the server's 101 ends the checks: asking for an upgrade is not enough.
            if asks_upgrade(request):
                await self._until_unanswered(0)
            if self._has_switched:
                await copy(self._client, self._server)
                return
            if self._checks.answer_once:
                await discard(self._client)
                return
            # Read before waiting, so that the server hears at once of a client that gives up.
            request = await read_request(self._client)

    async def _send(self, request: Request) -> bool:
        await self._until_unanswered(self.max_pipelined)
        head = self._checks.head_for_server(await self.approve(request))
        if self._follows_answers:
            self._unanswered.append(_Unanswered(request.method == b"HEAD", asks_upgrade(request)))
        elif self._checks.refuse_unread:  # the last answer ends only with the connection
            await discard(self._client)
            return False
        await self._server.send(head)
        try:
            if isinstance(request.body, int):
                return await copy(self._client, self._server, request.body)
            chunks = ChunkedBody(self._checks.check_trailer)
            return await _copy_chunks(self._client, self._server, chunks)
        except (WireError, OverLimit):
            if self._unanswered:
                self._unanswered.pop()  # the server will never have all of it
            self._answered.set()
            raise

    async def _download(self, server: Stream, client: Stream) -> None:
        with self._checks.recording_refusals():
            await self._pass_all_answers()

    async def _pass_all_answers(self) -> None:
        try:
            is_more = await self._pass_answers()
        except WireError as error:
            if self._checks.refuse_unread:
                raise self._checks.refuse_unread(error) from None
            is_more = True  # for the client to judge; requests stay checked
        finally:
            self._follows_answers = False
            self._unanswered.clear()
            self._answered.set()
        if is_more:
            await self.pass_rest()

    async def _pass_answers(self) -> bool:
        """Returns whether the rest of the server's bytes belong to the last answer."""
        response = None
        while await self._reach_answer(is_first=not response) and (
            response := await self._read_answer()
        ):
            is_whole = response.status >= 200 and response.body == 0
            head = self.head_for_client(response)
            await self._client.send(head + self._take_stray_bytes() if is_whole else head)
            if response.status == 101:
                self._has_switched = True
                return True
            if response.body is Framing.UNTIL_CLOSE:
                return True
            if response.status < 200:
                continue
            if not await self.pass_body(response.body):
                break
            if self._checks.answer_once:
                return False
            if self._has_strayed:
                return True
            if self._unanswered:
                self._unanswered.popleft()
            self._answered.set()
        if self._server.buffer and not IDLE_NOTICE.match(self._server.buffer):
            raise WireError("the answer is cut short")
        return not self._checks.refuse_unread

    def _take_stray_bytes(self) -> bytes:
        """What came with the end of an answer and answers no request, to go in the same write.

        Many clients throw away what they have read past an answer. If it came in a write of its
        own, they would take it for the start of the next.
        """
        buffer, checks = self._server.buffer, self._checks
        if len(self._unanswered) > 1 or checks.refuse_unread or checks.answer_once:
            return b""
        if _spare_line_ends(buffer) == len(buffer):
            return b""
        self._has_strayed = True
        return buffer.take()

    async def _reach_answer(self, is_first: bool) -> bool:
        """Drops the line ends that follow an answer. Returns False if the server is closing."""
        server = self._server
        while server.buffer or await server.fill():
            if spare := _spare_line_ends(server.buffer):
                line_ends = server.buffer.take(spare)
                if is_first:
                    await self._client.send(line_ends)
            elif not self._unanswered:
                if IDLE_NOTICE.match(server.buffer):
                    return False
                raise WireError("the server spoke unasked")
            else:
                await server.buffer.turn()
                return True
        return False

    async def _read_answer(self) -> Response | None:
        """What cannot be read stays in the buffer."""
        if not b"HTTP/".startswith(self._server.buffer[:5]):
            raise WireError("not an HTTP/1 response")
        if (head := await read_head(self._server)) is None:
            return None
        try:
            if not self._unanswered:
                raise WireError("the request was broken off")
            asked = self._unanswered[0]
            response = parse_response(head, b"HEAD" if asked.is_head else b"GET")
            if self._checks.refuse_unread:
                check_unambiguous(response)
            is_granted = asked.asks_upgrade and values(response.headers, b"upgrade")
            if response.status == 101 and not is_granted:
                raise WireError("the server switched protocols unasked")
        except WireError:
            self._server.buffer[:0] = head
            raise
        _count_head(self._server, response)
        return response

    async def _until_unanswered(self, most: int) -> None:
        while len(self._unanswered) > most and not self._client.is_finished:
            self._answered.clear()
            await self._answered.wait()


def asks_upgrade(request: Request) -> bool:
    return bool(values(request.headers, b"upgrade"))


def _spare_line_ends(buffer: bytearray) -> int:
    match = _LINE_ENDS.match(buffer)
    return match.end() if match else 0


def _count_head(stream: Stream, message: Request | Response) -> None:
    """A parsed head holds its bytes twice, and may live as long as the connection."""
    stream.buffer.keep(
        max(stream.buffer.kept, 2 * len(message.raw) + FIELD_BYTES * len(message.headers))
    )


async def read_head(stream: Stream) -> bytes | None:
    reader = HeadReader()
    while (head := reader.take(stream.buffer)) is None:
        if not await stream.fill():
            return None
    return head


async def _copy_counted(
    source: Stream, sink: Stream, size: int, after: Callable[[], bytes]
) -> bool:
    """Returns False if the source ends before the body does. `after` adds to the last write."""
    if size > max(len(source.buffer), _TAIL_BYTES):
        if not await copy(source, sink, size - _TAIL_BYTES):
            return False
        size = _TAIL_BYTES
    while size and (source.buffer or await source.fill()):
        data = source.buffer.take(size)
        size -= len(data)
        await sink.send(data if size else data + after())
    return not size


async def _copy_chunks(
    source: Stream, sink: Stream, chunks: ChunkedBody, after: Callable[[], bytes] = bytes
) -> bool:
    while True:
        # A line's worth at a time, since every chunk costs a step however small it is.
        scanned = chunks.scan(source.buffer[:MAX_LINE_BYTES])
        data = source.buffer.take(scanned)
        await sink.send(data + after() if chunks.done else data)
        if chunks.done:
            return True
        size, chunks.data_left = chunks.data_left, 0
        if size:
            has_more = await copy(source, sink, size)
        else:
            has_more = bool(scanned) or await source.fill()
        if not has_more:
            return False
        await source.buffer.turn()
