"""What the HTTP/2 client and server share: flow control, and harmless chatter between messages."""

import asyncio
from contextlib import suppress

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.exceptions import H2Error, StreamClosedError
from h2.settings import SettingCodes

from tests.integration.model import http2_frames as frames
from tests.integration.model.http2_frames import Frame

TINY_WINDOWS = [0, 3, 16, 64]
WINDOWS = [0, 4096, 20_000, 65_535, 2**20]
MAX_FRAME = 2**14


class Http2Peer:
    """Subclasses give `on_event` and `on_goodbye`, and `start` a task for each stream."""

    def __init__(self, scenario, wire, is_client):
        self.scenario, self.wire = scenario, wire
        self.rng = scenario.random(f"chatter {is_client}")
        self.windows = TINY_WINDOWS if "tiny-windows" in scenario.oddities else WINDOWS
        self.error = None  # what the other side did against the protocol
        self.h2 = H2Connection(
            H2Configuration(
                client_side=is_client,
                header_encoding="latin-1",
                validate_outbound_headers=False,
                normalize_outbound_headers=False,
                validate_inbound_headers=False,
                normalize_inbound_headers=False,
            )
        )
        self._is_client = is_client
        self._unsent = bytearray()
        self._changed = asyncio.Event()
        self._is_over = False
        self._awaits_acknowledgement = True  # h2 muddles two SETTINGS that are under way at once

    async def run(self):
        self.h2.initiate_connection()
        opening = self.h2.data_to_send()
        async with asyncio.TaskGroup() as self._tasks:
            await self.wire.send(opening)
            self.begin()
            with suppress(asyncio.IncompleteReadError):
                await self._read_all()
            self._is_over = True
            self._changed.set()
        await self.wire.finish()

    def begin(self):
        pass

    def start(self, coroutine):
        async def until_its_stream_is_gone():
            with suppress(H2Error, EOFError):
                await coroutine

        return self._tasks.create_task(until_its_stream_is_gone())

    async def until(self, condition):
        while not condition():
            if self._is_over:
                raise EOFError
            self._changed.clear()
            await self._changed.wait()

    async def send_body(self, rng, stream_id, pieces):
        for piece in pieces:
            while piece:
                await self.until(lambda: self._room(stream_id) > 0)
                room = self._room(stream_id)
                padding = rng.randint(0, min(room - 2, 40)) if room > 2 else 0
                size = room - padding - 1 if (is_padded := padding % 3 == 1) else room
                self.h2.send_data(
                    stream_id, piece[:size], pad_length=padding if is_padded else None
                )
                piece = piece[size:]
                await self.flush()

    async def end_stream(self, stream_id, trailers):
        if trailers:
            self.h2.send_headers(stream_id, trailers, end_stream=True)
        else:
            self.h2.end_stream(stream_id)
        await self.flush()

    def inject(self, frame):
        self._collect()
        self._unsent += bytes(frame)

    def inject_oversize_frame(self, rng, stream_id):
        kind = rng.choice([frames.DATA, frames.UNKNOWN])
        self.inject(Frame(kind, 0, stream_id, bytes(MAX_FRAME + rng.choice([1, 50_000]))))

    def chatter(self, rng):
        match rng.randrange(40 if self.scenario.is_long else 8):
            case 0:
                self.h2.ping(rng.randbytes(8))
            case 1:
                self.inject(Frame(frames.UNKNOWN, 0, 0, rng.randbytes(rng.randint(0, 30))))
            case 2 if self._is_client:
                self.inject(Frame(frames.PRIORITY, 0, rng.randrange(1, 99, 2), bytes(5)))
            case 3 | 4 if not self._awaits_acknowledgement:
                self._change_window(rng.choice(self.windows))

    async def flush(self):
        data = self._take_unsent()
        if data:
            await self.wire.send(data)

    async def break_off(self, rng):
        """End the connection, most likely in the middle of a frame."""
        data = self._take_unsent()
        await self.wire.finish(data[: rng.randint(0, len(data))], is_abrupt=rng.random() < 0.5)

    def _take_unsent(self):
        self._collect()
        data, self._unsent = bytes(self._unsent), bytearray()
        return data

    def _collect(self):
        for frame in frames.take_frames(bytearray(self.h2.data_to_send())):
            self._unsent += frames.reshaped(self.rng, frame)

    def _room(self, stream_id):
        stream = self.h2.streams.get(stream_id)
        if stream is None or stream.closed:
            raise StreamClosedError(stream_id)
        return min(self.h2.local_flow_control_window(stream_id), MAX_FRAME)

    def _change_window(self, size):
        self._awaits_acknowledgement = True
        self.h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: size})

    async def _read_all(self):
        buffer = bytearray()
        try:
            if not self._is_client:
                self.h2.receive_data(await self.wire.reader.readexactly(len(frames.PREFACE)))
            while data := await self.wire.reader.read(2**18):
                buffer += data
                for frame in frames.take_frames(buffer):
                    self._on_frame(frame)
                self._changed.set()
                await self.flush()
        except H2Error as error:
            self.error = error

    def _on_frame(self, frame):
        if frame.kind == frames.GOAWAY:  # h2 would give up the streams that may still finish
            self.on_goodbye(int.from_bytes(frame.payload[:4]))
            return
        for event in self.h2.receive_data(bytes(frame)):
            if isinstance(event, events.DataReceived) and event.flow_controlled_length:
                self._reopen_windows(event.stream_id, event.flow_controlled_length)
            elif isinstance(event, events.SettingsAcknowledged):
                self._awaits_acknowledgement = False
                if self.h2.local_settings.initial_window_size == 0:
                    self._change_window(self.rng.choice(self.windows[1:]))
            self.on_event(event)

    def _reopen_windows(self, stream_id, size):
        """At once and in full: h2's own thrift can stall a window that has shrunk."""
        self.h2.increment_flow_control_window(size)
        if not self.h2.streams[stream_id].closed:
            self.h2.increment_flow_control_window(size, stream_id)
