"""TLS over a stream, with the same face as the stream, so the HTTP relay serves both."""

import asyncio
import ssl
from contextlib import suppress

from netjail.relay.stream import Stream

_READ_BYTES = 256 * 1024
_RECORD_BYTES = 2**14

# glibc keeps up to twice the largest block that it has seen freed. Without this one, it would
# hand the working buffers back to the kernel after each read, and fault them in again.
bytes(8 * _READ_BYTES)


class TlsStream(Stream):
    can_splice = False

    def __init__(self, raw: Stream, context: ssl.SSLContext, host: str | None = None) -> None:
        """With a host, this is the client's end. It borrows the stream, whose owner closes it."""
        self.buffer = bytearray()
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
            try:
                self.tls.do_handshake()
            except ssl.SSLWantReadError:
                await self._flush()
                if not await self._receive():
                    raise ConnectionResetError("closed during the TLS handshake") from None
            else:
                await self._flush()
                return

    async def fill(self) -> bool:
        size = len(self.buffer)
        try:
            while self._decrypt() and len(self.buffer) == size:
                if not await self._receive():
                    self.is_cut = True
                    break
        except OSError:
            self.is_broken = True
            raise
        return len(self.buffer) > size

    async def send(self, data: bytes) -> None:
        try:
            if data:
                self.tls.write(data)
            await self._flush()
        except OSError:
            self.is_broken = True
            raise

    def finish(self) -> None:
        self.is_finished = True
        # A stream that was cut must not reach the other side as one that ended properly.
        if self.peer is None or not self.peer.is_cut:
            with suppress(ssl.SSLError):
                self.tls.unwrap()
        with suppress(OSError):
            self._raw.socket.send(self._outgoing.read())
        self._raw.finish()

    async def until_over(self) -> None:
        await self._raw.until_over()
        self.is_broken |= self._raw.is_broken

    async def reset(self) -> None:
        await self._raw.reset()

    def _decrypt(self) -> bool:
        """Returns False once the peer has said that it is done."""
        try:
            while data := self.tls.read(_RECORD_BYTES):
                self.buffer += data
        except ssl.SSLWantReadError:
            return True
        except ssl.SSLZeroReturnError:
            pass
        return False

    async def _receive(self) -> bool:
        raw = self._raw
        if raw.buffer:
            return bool(self._incoming.write(raw.take(len(raw.buffer))))
        return bool(self._incoming.write(await raw.receive(_READ_BYTES)))

    async def _flush(self) -> None:
        async with self._sending:
            if data := self._outgoing.read():
                await self._raw.send(data)
