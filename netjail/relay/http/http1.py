"""The HTTP/1 adapter. Every request on the connection passes the handlers before it goes out."""

import asyncio
import re
import sys
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from netjail.net.memory import FIELD_BYTES, Room
from netjail.net.pump import bridge, copy, race
from netjail.net.stream import Stream, discard
from netjail.net.tcp_stream import READ_BYTES
from netjail.net.time_limits import handshake_deadline
from netjail.relay.http.bodies import Body, HeldBody
from netjail.relay.http.exchange import (
    ABOUT_THE_OLD_BODY,
    Chain,
    Exchange,
    Filter,
    Filtered,
    Switched,
)
from netjail.relay.refusals import Refused
from netjail.wire import WireError, proxy_http
from netjail.wire.chunked import MAX_LINE_BYTES, ChunkedBody
from netjail.wire.http import (
    Framing,
    Headers,
    HeadReader,
    Request,
    Response,
    check_unambiguous,
    edited,
    head_with,
    parse_request,
    parse_response,
    values,
    without_tunnels,
)

_LINE_ENDS = re.compile(rb"[\r\n]*")
_MAX_PIPELINED = 64
_TAIL_BYTES = 4096  # of a body: read, not spliced, to see what came with its end
IDLE_NOTICE = re.compile(rb"HTTP/1\.[01] 408")


class _Unanswered(NamedTuple):
    exchange: Exchange
    asks_upgrade: bool
    takes_chunks: bool


class _CutShort(WireError):
    pass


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


