"""Small threaded servers, in whichever network namespace makes them."""

import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress


class _Server:
    def __init__(self, kind: int, address: str, port: int) -> None:
        self._socket = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.bind((address, port))
        if kind == socket.SOCK_STREAM:
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._socket.listen(1024)
        self.address, self.port = self._socket.getsockname()[:2]
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        raise NotImplementedError

    def close(self) -> None:
        _wake(self._socket)
        self._thread.join()
        self._socket.close()


class StreamServer(_Server):
    """Calls `handler(connection)` in a thread of its own, then closes the connection."""

    def __init__(
        self,
        address: str,
        port: int,
        handler: Callable[[socket.socket], object],
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self._handler, self._tls = handler, tls
        self._connections: set[socket.socket] = set()
        super().__init__(socket.SOCK_STREAM, address, port)

    def close(self) -> None:
        super().close()
        for connection in list(self._connections):
            _wake(connection)

    def _serve(self) -> None:
        with suppress(OSError):
            while True:
                connection, _ = self._socket.accept()
                threading.Thread(target=self._handle, args=[connection], daemon=True).start()

    def _handle(self, connection: socket.socket) -> None:
        with suppress(OSError):  # many tests cut a client off on purpose
            if self._tls:
                connection = self._tls.wrap_socket(connection, server_side=True)
            self._connections.add(connection)
            with connection:
                self._handler(connection)
        self._connections.discard(connection)


class DatagramServer(_Server):
    """Replies with `handler(datagram)`, unless that is None."""

    def __init__(self, address: str, port: int, handler: Callable[[bytes], bytes | None]) -> None:
        self._handler = handler
        super().__init__(socket.SOCK_DGRAM, address, port)

    def _serve(self) -> None:
        while True:
            datagram, client = self._socket.recvfrom(65535)
            if client is None:  # shut down
                return
            if (reply := self._handler(datagram)) is not None:
                with suppress(BrokenPipeError):  # shut down meanwhile
                    self._socket.sendto(reply, client)


def echo(connection: socket.socket) -> None:
    while data := connection.recv(65536):
        connection.sendall(data)


def _wake(blocked: socket.socket) -> None:
    with suppress(OSError):
        socket.socket.shutdown(blocked, socket.SHUT_RDWR)
