"""A WebSocket on which each of the client's messages is judged before any of it goes out."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from functools import partial

from netjail.net.memory import Room
from netjail.net.stream import Stream, say_last
from netjail.net.time_limits import time_limit
from netjail.relay.http.bodies import PIECE_BYTES
from netjail.relay.http.exchange import Filter
from netjail.relay.inspect.scrubber import Messages, websocket_size
from netjail.relay.inspect.services.responses import pace
from netjail.relay.refusals import Refused
from netjail.services.messages import Payload
from netjail.services.reading import MIB, TooLarge
from netjail.wire import websocket
from netjail.wire.websocket import FrameHead

MAX_MESSAGE_BYTES = 56 * MIB  # it is held twice: as it was sent, and unmasked
_SECONDS_TO_END_A_FRAME = 5.0


class JudgedWebSocket:
    def __init__(
        self,
        judge: Callable[[Payload], Awaitable[None]],
        refusing: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._judge, self._refusing = judge, refusing
        self._between_frames = asyncio.Event()  # of the server's
        self._between_frames.set()
        self._is_closing = False

    async def upload(self, client: Stream, server: Stream) -> None:
        try:
            with self._refusing():
                while await self._pass_message(client, server):
                    pass
        except Refused as refusal:
            last_words = _last_words(refusal)
        else:
            return
        self._is_closing = True
        async with time_limit(_SECONDS_TO_END_A_FRAME):
            await self._between_frames.wait()
        await say_last(client, last_words)

    async def download(self, server: Stream, client: Stream, through: Filter | None) -> None:
        frames = Messages(websocket_size)
        while server.buffer or await server.fill():
            await server.buffer.turn()
            data = server.buffer.take()
            if self._is_closing and self._between_frames.is_set():
                continue
            self._between_frames.clear()
            await client.send(through.feed(data) if through else data)
            if frames.ends_with(data):
                self._between_frames.set()

    async def _pass_message(self, client: Stream, server: Stream) -> bool:
        """Returns False once the client has ended."""
        turns, sent, data = client.poller.turns, bytearray(), bytearray()
        first: FrameHead | None = None
        with Room(client.poller.memory.bodies) as room:
            while True:
                head = await room.unless_stalled(_read_head(client, first is not None))
                if head is None:
                    return False
                if head.is_control:  # these may come in the middle of a message, and overtake it
                    if not await room.unless_stalled(_fill(client, len(head.raw) + head.size)):
                        return False
                    frame = client.buffer.take(len(head.raw) + head.size)
                    await room.unless_stalled(server.send(frame))
                    continue
                if len(sent) + head.size > MAX_MESSAGE_BYTES:
                    raise TooLarge(MAX_MESSAGE_BYTES)
                await room.receive(len(head.raw) + head.size)
                await room.grow(head.size)
                first = first or head
                if not await _read_frame(client, room, head, sent, data):
                    return False
                if head.is_final:
                    break
            is_text = first.opcode == websocket.TEXT
            await self._judge(Payload(data, partial(pace, room, turns), is_text))
            for start in range(0, len(sent), PIECE_BYTES):
                await turns.take(is_long=len(sent) > PIECE_BYTES)
                await room.unless_stalled(server.send(bytes(sent[start : start + PIECE_BYTES])))
        return True


async def _read_head(client: Stream, is_in_message: bool) -> FrameHead | None:
    await client.buffer.turn()
    while (head := websocket.parse_head(client.buffer, is_in_message)) is None:
        if not await client.fill():
            return None
    return head


async def _read_frame(
    client: Stream, room: Room, head: FrameHead, sent: bytearray, data: bytearray
) -> bool:
    sent += client.buffer.take(len(head.raw))
    done = 0
    while done < head.size:
        if not await room.unless_stalled(_fill(client, 1)):
            return False
        await client.buffer.turn()
        piece = client.buffer.take(min(head.size - done, PIECE_BYTES))
        sent += piece
        data += head.unmasked(piece, done)
        done += len(piece)
    return True


async def _fill(stream: Stream, size: int) -> bool:
    while len(stream.buffer) < size:
        if not await stream.fill():
            return False
    return True


def _last_words(refusal: Refused) -> bytes:
    assert refusal.answer is not None
    reason = websocket.POLICY_VIOLATION.to_bytes(2) + b"netjail refused a message"
    error = websocket.servers_frame(websocket.TEXT, refusal.answer.body)
    return error + websocket.servers_frame(websocket.CLOSE, reason)
