"""One end of a connection, which cuts what it sends at random and keeps all that passes.

It drives TLS by hand, because asyncio's own cannot half-close.
"""

import asyncio
import socket
import ssl
from contextlib import suppress

from tests.integration.model.scenario import cut

# Long enough for the relay, as a rule, to read one piece before the next. Nothing relies on it.
MOMENT = 0.001


async def until(condition):
    """The conversation's own limit bounds this."""
    while not condition():
        await asyncio.sleep(MOMENT)


class Wire:
    def __init__(self, rng, cut_chance):
        self.reader = asyncio.StreamReader(limit=2**20)
        self.sent, self.received = bytearray(), bytearray()
        self.has_ended = False  # no more will come
        self.is_finished = False  # no more will be sent
        self._rng, self._cut_chance = rng, cut_chance
        self._socket = self._tls = None
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._sending = asyncio.Lock()

    async def open(self, connection, context, server_name=None):
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = connection
        if context:
            is_server = server_name is None
            self._tls = context.wrap_bio(self._incoming, self._outgoing, is_server, server_name)
            await self._shake_hands()

    async def receive_all(self):
        with suppress(OSError):  # a reset is an end too
            while self._decrypt() and (data := await self._receive()):
                (self._incoming.write if self._tls else self._deliver)(data)
        self.has_ended = True
        self.reader.feed_eof()

    async def send(self, data):
        async with self._sending:
            if not self.is_finished:
                await self._send_in_pieces(data)

    async def finish(self, last_words=b"", is_abrupt=False):
        """Nothing that another task sends can come between the last words and the end."""
        async with self._sending:
            if self.is_finished:
                return
            self.is_finished = True
            await self._send_in_pieces(last_words)
            with suppress(OSError):
                if self._tls and not is_abrupt:
                    with suppress(ssl.SSLWantReadError):
                        self._tls.unwrap()
                    await self._transmit(self._outgoing.read())
                self._socket.shutdown(socket.SHUT_WR)

    async def _send_in_pieces(self, data):
        self.sent += data
        with suppress(OSError):  # the relay may hang up at any time
            for number, piece in enumerate(filter(None, self._pieces(data))):
                if number:
                    await asyncio.sleep(MOMENT)
                await self._transmit(self._encrypt(piece))

    def _pieces(self, data):
        if self._rng.random() >= self._cut_chance:
            return [data]
        if self._rng.random() < 0.7:
            return cut(self._rng, data, self._rng.randint(1, 3))
        at = -self._rng.randint(1, 30)  # where one message meets the next
        return [data[:at], data[at:]]

    async def _shake_hands(self):
        while True:
            with suppress(ssl.SSLWantReadError):
                self._tls.do_handshake()
                break
            await self._transmit(self._outgoing.read())
            data = await self._receive()
            assert data, "the connection ended during the TLS handshake"
            self._incoming.write(data)
        await self._transmit(self._outgoing.read())

    def _encrypt(self, data):
        if not self._tls:
            return data
        self._tls.write(data)
        return self._outgoing.read()

    def _decrypt(self):
        """Returns False once the peer has said that it is done."""
        if not self._tls:
            return True
        with suppress(ssl.SSLWantReadError):
            while data := self._tls.read(2**16):
                self._deliver(data)
            return False
        return True

    def _deliver(self, data):
        self.received += data
        self.reader.feed_data(data)

    async def _receive(self):
        return await asyncio.get_running_loop().sock_recv(self._socket, 2**18)

    async def _transmit(self, data):
        await asyncio.get_running_loop().sock_sendall(self._socket, data)