class Http1Relay:
    def __init__(
        self, client: Stream, server: Stream, chain: Chain, *, once: bool, pipelines: bool
    ) -> None:
        """With `once`, one exchange is all there is.

        Without `pipelines`, no request goes out until the last answer is whole. None then follows
        an unreadable one, and a handler may read a body.
        """
        self._client = client
        self._server = server
        self._chain = chain
        self._is_once = once
        self._max_pipelined = _MAX_PIPELINED if pipelines else 0
        self._unanswered: deque[_Unanswered] = deque()
        self._answered = asyncio.Event()
        self._has_server_ended = asyncio.Event()
        self._filter: Filter | None = None  # of the latest answer
        self._follows_answers = True  # whether we know where the server's next answer starts
        self._has_switched = False
        self._switched: Switched | None = None
        self._has_strayed = False

    async def run(self, first: Request | None) -> None:
        await bridge(self._client, self._server, lambda *_: self._upload(first), self._download)

    # ---- Requests ----

    async def _upload(self, first: Request | None) -> None:
        try:
            with self._chain.refusals():  # now, since the wait below may not end
                await self._pass_requests(first)
        except OSError:
            raise
        except Exception:
            await self._until_unanswered(0)  # a refusal must not overtake earlier answers
            raise

    async def _pass_requests(self, first: Request | None) -> None:
        request = first or await read_request(self._client)
        while request is not None and await self._pass_request(request):
            # Only the server's 101 ends the checks: asking for an upgrade is not enough.
            if asks_upgrade(request):
                await self._until_unanswered(0)
            if self._has_switched:
                await (self._switched.upload if self._switched else copy)(
                    self._client, self._server
                )
                return
            if self._is_once:
                await discard(self._client)
                return
            # Read before waiting, so that the server hears at once of a client that gives up.
            request = await read_request(self._client)

    async def _pass_request(self, request: Request) -> bool:
        """Returns whether another may follow."""
        await self._until_unanswered(self._max_pipelined)
        chain = self._chain
        body = _Body(self._client, request.body, chain.on_trailer) if request.body else None
        exchange = Exchange(
            chain.destination,
            request.method,
            request.target,
            request.host or b"",
            list(request.headers),
            body,
        )
        try:
            with chain.handling(exchange):
                for waiting in chain.on_request(exchange):
                    await race(waiting, self._has_server_ended.wait())
                    if self._has_server_ended.is_set():  # no answer could come
                        return False
                head = head_with(request, exchange.target, exchange.headers)
                judged = exchange.hand_over()
            if self._follows_answers:
                takes_chunks = request.raw.partition(b"\r\n")[0].endswith(b"1.1")
                self._unanswered.append(_Unanswered(exchange, asks_upgrade(request), takes_chunks))
            elif chain.refuse_unread:  # the last answer ends only with the connection
                await discard(self._client)
                return False
            await self._server.send(head)
            return await self._stream_body(request.body, body, judged)
        finally:
            exchange.forget_request()
            if body:
                body.room.empty()

    async def _stream_body(
        self, framing: int | Framing, body: "_Body | None", judged: HeldBody | None
    ) -> bool:
        try:
            if body and judged:
                return await body.send(judged, self._server)
            if isinstance(framing, int):
                return await copy(self._client, self._server, framing)
            chunks = ChunkedBody(self._chain.on_trailer)
            return await _copy_chunks(self._client, self._server, chunks)
        except Exception as error:
            if self._unanswered and not isinstance(error, OSError):
                self._unanswered.pop()  # the server will never have all of it
            self._answered.set()
            raise

    # ---- Answers ----

    async def _download(self, server: Stream, client: Stream) -> None:
        try:
            with self._chain.refusals():
                await self._pass_all_answers()
        finally:
            self._has_server_ended.set()

    async def _pass_all_answers(self) -> None:
        try:
            is_more = await self._pass_answers()
        except WireError as error:
            if self._chain.refuse_unread:
                raise self._chain.refuse_unread(error) from None
            is_more = True  # for the client to judge; requests stay checked
        finally:
            self._follows_answers = False
            self._unanswered.clear()
            self._answered.set()
        if self._switched:
            await self._switched.download(self._server, self._client, self._filter)
        elif is_more:
            await self._pass_body(Framing.UNTIL_CLOSE)

    async def _pass_answers(self) -> bool:
        """Returns whether the rest of the server's bytes belong to the last answer."""
        response = None
        while await self._reach_answer(is_first=not response) and (
            response := await self._read_answer()
        ):
            is_whole = response.status >= 200 and response.body == 0
            head = self._head_for_client(response)
            asked = self._unanswered[0]
            if asked.exchange.rewrite and response.body != 0:
                if not await self._pass_rewritten(asked, head, response.body):
                    return False
            else:
                await self._client.send(head + self._take_stray_bytes() if is_whole else head)
                if response.status == 101:
                    self._has_switched, self._switched = True, asked.exchange.switched
                    return True
                if response.body is Framing.UNTIL_CLOSE:
                    return True
                if response.status < 200:
                    continue
                if not await self._pass_body(response.body):
                    break
            if self._is_once:
                return False
            if self._has_strayed:
                return True
            if self._unanswered:
                self._unanswered.popleft()
            self._answered.set()
        if self._server.buffer and not IDLE_NOTICE.match(self._server.buffer):
            raise WireError("the answer is cut short")
        return not self._chain.refuse_unread

    def _head_for_client(self, response: Response) -> bytes:
        exchange = self._unanswered[0].exchange
        self._filter = exchange.filter
        if response.status >= 200 or response.status == 101:
            self._chain.on_response(exchange, response.status, response.headers)
        head = proxy_http.as_last(response) if self._is_once else response.raw
        return self._filter.whole(head) if self._filter else head

    async def _pass_rewritten(
        self, asked: _Unanswered, head: bytes, framing: int | Framing
    ) -> bool:
        """Returns whether the connection can go on."""
        is_chunked = asked.takes_chunks and head.startswith(b"HTTP/1.1")
        plus = (b"Transfer-Encoding", b"chunked") if is_chunked else (b"Connection", b"close")
        head = edited(head, minus=ABOUT_THE_OLD_BODY, plus=[plus])

        async def send(data: bytes) -> None:
            nonlocal head
            data, head = head + (_chunk(data) if is_chunked else data), b""
            await self._client.poller.turns.take(is_long=len(data) > _TAIL_BYTES)
            await self._client.send(data)

        try:
            await self._chain.rewrite(asked.exchange, _AnswersBody(self._server, framing), send)
        except EOFError:
            return False
        except Refused:
            if head:
                raise
            return False  # too late for an answer; the missing last chunk tells the client
        if is_chunked:
            await self._client.send(b"0\r\n\r\n")
        return is_chunked and framing is not Framing.UNTIL_CLOSE

    async def _pass_body(self, framing: int | Framing) -> bool:
        """Returns False if the server ends before the body does."""
        server, client = self._server, self._client
        if self._filter:
            return await _copy_filtered(_Body(server, framing), client, self._filter)
        if isinstance(framing, int):
            return await _copy_counted(server, client, framing, self._take_stray_bytes)
        if framing is Framing.CHUNKED:
            return await _copy_chunks(server, client, ChunkedBody(), self._take_stray_bytes)
        return await copy(server, client)

    def _take_stray_bytes(self) -> bytes:
        """What came with the end of an answer and answers no request, to go in the same write.

        Many clients throw away what they have read past an answer. If it came in a write of its
        own, they would take it for the start of the next.
        """
        buffer = self._server.buffer
        if len(self._unanswered) > 1 or self._chain.refuse_unread or self._is_once:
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
            response = parse_response(head, asked.exchange.method)
            if self._chain.refuse_unread:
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


