"""One side of an inspected HTTP/2 connection: its state, its queues and its socket."""

from contextlib import suppress
from typing import Any

from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import ConnectionTerminated, Event
from h2.exceptions import StreamClosedError
from h2.settings import SettingCodes, Settings
from hpack import Encoder
from hyperframe.frame import GoAwayFrame

from netjail.inspect.data_frames import MAX_JOINED_BYTES, DataJoiner
from netjail.relay.stream import Stream
from netjail.wire.http import MAX_HEAD_BYTES, Headers

MAX_STREAMS = 100
STREAM_WINDOW = 1024 * 1024
CONNECTION_WINDOW = 8 * STREAM_WINDOW  # with it, a bound on what is queued here
_DEFAULT_WINDOW = 65_535
_MAX_BACKLOG = 1024 * 1024


class _Connection(H2Connection):
    """h2 ends a connection at GOAWAY, though streams under way may still finish (RFC 9113 6.8)."""

    def _receive_goaway_frame(self, frame: GoAwayFrame) -> tuple[list[Any], list[Any]]:
        event = ConnectionTerminated()
        event.error_code, event.last_stream_id = frame.error_code, frame.last_stream_id
        return [], [event]


class _Encoder(Encoder):
    """Its table only shrinks: h2 would let the peer make it keep 4 GiB of headers."""

    @property
    def header_table_size(self) -> int:
        return self.header_table.maxsize

    @header_table_size.setter
    def header_table_size(self, value: int) -> None:
        if value < self.header_table.maxsize:
            self.header_table.maxsize = value
            self.table_size_changes.append(value)


class Side:
    def __init__(self, stream: Stream, is_server: bool) -> None:
        self.stream = stream
        self.h2 = _Connection(
            H2Configuration(client_side=is_server, normalize_inbound_headers=False)
        )
        self.h2.local_settings = Settings(
            client=is_server,
            initial_values={
                SettingCodes.ENABLE_PUSH: 0,
                SettingCodes.MAX_CONCURRENT_STREAMS: MAX_STREAMS,
                SettingCodes.INITIAL_WINDOW_SIZE: STREAM_WINDOW,
                SettingCodes.MAX_HEADER_LIST_SIZE: MAX_HEAD_BYTES,
            },
        )
        self.h2.encoder = _Encoder()
        self.h2.initiate_connection()
        self.h2.increment_flow_control_window(CONNECTION_WINDOW - _DEFAULT_WINDOW)
        self._backlog = bytearray()
        self._is_flushing = False
        self._joiner = DataJoiner() if is_server else None
        if is_server:
            self.h2.max_inbound_frame_size = MAX_JOINED_BYTES

    def take_events(self) -> list[Event]:
        data = self.stream.take(len(self.stream.buffer))
        return self.h2.receive_data(self._joiner.feed(data) if self._joiner else data)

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
                await self.stream.send(data)
                if not self._backlog:
                    return
        finally:
            self._is_flushing = self._is_flushing and was_flushing


class Lane:
    """One direction of one stream. The source's window reopens only as the sink takes the data."""

    def __init__(self, source: Side, source_id: int, sink: Side, sink_id: int) -> None:
        self.source, self.source_id = source, source_id
        self.sink, self.sink_id = sink, sink_id
        self.ending: Headers | None = None  # trailers, or none, once the source has finished
        self.is_done = False
        self.size = 0
        self._queue = bytearray()
        self._owed = 0

    def put(self, data: bytes, flow_controlled_length: int) -> None:
        self._queue += data
        self.size += len(data)
        self._owed += flow_controlled_length

    def advance(self) -> None:
        h2 = self.sink.h2
        if self.is_done:
            self.drop()
            return
        try:
            while self._queue and (window := h2.local_flow_control_window(self.sink_id)) > 0:
                size = min(window, h2.max_outbound_frame_size)
                chunk = bytes(self._queue[:size])
                del self._queue[:size]
                self.is_done = self.ending == [] and not self._queue
                h2.send_data(self.sink_id, chunk, end_stream=self.is_done)
            if self.ending is not None and not self._queue and not self.is_done:
                self.is_done = True
                if self.ending:
                    h2.send_headers(self.sink_id, self.ending, end_stream=True)
                else:
                    h2.end_stream(self.sink_id)
        except StreamClosedError:
            self.drop()
        self._repay()

    def drop(self) -> None:
        self.is_done = True
        self._queue.clear()
        self._repay()

    def _repay(self) -> None:
        if (amount := self._owed - len(self._queue)) > 0:
            self._owed -= amount
            self.source.h2.acknowledge_received_data(amount, self.source_id)
