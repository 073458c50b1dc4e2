"""Shows a response to the service that asked for it, and sends on what that makes of it."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial

from netjail.net.memory import Room
from netjail.net.poller import Turns
from netjail.policy.target import Decision, Target
from netjail.relay.http.bodies import PIECE_BYTES, Body, HeldBody, Send
from netjail.relay.http.exchange import Rewrite
from netjail.relay.refusals import Refused
from netjail.services.codings import Decoder
from netjail.services.messages import Payload, Response
from netjail.services.offline import Given
from netjail.services.reading import MIB, Buffer, Pace, TooLarge, Unreadable
from netjail.services.service import Action, Closed, Pieces
from netjail.wire import sse
from netjail.wire.http import Headers

MAX_EVENT_BYTES = 8 * MIB
_MAX_LINES_IN_AN_EVENT = 50_000
_COPIES_OF_AN_EVENT = 4
_STREAMED_CODINGS = ("gzip", "deflate")  # zstd, which is never asked for, keeps 8 MiB a stream


class Reading:
    """The `Source` of a message that the relay carries."""

    def __init__(self, read: Callable[[int], Awaitable[Buffer]], room: Room, turns: Turns) -> None:
        self._read, self.room, self._turns = read, room, turns

    async def read(self, size: int) -> Buffer:
        return await self._read(size)

    async def pace(self, held: int = 0) -> None:
        await pace(self.room, self._turns, held)

    async def receive(self, size: int) -> None:
        await self.room.receive(size)
        await self.pace()


async def pace(room: Room, turns: Turns, held: int = 0) -> None:
    await room.grow(held)
    await turns.take(is_long=room.size > PIECE_BYTES)


class Responses:
    """The `Reader` of one exchange."""

    def __init__(
        self, action: Action, turns: Turns, refusal: Callable[[Exception], Decision], to: Target
    ) -> None:
        self._on_head, self._on_body = action.on_head, action.on_body
        self._on_event = action.on_event
        self._turns, self._refusal, self._target = turns, refusal, to

    def choose(self, status: int, headers: Headers) -> Rewrite | None:
        with self._refusing():
            head = Response(status, headers, Given())
            if self._on_head:
                self._on_head(head)
            if status // 100 != 2:
                return None
            if self._on_event and head.media_type == "text/event-stream":
                return partial(self._pass_events, self._on_event, headers)
            return self._on_body and partial(self._pass_whole, self._on_body, status, headers)

    async def _pass_whole(
        self,
        change: Callable[[Response], Awaitable[Pieces | None]],
        status: int,
        headers: Headers,
        body: Body,
        send: Send,
    ) -> None:
        held = HeldBody(body, headers)
        with self._refusing():
            response = Response(status, headers, Reading(held.read, body.room, self._turns))
            pieces = await change(response)
            del response
            if pieces is not None:
                await held.discard_rest()
                return await _send_all(pieces, send)
            decoder = Decoder(headers, _STREAMED_CODINGS)

            async def send_decoded(data: bytes) -> None:
                for piece in decoder.feed(data):
                    await send(piece)

            await held.pass_on(send if decoder.is_plain else send_decoded)
            return decoder.finish()

    async def _pass_events(
        self,
        change: Callable[[Payload], Awaitable[Pieces | None]],
        headers: Headers,
        body: Body,
        send: Send,
    ) -> None:
        room, splitter = body.room, sse.EventSplitter()
        step = partial(pace, room, self._turns)
        with self._refusing():
            decoder = Decoder(headers, _STREAMED_CODINGS)
            await send(b"")
            while data := await room.unless_stalled(body.read()):
                for piece in decoder.feed(data):
                    await step(_COPIES_OF_AN_EVENT * len(piece))
                    for event in (events := splitter.feed(piece)):
                        await step()
                        await _send_all([await _changed(event, change, step)], send)
                    if len(splitter.pending) > MAX_EVENT_BYTES:
                        raise TooLarge(MAX_EVENT_BYTES)
                    if events:
                        events.clear()
                        room.empty()
                        await step(_COPIES_OF_AN_EVENT * len(splitter.pending))

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except (Closed, Unreadable, RecursionError) as error:
            raise Refused(self._target, self._refusal(error)) from None


async def _changed(
    event: bytes,
    change: Callable[[Payload], Awaitable[Pieces | None]],
    step: Pace,
) -> bytes:
    if event.count(b"\n") + event.count(b"\r") > _MAX_LINES_IN_AN_EVENT:
        raise Unreadable(f"an event has more than {_MAX_LINES_IN_AN_EVENT:,} lines")
    pieces = await change(Payload(data, step)) if (data := sse.data_of(event)) else None
    return event if pieces is None else sse.with_data(event, b"".join(pieces))


async def _send_all(pieces: Pieces, send: Send) -> None:
    """In writes of about one size, whatever the pieces' own."""
    batch = bytearray()
    for piece in pieces:
        for start in range(0, len(piece), PIECE_BYTES):
            batch += memoryview(piece)[start : start + PIECE_BYTES]
            if len(batch) >= PIECE_BYTES:
                await send(bytes(batch))
                batch.clear()
    await send(bytes(batch))
