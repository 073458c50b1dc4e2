"""The parts of a relayed HTTP/2 connection.

A *side* is the connection to one peer, and a *lane* is one direction of one stream.
"""

from contextlib import suppress
from typing import Any

from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import ConnectionTerminated, Event, RemoteSettingsChanged
from h2.exceptions import ProtocolError, StreamClosedError
from h2.settings import SettingCodes, Settings
from h2.utilities import HeaderValidationFlags, validate_headers
from hpack import Decoder, Encoder
from hyperframe.frame import GoAwayFrame

from netjail.net.memory import FIELD_BYTES, Share
from netjail.net.stream import Stream
from netjail.wire.http import MAX_HEAD_BYTES, Headers
from netjail.wire.http2 import FRAME_HEADER, batch_size

MAX_JOINED_BYTES = 256 * 1024
_DATA = 0

MAX_STREAMS = 100
DEFAULT_WINDOW = 65_535
# A server reads our settings before any request, so its streams can start with next to nothing.
_SERVERS_FIRST_WINDOW = 4096
_MAX_WINDOW = 8 * 1024 * 1024  # a peer can take back what it gave, and leave us holding this much
_MAX_BACKLOG = 64 * 1024
_PREFACE_BYTES = 24
_MAX_AHEAD_OF_HANDLERS = 1024 * 1024


class DataJoiner:
    """Judges nothing. Any other frame, and DATA with a flag, goes on unchanged and in order."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, data: bytes) -> bytearray:
        """The frames that are now whole."""
        pending, frames = self._pending, bytearray()
        pending += data
        at, run_stream, run_start = 0, None, 0
        while at + FRAME_HEADER.size <= len(pending):
            length_and_type, flags, stream = FRAME_HEADER.unpack_from(pending, at)
            length, kind = divmod(length_and_type, 256)
            if (end := at + FRAME_HEADER.size + length) > len(pending):
                break
            is_plain = kind == _DATA and not flags
            joined = len(frames) - run_start - FRAME_HEADER.size + length
            if is_plain and stream == run_stream and joined <= MAX_JOINED_BYTES:
                frames += pending[end - length : end]
                FRAME_HEADER.pack_into(frames, run_start, joined * 256 + _DATA, 0, stream)
            else:
                run_stream, run_start = stream if is_plain else None, len(frames)
                frames += pending[at:end]
            at = end
        del pending[:at]
        return frames


# These classes use private parts of h2 and hpack, so pyproject.toml bounds both versions.
class _Connection(H2Connection):
    """h2 ends a connection at GOAWAY, though streams under way may still finish (RFC 9113 6.8)."""

    MAX_CLOSED_STREAMS = 2 * MAX_STREAMS  # h2 would remember 65,536

    def _receive_goaway_frame(self, frame: GoAwayFrame) -> tuple[list[Any], list[Any]]:
        event = ConnectionTerminated()
        event.error_code, event.last_stream_id = frame.error_code, frame.last_stream_id
        return [], [event]

    def _begin_new_stream(self, *arguments: Any, **options: Any) -> Any:
        """An answer's length is for the client to judge. h2 would end every stream for it."""
        stream: Any = super()._begin_new_stream(*arguments, **options)
        if self.config.client_side:
            stream._initialize_content_length = stream._track_content_length = _do_nothing
        return stream


def _do_nothing(*_: object) -> None:
    pass


class _Decoder(Decoder):
    def decode(self, data: bytes, raw: bool = False) -> Any:
        """Most peers pass over space round a value, at which h2 would end the connection."""
        fields: Any = super().decode(data, raw)
        return [type(field)(field[0], field[1].strip(b" \t")) for field in fields]


class _Encoder(Encoder):
    """Its table only shrinks: h2 would let the peer make it keep 4 GiB of headers."""

    def encode(self, headers: Any, huffman: bool = False) -> bytes:
        """hpack's Huffman coding takes time that grows with the square of a field's length."""
        return super().encode(headers, huffman)

    @property
    def header_table_size(self) -> int:
        return self.header_table.maxsize

    @header_table_size.setter
    def header_table_size(self, value: int) -> None:
        if value < self.header_table.maxsize:
            self.header_table.maxsize = value
            self.table_size_changes.append(value)