class _Body:
    """One body, taken out of its framing and put into it again."""

    def __init__(
        self,
        stream: Stream,
        framing: int | Framing,
        on_trailer: Callable[[bytes], None] = lambda name: None,
    ) -> None:
        self.room = Room(stream.poller.memory.bodies)
        self.ending = b""  # the last chunk and the trailers, as they came
        self._stream = stream
        self._chunks = ChunkedBody(on_trailer) if framing is Framing.CHUNKED else None
        self._ends_by_closing = framing is Framing.UNTIL_CLOSE
        self._left = framing if isinstance(framing, int) else sys.maxsize * self._ends_by_closing

    async def invite(self) -> None:
        await self._stream.send(b"HTTP/1.1 100 Continue\r\n\r\n")

    async def read(self) -> bytes:
        stream = self._stream
        while self._chunks and not (self._left or self._chunks.done):
            await self._read_line(self._chunks)
        if self._left and not (stream.buffer or await stream.fill()):
            if not self._ends_by_closing:
                raise _CutShort("the body is cut short")
            self._left = 0
        if not self._left:
            return b""
        await stream.buffer.turn()
        data = stream.buffer.take(min(self._left, READ_BYTES))
        self._left -= len(data)
        return data

    def framed(self, data: bytes) -> bytes:
        return _chunk(data) if self._chunks else data

    async def send(self, held: HeldBody, sink: Stream) -> bool:
        """Returns False if the source ends before the body does."""

        async def send_piece(data: bytes) -> None:
            await sink.poller.turns.take(is_long=len(data) > _TAIL_BYTES)
            await sink.send(self.framed(data))

        try:
            await held.pass_on(send_piece)
        except _CutShort:
            return False
        if self._chunks:
            await sink.send(b"0\r\n\r\n")
        return True

    async def _read_line(self, chunks: ChunkedBody) -> None:
        buffer = self._stream.buffer
        while buffer.find(b"\n") < 0 and len(buffer) < MAX_LINE_BYTES:
            if not await self._stream.fill():
                raise _CutShort("the body is cut short")
        line = buffer.take(chunks.scan(buffer[: buffer.find(b"\n") + 1 or MAX_LINE_BYTES]))
        self._left, chunks.data_left = chunks.data_left, 0
        if chunks.is_past_data:
            self.ending += line
            buffer.keep(max(buffer.kept, len(self.ending)))
            await buffer.turn()


class _AnswersBody(_Body):
    async def read(self) -> bytes:
        try:
            return await super().read()
        except _CutShort:  # as a stream of events is when its client leaves; that is no refusal
            raise EOFError from None


async def ask_once(
    server: Stream, chain: Chain, exchange: Exchange, room: Room
) -> tuple[int, Headers, Body]:
    """For a request of netjail's own, with no body. It passes the handlers like any other."""
    with chain.handling(exchange):
        for waiting in chain.on_request(exchange):
            await waiting
    line = b"%b %b HTTP/1.1" % (exchange.method, exchange.target)
    head = edited(line, plus=exchange.headers)
    if len(parse_request(head).headers) != len(exchange.headers):
        raise WireError("a header holds a line end")
    await server.send(head)
    response = parse_response(await read_head(server) or b"", exchange.method)
    while response.status < 200:
        await server.buffer.turn()
        response = parse_response(await read_head(server) or b"", exchange.method)
    check_unambiguous(response)
    chain.on_response(exchange, response.status, response.headers)
    body = _Body(server, response.body)
    body.room = room
    headers = exchange.filtered(response.headers)
    return response.status, headers, Filtered(body, exchange.filter) if exchange.filter else body


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b""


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


async def _copy_filtered(body: _Body, sink: Stream, through: Filter) -> bool:
    """What the filter looks for may straddle chunks, so they are taken apart and made anew."""
    is_whole = True
    try:
        while data := await body.read():
            await sink.send(body.framed(through.feed(data)))
    except _CutShort:
        if not body.ending:  # so it may end in most of a secret, and is not flushed
            return False
        is_whole = False
    if rest := body.framed(through.flush()) + through.whole(body.ending):
        await sink.send(rest)
    return is_whole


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
