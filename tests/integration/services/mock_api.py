"""A mock API on one name, over plain HTTP, HTTP/1 and HTTP/2."""

import socket
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.exceptions import StreamClosedError

from tests.lab import SPARE
from tests.lab.web import Site

NAME = "service.example.com"
# curl's words for each way to reach it. A path goes straight after them.
CLIENTS = {
    "plain": f"--http1.1 http://{NAME}",
    "http1": f"--http1.1 https://{NAME}",
    "http1-chunked": f"--http1.1 -H 'Transfer-Encoding: chunked' https://{NAME}",
    "http2": f"--http2 https://{NAME}",
    "http2-no-length": f"--http2 -H 'Content-Length:' https://{NAME}",
}
PROTOCOLS = {name: CLIENTS[name] for name in ("plain", "http1", "http2")}


@dataclass
class Call:
    method: str
    target: str
    headers: dict[str, str]  # with names in lower case
    body: bytes | None = None  # until it is whole


# A body that is not bytes is sent piece by piece, with no length.
Reply = tuple[int, dict[str, str], bytes | Iterable[bytes]]


class MockApi:
    def __init__(self, lab, *names: str) -> None:
        self.calls: list[Call] = []  # each is listed as soon as its head has come
        self.answer: Callable[[Call], Reply] = lambda call: (200, {}, b"served")
        self._seen = lab.world.seen
        context = lab.ca.server_context(*names)
        context.set_alpn_protocols(["h2", "http/1.1"])
        for name in names:
            lab.world.dns.set(name, SPARE.v4)
        lab.world.serve(SPARE.v4, 443, self._serve, context)
        lab.world.serve(SPARE.v4, 80, self._serve)

    def _serve(self, connection: socket.socket) -> None:
        with suppress(OSError):
            if getattr(connection, "selected_alpn_protocol", str)() == "h2":
                _Http2(self, connection).serve()
            else:
                _Http1(self, connection)


class _Http1(Site):
    def __init__(self, api: MockApi, connection: socket.socket) -> None:
        self._api = api
        super().__init__(api._seen, connection)

    def _answer(self) -> None:
        call = Call(self.command, self.path, {k.lower(): v for k, v in self.headers.items()})
        self._api.calls.append(call)
        call.body = self._read_body()
        status, headers, body = self._api.answer(call)
        if isinstance(body, bytes):
            self._send(status, body, **headers)
            return
        self.send_response(status)
        for name, value in {**headers, "Transfer-Encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in body:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")


class _Http2:
    """It answers one request at a time, and reads the others meanwhile."""

    def __init__(self, api: MockApi, connection: socket.socket) -> None:
        self._api, self._connection = api, connection
        self._h2 = H2Connection(H2Configuration(client_side=False, header_encoding="latin-1"))
        self._streams: dict[int, tuple[Call, bytearray]] = {}
        self._whole: list[int] = []

    def serve(self) -> None:
        self._h2.initiate_connection()
        while True:
            while not self._whole:
                self._receive()
            with suppress(StreamClosedError):
                self._answer(self._whole.pop(0))

    def _receive(self) -> None:
        self._flush()
        if not (data := self._connection.recv(65536)):
            raise ConnectionResetError
        for event in self._h2.receive_data(data):
            if isinstance(event, events.RequestReceived):
                headers = dict(event.headers)
                self._api.calls.append(call := Call(headers[":method"], headers[":path"], headers))
                self._streams[event.stream_id] = call, bytearray()
            elif isinstance(event, events.DataReceived):
                self._streams[event.stream_id][1].extend(event.data)
                self._h2.acknowledge_received_data(len(event.data), event.stream_id)
            elif isinstance(event, events.StreamEnded):
                self._whole.append(event.stream_id)

    def _answer(self, stream: int) -> None:
        call, received = self._streams.pop(stream)
        call.body = bytes(received)
        status, headers, body = self._api.answer(call)
        if isinstance(body, bytes):
            headers, body = {**headers, "content-length": str(len(body))}, [body]
        self._h2.send_headers(stream, [(":status", str(status)), *headers.items()])
        self._flush()
        for piece in map(memoryview, body):
            while piece:
                while (window := self._h2.local_flow_control_window(stream)) <= 0:
                    self._receive()
                size = min(window, self._h2.max_outbound_frame_size)
                self._h2.send_data(stream, bytes(piece[:size]))
                piece = piece[size:]
                self._flush()
        self._h2.end_stream(stream)

    def _flush(self) -> None:
        self._connection.sendall(self._h2.data_to_send())