def is_valid_answer(headers: Headers, is_trailer: bool) -> bool:
    """h2's own check, made apart so that a bad field ends one stream and not the connection."""
    flags = HeaderValidationFlags(True, is_trailer, not is_trailer, is_push_promise=False)
    with suppress(ProtocolError):
        return list(validate_headers(headers, flags)) == headers
    return False


class Side:
    def __init__(self, stream: Stream, is_server: bool) -> None:
        self.stream = stream
        self.h2 = _Connection(
            H2Configuration(
                client_side=is_server,
                normalize_inbound_headers=False,
                validate_inbound_headers=not is_server,  # see is_valid_answer
            )
        )
        first_window = _SERVERS_FIRST_WINDOW if is_server else DEFAULT_WINDOW
        self.h2.local_settings = Settings(
            client=is_server,
            initial_values={
                SettingCodes.ENABLE_PUSH: 0,
                SettingCodes.MAX_CONCURRENT_STREAMS: MAX_STREAMS,
                SettingCodes.INITIAL_WINDOW_SIZE: first_window,
                SettingCodes.MAX_HEADER_LIST_SIZE: MAX_HEAD_BYTES,
            },
        )
        self.h2.encoder = _Encoder()
        self.h2.decoder = _Decoder(MAX_HEAD_BYTES)
        self.h2.initiate_connection()
        self.queued = 0  # bytes from this side that await the other's window
        self.ahead = 0  # how many of those its lanes have asked for
        self._preface_left = 0 if is_server else _PREFACE_BYTES
        self._backlog = bytearray()
        self._is_flushing = False
        self._joiner = DataJoiner() if is_server else None
        if is_server:
            self.h2.max_inbound_frame_size = MAX_JOINED_BYTES

    def take_events(self) -> list[Event] | None:
        """Those of the next few frames; None if more bytes must come first."""
        size = min(self._preface_left, len(self.stream.buffer)) or batch_size(self.stream.buffer)
        if not size:
            return None
        self._preface_left = max(0, self._preface_left - size)
        data = self.stream.buffer.take(size)
        events = self.h2.receive_data(self._joiner.feed(data) if self._joiner else data)
        if any(isinstance(event, RemoteSettingsChanged) for event in events):
            for unknown in self.h2.remote_settings.keys() - set(SettingCodes):
                del self.h2.remote_settings[unknown]  # h2 would keep up to 65,536
        return events

    def window_given(self, stream_id: int) -> int:
        """What this peer is ready to take on one stream, whatever the connection's window is."""
        stream = self.h2.streams.get(stream_id)
        return stream.outbound_flow_control_window if stream else 0

    def stop_checking_length(self, stream_id: int) -> None:
        """curl ends a refused upload early, and h2 would end every stream for that."""
        if stream := self.h2.streams.get(stream_id):
            vars(stream)["_track_content_length"] = _do_nothing

    def follow(self, other: "Side") -> None:
        """Give this peer the connection window that the other gave, and count what is held."""
        spare = max(0, self.ahead - self.queued)
        self.open_window(other.h2.outbound_flow_control_window + spare)
        self.stream.buffer.keep(self.queued + spare)

    def open_window(self, wanted: int, stream_id: int | None = None) -> None:
        """Let this peer send about `wanted` bytes from now, on a stream or on the connection."""
        wanted = min(wanted, _MAX_WINDOW - (0 if stream_id else self.queued))
        if stream_id is None:
            granted = self.h2.inbound_flow_control_window
        elif (stream := self.h2.streams.get(stream_id)) and not stream.closed:
            granted = stream.inbound_flow_control_window
        else:
            return
        if wanted > 2 * granted:  # as h2 does, rather than answer every frame
            self.h2.increment_flow_control_window(wanted - granted, stream_id)

    def close(self) -> None:
        vars(self.h2).clear()  # it refers to itself, and would wait for the garbage collector

    def say_goodbye(self, last_stream_id: int, error_code: int = 0) -> None:
        frame = GoAwayFrame(last_stream_id=last_stream_id, error_code=error_code)
        self._backlog += self.h2.data_to_send() + frame.serialize()

    def reset(self, stream_id: int, error_code: int) -> None:
        with suppress(StreamClosedError):
            self.h2.reset_stream(stream_id, error_code)

    async def flush(self, must_wait: bool) -> None:
        """If the other direction is sending already, it takes ours along, up to a bound."""
        self._backlog += self.h2.data_to_send()
        if self._is_flushing and not must_wait and len(self._backlog) < _MAX_BACKLOG:
            return
        was_flushing, self._is_flushing = self._is_flushing, True
        try:
            while True:
                data, self._backlog = bytes(self._backlog), bytearray()
                with Share(self.stream.poller.memory.buffers) as sending:
                    # A window that opens sends a whole queue here, and TLS makes a copy of it.
                    sending.set(2 * max(0, len(data) - self.stream.buffer.allowance))
                    await self.stream.send(data)
                if not self._backlog:
                    return
        finally:
            self._is_flushing = self._is_flushing and was_flushing


