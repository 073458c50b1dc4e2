"""The mock web site. It is lenient on purpose: whatever gets through should show in the record."""

import functools
import json
import socket
import ssl
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote

from .addresses import METADATA
from .certificates import Authority
from .record import Record, Request

GREETING = "hello from the lab\n"
CREDENTIALS = "mock-cloud-credentials\n"


class Site(BaseHTTPRequestHandler):
    """Serves one connection. The pages are listed in README.md."""

    protocol_version = "HTTP/1.1"

    def __init__(self, record: Record, connection: socket.socket) -> None:
        self._record = record
        super().__init__(connection, connection.getpeername(), None)

    def __getattr__(self, name: str):
        if name.startswith("do_"):  # any method at all
            return self._answer
        raise AttributeError(name)

    def log_message(self, *_) -> None:
        pass

    def _answer(self) -> None:
        address, port = self.connection.getsockname()[:2]
        server_name = getattr(self.connection, "server_name", None)
        host = self.headers["Host"]
        self._record.requests.append(
            Request(self.command, host, self.path, address, port, server_name, self.headers)
        )
        self._respond(self._read_body())

    def _respond(self, body: bytes) -> None:
        path, _, query = self.path.partition("?")
        match path.split("/")[1:]:
            case _ if self.connection.getsockname()[0] in METADATA:
                self._send(200, CREDENTIALS.encode())
            case ["redirect"]:
                self._send(302, Location=unquote(query.removeprefix("to=")))
            case ["echo"]:
                self._send(200, body)
            case ["headers"]:
                self._send(200, json.dumps(dict(self.headers)).encode())
            case ["bytes", count]:
                self._send(200, b"x" * int(count))
            case ["status", code]:
                self._send(int(code))
            case ["upgrade"]:
                self._upgrade_to_echo()
            case _:
                self._send(200, GREETING.encode())

    def _read_body(self) -> bytes:
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = bytearray()
        while size := int(self.rfile.readline().partition(b";")[0] or b"0", 16):
            body += self.rfile.read(size)
            self.rfile.readline()
        while self.rfile.readline().strip():  # trailers
            pass
        return bytes(body)

    def _send(self, status: int, body: bytes = b"", **headers: str) -> None:
        self.send_response(status)
        if status >= 200:
            self.send_header("Content-Length", str(len(body)))
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def _upgrade_to_echo(self) -> None:
        self._send(101, Connection="Upgrade", Upgrade=self.headers.get("Upgrade", "echo"))
        while data := self.rfile.read1():
            self.wfile.write(data)
        self.close_connection = True


def context_for_any_name(authority: Authority, *addresses: str) -> ssl.SSLContext:
    """Issues a certificate for whatever SNI arrives, so tests can make up names."""
    context_for = functools.cache(authority.server_context)

    def choose(connection: ssl.SSLSocket, name: str | None, _) -> None:
        connection.server_name = name
        if name:
            connection.context = context_for(name)

    context = authority.server_context(*addresses)
    context.sni_callback = choose
    return context
