"""TLS over a socket, as a `Stream`, so that one HTTP relay serves both."""

import asyncio
import ssl
from contextlib import suppress

from netjail.net.memory import INSPECTED_TLS_BYTES, SMALL_READ_BYTES
from netjail.net.stream import ReadBuffer
from netjail.net.tcp_stream import TcpStream

_READ_BYTES = 256 * 1024
_RECORD_BYTES = 2**14

# glibc keeps up to twice the largest block that it has seen freed. Without this one, it would
# hand the working buffers back to the kernel after each read, and fault them in again.
bytes(8 * _READ_BYTES)


class TlsStream:
    """A memory BIO never shrinks, so each is given only a record's worth at a time."""

    def __init__(self, raw: TcpStream, context: ssl.SSLContext, host: str | None = None) -> None:
        """With a host, this is the client's end. It borrows the stream, whose owner closes it."""
        self.poller = raw.poller
        self.buffer = ReadBuffer(raw.poller, allowance=2 * _RECORD_BYTES)
        self._encrypted = memoryview(b"")  # received, and not yet given to OpenSSL
        self.is_broken = self.is_finished = False
        self._raw = raw
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        # Bytes spare the idna codec, which could not be imported now.
        name = host.encode() if host else None
        self.tls = context.wrap_bio(self._incoming, self._outgoing, host is None, name)
        self._sending = asyncio.Lock()
        self.peer: TlsStream | None = None  # the stream that this one is relayed to
        self.is_cut = False

    async def handshake(self) -> None:
        while True:
            await self.poller.turns.take(is_long=True)
            try:
                self.tls.do_handshake()
            except ssl.SSLWantReadError:
                await self._flush()
                if not (self._encrypted or await self._receive()):
                    raise ConnectionResetError("closed during the TLS handshake") from None
                self._feed()
            else:
                await self._flush()
                return

    async def fill(self) -> bool:
        self._count_held()
        self.buffer.require_room()
        size = len(self.buffer)
        try:
            while self._decrypt() and (self._encrypted or len(self.buffer) == size):
                if not (self._encrypted or await self._receive()):
                    self.is_cut = True
                    break
                await self.poller.turns.take(is_long=len(self._encrypted) >= SMALL_READ_BYTES)
                self._feed()
        except OSError:
            self.is_broken = True
            raise
        self._count_held()
        await self.buffer.turn()
        return len(self.buffer) > size

    async def send(self, data: bytes) -> None:
        try:
            await self._flush(self._encrypt(data))
        except OSError:
            self.is_broken = True
            raise

    def finish(self) -> None:
        self.is_finished = True
        # A stream that was cut must not reach the other side as one that ended properly.
        if self.peer is None or not self.peer.is_cut:
            with suppress(ssl.SSLError):
                self.tls.unwrap()
        alert = self._outgoing.read()
        if not self._raw.is_short_of(len(alert)):
            with suppress(OSError):
                self._raw.count_sent(self._raw.socket.send(alert))
        self._raw.finish()

    async def until_over(self) -> None:
        await self._raw.until_over()
        self.is_broken |= self._raw.is_broken

    def close(self) -> None:
        self._remains = self.buffer.release(INSPECTED_TLS_BYTES // 2)
        self.peer = None

    async def reset(self) -> None:
        await self._raw.reset()

    def _count_held(self) -> None:
        self.buffer.undecrypted = len(self._encrypted)
        self.buffer.count_held()

    def _decrypt(self) -> bool:
        """Returns False once the peer has said that it is done."""
        try:
            while data := self.tls.read(_RECORD_BYTES):
                self.buffer.extend(data)
        except ssl.SSLWantReadError:
            return True
        except ssl.SSLZeroReturnError:
            pass
        return False

    def _encrypt(self, data: bytes) -> bytes:
        plain, records = memoryview(data), []
        for start in range(0, len(plain), _RECORD_BYTES):
            self.tls.write(plain[start : start + _RECORD_BYTES])
            records.append(self._outgoing.read())
        return b"".join(records)

    async def _receive(self) -> bool:
        raw = self._raw
        data = raw.buffer.take() or await raw.receive(_READ_BYTES)
        self._encrypted = memoryview(data)
        raw.buffer.count_held()
        self._count_held()
        return bool(data)

    def _feed(self) -> None:
        self._incoming.write(self._encrypted[:_RECORD_BYTES])
        # An empty view would keep the whole of what it was cut from.
        self._encrypted = self._encrypted[_RECORD_BYTES:] or memoryview(b"")

    async def _flush(self, records: bytes = b"") -> None:
        records += self._outgoing.read()
        async with self._sending:
            await self._raw.send(records)