class Lane:
    """The source gets the window that the sink gave and `ahead` bytes more.

    So what the sink has not asked for stays with its sender, and takes nothing from other streams.
    While handlers have the request, the server's stream has the id 0, and nothing is sent.
    Once a handler has taken a lane over, the sink gets only what that gives, and no trailers.
    """

    def __init__(
        self, source: Side, source_id: int, sink: Side, sink_id: int, ahead: int = 0
    ) -> None:
        self.source, self.source_id = source, source_id
        self.sink, self.sink_id = sink, sink_id
        self.ending: Headers | None = None  # trailers, or none, once the source has finished
        self.is_done = False
        self.size = 0
        self._queue = bytearray()
        self._trailer_bytes = 0
        self._is_read = False  # by a handler
        self._is_held_back = False
        self.given = b""  # by that handler, and not yet sent
        self.has_given_all = False
        self._ahead = ahead
        source.ahead += ahead

    def put(self, data: bytes) -> None:
        self._queue += data
        self.size += len(data)
        self.source.queued += len(data)

    def put_trailers(self, trailers: Headers) -> None:
        self.ending = trailers
        self._trailer_bytes = sum(FIELD_BYTES + len(name) + len(value) for name, value in trailers)
        self.source.queued += self._trailer_bytes

    def advance(self) -> None:
        try:
            if self.sink_id and not self.is_done:
                (self._send_given if self._is_read else self._send)()
        except StreamClosedError:
            self.is_done = True
        if self.is_done:
            self.drop()
        if self.ending is None:
            is_taken_here = self.is_done or self._is_read or self._is_held_back
            room = DEFAULT_WINDOW if is_taken_here else self.sink.window_given(self.sink_id)
            self.source.open_window(room + self._ahead - len(self._queue), self.source_id)

    def read(self) -> bytes | None:
        """For a handler. None if more must come first, and empty at the end."""
        self.take_over()
        return self._take(len(self._queue)) if self._queue or self.ending is not None else None

    def take_over(self) -> None:
        self._is_read = True

    def hold_back(self, is_held_back: bool) -> None:
        """For a response that may have to wait for memory.

        All such lanes together must not fill the connection's window, which the others need.
        """
        self._is_held_back = is_held_back
        if is_held_back and self.source.ahead > _MAX_AHEAD_OF_HANDLERS:
            self.source.ahead -= self._ahead
            self._ahead = 0

    def drop(self) -> None:
        self.is_done = True
        self._take(len(self._queue))
        self.given = b""
        self.source.queued -= self._trailer_bytes
        self.source.ahead -= self._ahead
        self._trailer_bytes = self._ahead = 0
        if self.ending:
            self.ending = []

    def _send(self) -> None:
        h2 = self.sink.h2
        while self._queue and (window := h2.local_flow_control_window(self.sink_id)) > 0:
            chunk = self._take(min(window, h2.max_outbound_frame_size))
            self.is_done = self.ending == [] and not self._queue
            h2.send_data(self.sink_id, chunk, end_stream=self.is_done)
        if self.ending is not None and not self._queue and not self.is_done:
            self.is_done = True
            if self.ending:
                h2.send_headers(self.sink_id, self.ending, end_stream=True)
            else:
                h2.end_stream(self.sink_id)

    def _send_given(self) -> None:
        h2 = self.sink.h2
        while self.given and (window := h2.local_flow_control_window(self.sink_id)) > 0:
            size = min(window, h2.max_outbound_frame_size)
            h2.send_data(self.sink_id, self.given[:size])
            self.given = self.given[size:]
        if self.has_given_all and not self.given:
            self.is_done = True
            h2.end_stream(self.sink_id)

    def _take(self, size: int) -> bytes:
        chunk = bytes(self._queue[:size])
        del self._queue[:size]
        self.source.queued -= len(chunk)
        return chunk
