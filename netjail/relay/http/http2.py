"""The HTTP/2 adapter. A stream that waits or is refused spares its neighbours."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from h2 import events
from h2.errors import ErrorCodes
from h2.exceptions import H2Error, ProtocolError, StreamClosedError

from netjail.net.errors import OverLimit
from netjail.net.memory import FIELD_BYTES, HTTP2_STREAM_BYTES, Room, Share
from netjail.net.pump import bridge, race
from netjail.net.stream import Stream, say_last
from netjail.relay.http.bodies import HeldBody
from netjail.relay.http.exchange import ABOUT_THE_OLD_BODY, Chain, Exchange
from netjail.relay.http.http2_streams import DEFAULT_WINDOW, Lane, Side, is_valid_answer
from netjail.relay.refusals import ENDS_IN_A_REFUSAL, Refused
from netjail.wire import WireError
from netjail.wire.http import Headers, check_field_count, values, without

MAX_RESETS = 200  # in one period; each costs the server work and the client nothing
_RESET_PERIOD_SECONDS = 10.0
_ENDS_THE_CONNECTION: tuple[type[Exception], ...] = (H2Error, *ENDS_IN_A_REFUSAL)
_SHORT_STEP_BYTES = 256  # one byte of HPACK can stand for a whole field


class _Body:
    """A lane, for a handler."""

    def __init__(self, lane: Lane, progress: asyncio.Event, wake: Callable[[], None]) -> None:
        self.room = Room(lane.source.stream.poller.memory.bodies)
        self._lane = lane
        self._progress = progress
        self._wake = wake  # only the relay may write to a socket, since a handler may be cancelled

    async def invite(self) -> None:
        with suppress(StreamClosedError):
            self._lane.source.h2.send_headers(self._lane.source_id, [(":status", "100")])
        self._wake()

    async def read(self) -> bytes:
        self._wake()  # the last piece has made room for more
        while (piece := self._lane.read()) is None:
            await self._until_progress()
        return piece

    async def send(self, data: bytes) -> None:
        """One piece at a time, so that the rest waits where it is counted."""
        while self._lane.given:
            await self._until_progress()
        if not self._lane.is_done:
            self._lane.given = data
        self._wake()

    async def pass_on(self, held: HeldBody) -> None:
        await held.pass_on(self.send)
        self.end()

    def end(self) -> None:
        self._lane.has_given_all = True

    async def _until_progress(self) -> None:
        self._progress.clear()
        await self._progress.wait()


@dataclass
class _Call:
    exchange: Exchange
    up: Lane
    down: Lane
    body: _Body | None
    lengths: list[bytes]  # the request's Content-Length
    head_bytes: int  # of the request, for as long as they are kept
    waits: Iterator[Awaitable[None]]  # the handlers that have yet to see it
    waiting: asyncio.Future[None] | None = None  # the one that has it now
    reset_when_done: int | None = None
    senders: list[asyncio.Future[None]] = field(default_factory=list)  # for lanes taken over
    has_sent_head: bool = False


class Http2Relay:
    def __init__(self, client: Stream, server: Stream, chain: Chain) -> None:
        self._chain = chain
        self._log = chain.log
        self._client, self._server = Side(client, is_server=False), Side(server, is_server=True)
        self._calls: dict[tuple[Side, int], _Call] = {}  # under both of its ids
        self._moved: dict[int, _Call] = {}
        self._woken: asyncio.Queue[int] = asyncio.Queue()  # the client's ids
        self._awake: set[int] = set()  # those in that queue
        self._is_draining = self._has_client_ended = self._has_failed = False
        self._progress = asyncio.Event()
        self._resets, self._period_ends = 0, 0.0
        self._memory = client.poller.memory
        self._streams_share = Share(self._memory.state)
        self._head_bytes = 0

    async def run(self) -> None:
        client, server = self._client, self._server
        with self._streams_share, closing(client), closing(server):
            try:
                await race(self._bridge(), self._serve_handlers())
            except Refused:
                await say_last(client.stream, client.h2.data_to_send())
            finally:
                for call in list(self._calls.values()):
                    self._forget(call)

    async def _bridge(self) -> None:
        client, server = self._client, self._server
        await bridge(
            client.stream,
            server.stream,
            lambda *_: self._read(client, server),
            lambda *_: self._read(server, client),
        )

    async def _serve_handlers(self) -> None:
        """Goes on with a request whose handler has finished waiting, or has read from its body."""
        while True:
            stream_id = await self._woken.get()
            await self._client.stream.poller.turns.take(is_long=True)
            self._awake.remove(stream_id)
            call = self._calls.get((self._client, stream_id))
            if call and not self._has_failed:
                self._moved[stream_id] = call
                with self._ending_on_failure():
                    if call.waiting and call.waiting.done():
                        self._run_handlers(call)
                    self._end_senders(call)
                    self._advance()
                    for side in self._server, self._client:
                        with suppress(OSError):  # its reader finds out
                            await side.flush(must_wait=False)

    async def _read(self, side: Side, other: Side) -> None:
        await side.flush(must_wait=False)
        with self._ending_on_failure():
            while await self._fill(side):
                while await self._parse_in_turn(side):
                    await self._flush(other, must_wait=True)
                    await self._flush(side, must_wait=False)
        if side is self._client:
            self._has_client_ended = True
            self._forget_held()  # it has given up, and may have sent them again
            self._progress.set()
        else:  # what the server sent last may still await the client's window
            await self._until_delivered()
            if side.stream.is_broken:  # a reset now would fail the client's last window updates
                other.stream.finish()
                await asyncio.Event().wait()  # the client's closing ends the bridge

    async def _parse_in_turn(self, side: Side) -> bool:
        """Acts on a few frames. Returns False if more bytes must come first."""
        if not side.stream.buffer:
            return False
        await side.stream.poller.turns.take(is_long=len(side.stream.buffer) > _SHORT_STEP_BYTES)
        await self._log.recorder.until_room()
        if self._has_failed or (received := side.take_events()) is None:
            return False
        for event in received:
            check_field_count(len(getattr(event, "headers", ())))
            self._on_event(side, event)
        self._advance()
        self._streams_share.set(self._size_of_streams())
        return True

    def _size_of_streams(self) -> int:
        return HTTP2_STREAM_BYTES * len(self._client.h2.streams) + self._head_bytes

    @contextmanager
    def _ending_on_failure(self) -> Iterator[None]:
        try:
            yield
        except _ENDS_THE_CONNECTION as error:
            raise self._ending(error) from None

    def _ending(self, error: Exception) -> Refused:
        self._has_failed = True
        if isinstance(error, H2Error):  # h2 has said goodbye itself; its text may quote a header
            error = WireError(f"HTTP/2: {type(error).__name__}")
        elif isinstance(error, OverLimit):
            self._client.h2.close_connection(ErrorCodes.ENHANCE_YOUR_CALM)
        else:
            self._client.h2.close_connection(ErrorCodes.FRAME_SIZE_ERROR)
        return self._log.failed(error, self._chain.destination)

    # A server that is gone may have answered in full, so both sides must still be read.
    async def _fill(self, side: Side) -> bool:
        with suppress(OSError) if side is self._server else nullcontext():
            return await side.stream.fill()
        return False

    async def _flush(self, side: Side, must_wait: bool) -> None:
        with suppress(OSError) if side is self._server else nullcontext():
            await side.flush(must_wait)

    def _on_event(self, side: Side, event: Any) -> None:
        call = self._calls.get((side, getattr(event, "stream_id", 0)))
        if isinstance(event, events.RequestReceived):
            self._on_request(event.stream_id, list(event.headers), bool(event.stream_ended))
        elif isinstance(event, events.ConnectionTerminated):
            if side is self._server:
                self._on_goodbye(event.last_stream_id or 0)
        elif isinstance(event, events.StreamReset):
            self._on_reset(side, call, event.error_code)
        elif call is not None and side is self._server and _has_bad_fields(event):
            self._server.reset(call.up.sink_id, ErrorCodes.PROTOCOL_ERROR)
            self._client.reset(call.up.source_id, ErrorCodes.PROTOCOL_ERROR)
            self._forget(call)
        elif call is not None:
            self._moved[call.up.source_id] = call
            self._on_stream_event(call, call.up if side is self._client else call.down, event)
        elif isinstance(event, events.DataReceived):  # for a stream that was refused
            side.open_window(DEFAULT_WINDOW, event.stream_id)
        elif isinstance(event, events.StreamEnded) and side is self._client:
            side.h2.ping(bytes(8))  # curl ends a refused upload, and then waits to hear anything
        elif isinstance(event, events.WindowUpdated | events.RemoteSettingsChanged):
            self._moved.update((each.up.source_id, each) for each in self._calls.values())

    def _on_request(self, stream_id: int, headers: Headers, is_whole: bool) -> None:
        client, server, chain = self._client, self._server, self._chain
        if not self._server_takes_more():
            client.reset(stream_id, ErrorCodes.REFUSED_STREAM)  # which is safe to retry
            return
        head_bytes = sum(FIELD_BYTES + len(name) + len(value) for name, value in headers)
        try:
            growth = self._size_of_streams() + head_bytes - self._streams_share.size
            self._memory.state.require(growth)
        except OverLimit as error:
            self._log.failed(error, chain.destination)
            client.reset(stream_id, ErrorCodes.ENHANCE_YOUR_CALM)
            return
        method, path, authority, host = (
            b"".join(values(headers, name))
            for name in (b":method", b":path", b":authority", b"host")
        )
        if problem := _ambiguity_in(headers, is_whole):
            refusal = self._log.failed(WireError(problem), chain.destination)
            self._refuse(stream_id, refusal, has_body=method != b"HEAD")
            return
        up = Lane(client, stream_id, server, 0)
        down = Lane(server, 0, client, stream_id, self._memory.read_ahead())
        up.is_done = is_whole
        body = None if is_whole else self._body_of(up, stream_id)
        exchange = Exchange(chain.destination, method, path, authority or host, headers, body)
        lengths = values(headers, b"content-length")
        call = _Call(exchange, up, down, body, lengths, head_bytes, chain.on_request(exchange))
        self._calls[client, stream_id] = call
        self._head_bytes += head_bytes
        self._run_handlers(call)

    def _body_of(self, lane: Lane, stream_id: int) -> _Body:
        return _Body(lane, self._progress, partial(self._wake, stream_id))

    def _wake(self, stream_id: int, *_: object) -> None:
        if stream_id not in self._awake:
            self._awake.add(stream_id)
            self._woken.put_nowait(stream_id)

    def _server_takes_more(self) -> bool:
        h2 = self._server.h2
        has_room = h2.open_outbound_streams < h2.remote_settings.max_concurrent_streams
        return has_room and not self._is_draining

    def _run_handlers(self, call: _Call) -> None:
        """Until one of them waits, or the request has gone out, or it is refused."""
        exchange, stream_id = call.exchange, call.up.source_id
        waited, call.waiting = call.waiting, None
        try:
            with self._chain.handling(exchange):
                if waited:
                    waited.result()
                if waiting := next(call.waits, None):
                    call.waiting = asyncio.ensure_future(waiting)
                    call.waiting.add_done_callback(partial(self._wake, stream_id))
                    return
                headers = _with_path(exchange.headers, exchange.target)
                judged = exchange.hand_over()
        except Refused as refusal:
            waited = None  # its exception refers to this frame, and would hold the body
            self._refuse(stream_id, refusal, has_body=exchange.method != b"HEAD")
            self._client.open_window(DEFAULT_WINDOW, stream_id)  # it may have used it up by now
            self._forget(call)
            return
        if waited and not self._server_takes_more():
            self._client.reset(stream_id, ErrorCodes.REFUSED_STREAM)
            self._forget(call)
        else:
            self._forward(call, headers, judged)

    def _forward(self, call: _Call, headers: Headers, judged: HeldBody | None) -> None:
        server_id = self._server.h2.get_next_available_stream_id()
        self._server.h2.send_headers(server_id, headers, end_stream=call.body is None)
        call.up.sink_id = call.down.source_id = server_id
        kept = sum(len(value) for _, value in headers)  # the exchange has only some of these left
        if kept < call.head_bytes:
            self._head_bytes, call.head_bytes = self._head_bytes - call.head_bytes + kept, kept
        if call.body and judged:
            call.up.take_over()
            self._start_sender(call, call.body.pass_on(judged))
        elif call.body:
            call.body.room.empty()
        call.down.hold_back(call.exchange.reader is not None)
        self._calls[self._server, server_id] = self._moved[call.up.source_id] = call

    def _start_sender(self, call: _Call, sender: Awaitable[None]) -> None:
        call.senders.append(asyncio.ensure_future(sender))
        call.senders[-1].add_done_callback(partial(self._wake, call.up.source_id))

    def _end_senders(self, call: _Call) -> None:
        for sender in [each for each in call.senders if each.done()]:
            call.senders.remove(sender)
            if isinstance(refusal := sender.exception(), Refused):
                self._refuse_response(call, refusal)
                return
            sender.result()

    def _refuse_response(self, call: _Call, refusal: Refused) -> None:
        self._server.reset(call.up.sink_id, ErrorCodes.CANCEL)
        if call.has_sent_head:
            self._client.reset(call.up.source_id, ErrorCodes.INTERNAL_ERROR)
        else:
            self._refuse(call.up.source_id, refusal, has_body=True)
        self._forget(call)

    async def _rewrite(self, call: _Call, headers: Headers) -> None:
        body = self._body_of(call.down, call.up.source_id)

        async def send(data: bytes) -> None:
            if not call.has_sent_head:
                call.has_sent_head = True
                self._send_head(call, without(headers, *ABOUT_THE_OLD_BODY), is_whole=False)
            await self._client.stream.poller.turns.take(is_long=len(data) > _SHORT_STEP_BYTES)
            await body.send(data)

        await self._chain.rewrite(call.exchange, body, send)
        body.end()

    def _on_stream_event(self, call: _Call, lane: Lane, event: Any) -> None:
        through = call.exchange.filter if lane is call.down and not call.exchange.rewrite else None
        if isinstance(event, events.DataReceived):
            lane.put(through.feed(event.data) if through else event.data)
        elif isinstance(event, events.StreamEnded):
            lane.put(through.flush() if through else b"")
            lane.ending = lane.ending or []
        elif isinstance(event, events.TrailersReceived):
            if lane is call.up:  # h2 checks the length only if a DATA frame ends the stream
                for length in call.lengths:
                    if length != b"%d" % lane.size:
                        self._client.h2.close_connection(ErrorCodes.PROTOCOL_ERROR)
                        raise ProtocolError
                for name, _ in event.headers:
                    self._chain.on_trailer(name)
            trailers = list(event.headers)
            lane.put_trailers(call.exchange.filtered(trailers) if through else trailers)
        elif isinstance(event, events.InformationalResponseReceived):
            self._send_head(call, list(event.headers), is_whole=False)
        elif isinstance(event, events.ResponseReceived):
            self._on_response(call, list(event.headers), bool(event.stream_ended))

    def _on_response(self, call: _Call, headers: Headers, is_whole: bool) -> None:
        status = b"".join(values(headers, b":status"))
        try:
            with self._chain.handling(call.exchange):
                code = int(status) if len(status) == 3 and status.isdigit() else 0
                self._chain.on_response(call.exchange, code, headers)
        except Refused as refusal:
            self._refuse_response(call, refusal)
            return
        if is_whole or call.exchange.method == b"HEAD" or code == 204:
            call.exchange.rewrite = None
        if call.exchange.rewrite:
            call.down.take_over()
            self._start_sender(call, self._rewrite(call, headers))
            return
        call.down.hold_back(False)
        call.down.is_done = is_whole
        self._send_head(call, headers, is_whole)

    def _send_head(self, call: _Call, headers: Headers, is_whole: bool) -> None:
        with suppress(StreamClosedError):
            headers = call.exchange.filtered(headers)
            self._client.h2.send_headers(call.down.sink_id, headers, is_whole)

    def _on_reset(self, side: Side, call: _Call | None, error_code: int) -> None:
        if side is self._client:
            self._count_reset()
        if call is None:
            return
        if side is self._server:  # after an early answer, which must still arrive whole
            call.up.drop()
            call.reset_when_done = error_code
            self._moved[call.up.source_id] = call
            call.down.advance()
            call.down.is_done |= call.down.ending is None
        else:
            if call.up.sink_id:
                self._server.reset(call.up.sink_id, error_code)
            self._forget(call)

    def _on_goodbye(self, last_server_id: int) -> None:
        for call in [each for each in self._calls.values() if each.up.sink_id > last_server_id]:
            self._client.reset(call.up.source_id, ErrorCodes.REFUSED_STREAM)
            self._forget(call)
        if not self._is_draining:  # a second one must not name a later stream (RFC 9113 6.8)
            self._client.say_goodbye(self._client.h2.highest_inbound_stream_id)
        self._is_draining = True

    def _advance(self) -> None:
        moved, self._moved = self._moved, {}
        for call in moved.values():
            call.up.advance()
            call.down.advance()
            if call.up.is_done and call.down.is_done:
                if call.reset_when_done is not None:
                    self._client.reset(call.up.source_id, call.reset_when_done)
                self._forget(call)
        self._client.follow(self._server)
        self._server.follow(self._client)
        self._progress.set()

    async def _until_delivered(self) -> None:
        while any(c.down.ending is not None and not c.down.is_done for c in self._calls.values()):
            if self._has_client_ended:  # it will never open its window
                break
            self._progress.clear()
            await self._progress.wait()
        await self._client.flush(must_wait=True)

    def _forget(self, call: _Call) -> None:
        call.up.drop()
        call.down.drop()
        call.exchange.forget_request()
        for task in filter(None, (call.waiting, *call.senders)):
            if not (task.cancel() or task.cancelled()):
                task.exception()  # it is on record, and asyncio would report it again
        if call.body:
            call.body.room.empty()
        if self._calls.pop((self._client, call.up.source_id), None):
            self._head_bytes -= call.head_bytes
        self._calls.pop((self._server, call.up.sink_id), None)

    def _forget_held(self) -> None:
        for call in [each for each in self._calls.values() if not each.up.sink_id]:
            self._forget(call)

    def _refuse(self, stream_id: int, refusal: Refused, has_body: bool) -> None:
        h2 = self._client.h2
        self._client.stop_checking_length(stream_id)
        status, content_type, body = self._log.as_http(refusal)
        headers = [(":status", str(status)), ("content-type", content_type)]
        with suppress(StreamClosedError):
            room = max(0, h2.local_flow_control_window(stream_id)) if has_body else 0
            h2.send_headers(stream_id, headers)
            body, size = body[:room], h2.max_outbound_frame_size
            while len(body) > size:
                h2.send_data(stream_id, body[:size])
                body = body[size:]
            h2.send_data(stream_id, body, end_stream=True)

    def _count_reset(self) -> None:
        if time.monotonic() > self._period_ends:
            self._resets, self._period_ends = 0, time.monotonic() + _RESET_PERIOD_SECONDS
        self._resets += 1
        if self._resets > MAX_RESETS:
            raise OverLimit("too many HTTP/2 streams were reset")


def _has_bad_fields(event: Any) -> bool:
    is_trailer = isinstance(event, events.TrailersReceived)
    return hasattr(event, "headers") and not is_valid_answer(list(event.headers), is_trailer)


def _ambiguity_in(headers: Headers, is_whole: bool) -> str:
    # h2 checks the length against DATA frames only, and a whole request has none.
    if is_whole and values(headers, b"content-length") not in ([], [b"0"]):
        return "a request with no body has a Content-Length"
    if values(headers, b":scheme") != [b"https"]:  # some servers paste it into a URL
        return "the scheme is not https"
    return ""


def _with_path(headers: Headers, path: bytes) -> Headers:
    """The other fields keep their type, which says whether they may be indexed."""
    return [(x[0], path) if x[0] == b":path" and x[1] != path else x for x in headers]
