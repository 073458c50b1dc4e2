"""A request, a response and a piece of a stream, as a service reads them."""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Protocol
from urllib.parse import unquote, unquote_plus

from netjail.services.codings import CODINGS, Decoder
from netjail.services.reading import Buffer, Pace, TooLarge, Unreadable
from netjail.services.strict_json import read_json
from netjail.wire.http import Headers, values

_JSON_TYPE = re.compile(r'application/(?:([^+]+)\+)?json(?: ?; ?charset=("?)utf-?8\2)?')
_VENDORS = ("vnd.git-lfs", "vnd.github", "vnd.github.v3")


class Source(Protocol):
    """Where a body comes from: the relay, or `offline`."""

    async def read(self, size: int) -> Buffer:
        """From the body's start, as it was sent: at least `size` bytes, or all that there are."""

    async def pace(self, held: int = 0) -> None:
        """See `Pace`."""

    async def receive(self, size: int) -> None:
        """Like `pace`, for bytes that count as if they had been sent."""


class Fetch(Protocol):
    async def __call__(
        self, target: str, limit: int, headers: Mapping[str, str] = {}, host: str | None = None
    ) -> "Response":
        """A GET of netjail's own, which the policy must allow. It follows no redirect.

        By default it goes to the request's server, and only there with its Authorization.
        """


class Payload(NamedTuple):
    """The data of a server-sent event, or a WebSocket's message."""

    data: Buffer
    pace: Pace
    is_text: bool = True

    async def json(self, depth: int | None = None, brief: bool = False) -> Any:
        return await read_json(self.data, self.pace, depth, brief)


class Message:
    def __init__(self, headers: Headers, source: Source) -> None:
        self.headers = headers  # with names in lower case
        self.pace: Pace = source.pace
        self.was_read = False
        self._source = source
        self._body: Buffer | None = None

    def header(self, name: str) -> str | None:
        """Give the name in lower case. Some servers read _ as -, so that counts as a repeat."""
        found = [x for key, x in self.headers if key.replace(b"_", b"-") == name.encode()]
        if len(found) > 1:
            raise Unreadable(f"the header {name} is repeated; send it once")
        return found[0].decode("latin-1") if found else None

    @property
    def media_type(self) -> str:
        return (self.header("content-type") or "").partition(";")[0].strip().lower()

    async def body(self, limit: int, codings: Collection[str] = ()) -> Buffer:
        """All of it, decompressed. `limit` holds both before and after that."""
        if self._body is None:
            self._body = await self._whole(limit, Decoder(self.headers, codings))
        if len(self._body) > limit:
            raise TooLarge(limit)
        return self._body

    async def _whole(self, limit: int, decoder: Decoder) -> Buffer:
        for length in filter(bytes.isdigit, values(self.headers, b"content-length")):
            if int(length.lstrip(b"0")[:20] or 0) > limit:
                raise TooLarge(limit)
        self.was_read = True
        if len(sent := await self._source.read(limit + 1)) > limit:
            raise TooLarge(limit)
        if decoder.is_plain:
            return sent
        await self.pace(decoder.held)
        body = bytearray()
        for piece in decoder.feed(sent):
            if len(body) + len(piece) > limit:
                raise TooLarge(limit)
            await self._hold_decompressed(len(piece))
            body += piece
        decoder.finish()
        return body

    async def _hold_decompressed(self, size: int) -> None:
        await self.pace(size)


class Response(Message):
    def __init__(self, status: int, headers: Headers, source: Source) -> None:
        super().__init__(headers, source)
        self.status = status

    async def body(self, limit: int, codings: Collection[str] = CODINGS) -> Buffer:
        return await super().body(limit, codings)

    async def json(self, limit: int, depth: int | None = None, brief: bool = False) -> Any:
        return await read_json(await self.body(limit), self.pace, depth, brief)

    async def _hold_decompressed(self, size: int) -> None:
        """netjail itself asked for gzip, so that must not cost an answer its room."""
        await self._source.receive(size)


class Request(Message):
    """It holds placeholders, and no real secret. Its path has no dot segment."""

    def __init__(
        self,
        method: str,
        host: str,
        target: str,
        headers: Headers,
        source: Source,
        fetch: Fetch,
        now: float,
    ) -> None:
        super().__init__(headers, source)
        self.method, self.host = method, host
        self.path, _, self.query = target.partition("?")  # both as they were sent
        self.fetch = fetch
        self.now = now  # in seconds since 1970

    @property
    def segments(self) -> list[str]:
        """Of the path, each decoded once. So one may hold a slash."""
        return [unquote(segment) for segment in self.path.split("/")[1:]]

    @property
    def parameters(self) -> list[tuple[str, str]]:
        """Of the query. Some servers split it at a semicolon too, so this does."""
        pairs = (each.partition("=") for each in re.split("[&;]", self.query) if each)
        return [(unquote_plus(name), unquote_plus(value)) for name, _, value in pairs]

    async def start(self, size: int) -> bytes:
        """The body's first bytes, and fewer only at its end. Ask again for more.

        Nothing goes out before the verdict. The rest then streams unread.
        """
        Decoder(self.headers, accepted=())
        self.was_read = True
        return bytes((await self._source.read(size))[:size])

    async def json(
        self,
        limit: int,
        codings: Collection[str] = (),
        depth: int | None = None,
        brief: bool = False,
    ) -> Any:
        """See `read_json`."""
        require_json(self.header("content-type") or "", _VENDORS)
        return await read_json(await self.body(limit, codings), self.pace, depth, brief)


def require_json(content_type: str, vendors: Collection[str] = ()) -> None:
    """Some servers only search the header for a type that they know, so it may hold no more."""
    found = _JSON_TYPE.fullmatch(content_type.lower())
    if not found or found[1] not in (None, *vendors):
        raise Unreadable("the body is not declared as JSON in UTF-8; send it as application/json")
