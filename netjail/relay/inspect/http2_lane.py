"""One direction of one inspected HTTP/2 stream."""

from h2.exceptions import StreamClosedError

from netjail.net.memory import FIELD_BYTES
from netjail.relay.inspect.http2_side import DEFAULT_WINDOW, Side
from netjail.wire.http import Headers


class Lane:
    """The source gets the window that the sink gave and `ahead` bytes more.

    So what the sink has not asked for stays with its sender, and takes nothing from other streams.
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
            if not self.is_done:
                self._send()
        except StreamClosedError:
            self.is_done = True
        if self.is_done:
            self.drop()
        if self.ending is None:
            room = DEFAULT_WINDOW if self.is_done else self.sink.window_given(self.sink_id)
            self.source.open_window(room + self._ahead - len(self._queue), self.source_id)

    def drop(self) -> None:
        self.is_done = True
        self._take(len(self._queue))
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

    def _take(self, size: int) -> bytes:
        chunk = bytes(self._queue[:size])
        del self._queue[:size]
        self.source.queued -= len(chunk)
        return chunk
