"""One request and its response as a handler sees them, whichever protocol carries them."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from copy import copy
from typing import Protocol

from netjail.net.errors import OverLimit
from netjail.net.memory import Room
from netjail.net.stream import Stream
from netjail.policy.target import Target
from netjail.relay.grant import CheckedRequest
from netjail.relay.http.bodies import Body, HeldBody, Send, declared_size
from netjail.relay.refusals import DecisionLog, Uninspectable, describe
from netjail.wire import WireError
from netjail.wire.http import MAX_METHOD_BYTES, Headers, values, without

Rewrite = Callable[[Body, Send], Awaitable[None]]
# Of a response's head, these do not hold for a body that is rewritten.
ABOUT_THE_OLD_BODY = (
    *(b"content-length", b"content-encoding", b"transfer-encoding", b"trailer", b"accept-ranges"),
    *(b"etag", b"last-modified", b"digest", b"content-digest", b"repr-digest", b"content-md5"),
)


class Filter(Protocol):
    """Changes a response on its way to the client, but never its length."""

    def whole(self, data: bytes) -> bytes:
        """For a head, or a field."""

    def feed(self, data: bytes) -> bytes:
        """For a piece of the body. It may hold the last bytes back."""

    def flush(self) -> bytes: ...


class Filtered:
    """A response's body as a handler is to read it, so that none can quote a secret."""

    def __init__(self, body: Body, through: Filter) -> None:
        self.room = body.room
        self._body, self._through = body, through

    async def invite(self) -> None:
        await self._body.invite()

    async def read(self) -> bytes:
        while data := await self._body.read():
            if data := self._through.feed(data):
                return data
        return self._through.flush()


class Reader(Protocol):
    def choose(self, status: int, headers: Headers) -> Rewrite | None:
        """What is to read the response's body, and send an uncompressed one in its place.

        The head goes out at the first send, so until then it may refuse. The filter comes both
        before it and after it, since rewriting may undo an escape.
        """


class Switched(Protocol):
    """Carries a connection on after a 101, which otherwise passes unread."""

    async def upload(self, client: Stream, server: Stream) -> None: ...

    async def download(self, server: Stream, client: Stream, through: Filter | None) -> None: ...


class Exchange:
    def __init__(
        self,
        destination: Target,
        method: bytes,
        target: bytes,
        authority: bytes,
        headers: Headers,
        body: Body | None,
    ) -> None:
        self.destination = destination  # for the log; the rules add the method and the path
        self.method = method
        self.target = target  # the path and the query
        self.authority = authority
        self.headers = headers  # as the server is to get them, with names in lower case
        self.checked: CheckedRequest | None = None  # once the rules have passed it
        self.filter: Filter | None = None
        self.reader: Reader | None = None
        self.rewrite: Rewrite | None = None  # what the reader chose
        self.switched: Switched | None = None
        self._source = body
        self._held: HeldBody | None = None

    @property
    def room(self) -> Room | None:
        """That of the request's body. Count there what is made of it, since a second could wait."""
        return self._source.room if self._source else None

    async def body(self, limit: int) -> bytes | bytearray:
        """The server then gets these very bytes, and no trailers. Raises OverLimit past `limit`."""
        _require_within(declared_size(self.headers), limit)
        body = await self.start(limit + 1)
        if self._held and len(body) > limit:
            self._held.has_failed = True
        _require_within(len(body), limit)
        return body

    async def start(self, size: int) -> bytes | bytearray:
        """At least so much of the body, if it has that. The rest then streams, with no trailers."""
        if self._source is None:
            return b""
        if self._held is None:
            self._held = HeldBody(self._source, self.headers)
            if b"100-continue" in map(bytes.lower, values(self.headers, b"expect")):
                self.headers = without(self.headers, b"expect")
                await self._source.invite()
        return await self._held.read(size)

    async def discard_body(self) -> None:
        """Before a refusal, for a client that has begun to send and will not listen until done."""
        if self._held:
            with suppress(WireError, OSError):
                await self._held.discard()

    def filtered(self, headers: Headers) -> Headers:
        through = self.filter
        if through is None:
            return headers
        return [(through.whole(name).lower(), through.whole(value)) for name, value in headers]

    def hand_over(self) -> HeldBody | None:
        """For the adapter, which has the head by now. Returns what a handler read, if one did."""
        held = self._held
        if held and held.has_failed:
            raise WireError("the request's body could not be read to its end")
        self.forget_request()
        return held

    def forget_request(self) -> None:
        """Many exchanges may await their responses, and they are not counted as memory."""
        self.method, self.target, self.authority = self.method[:MAX_METHOD_BYTES], b"", b""
        self.headers, self._source, self._held = [], None, None


class Handler:
    """Raise Refused, or any failure that ends in a refusal, and nothing more is passed on.

    To answer in a form of its own, a handler sets the refusal's `answer`.
    """

    # Set where a response could hold a secret, so that none may pass unread. Gives the failure.
    refuse_unread: Callable[[WireError], Exception] | None = None

    def on_request(self, exchange: Exchange) -> Awaitable[None] | None:
        """Before any of it goes out. Make it `async` to wait, or to read the body.

        It may change the headers and the target, which no earlier handler then judges again.
        """
        return None

    def on_trailer(self, name: bytes) -> None:
        """For each of a request's trailers, with its name in lower case."""

    def on_response(self, exchange: Exchange, status: int, headers: Headers) -> None:
        """Before the client gets the final head, or a 101. The filter has not seen it yet."""


class Chain:
    """The handlers of one connection, in their order."""

    def __init__(self, log: DecisionLog, destination: Target, handlers: Sequence[Handler]) -> None:
        self.log = log
        self.destination = destination
        self.refuse_unread = next(filter(None, (x.refuse_unread for x in handlers)), None)
        self._handlers = handlers

    def on_request(self, exchange: Exchange) -> Iterator[Awaitable[None]]:
        """Await each of these before taking the next. Most requests have none, and need no task."""
        return filter(None, (handler.on_request(exchange) for handler in self._handlers))

    def on_trailer(self, name: bytes) -> None:
        for handler in self._handlers:
            handler.on_trailer(name)

    def on_response(self, exchange: Exchange, status: int, headers: Headers) -> None:
        for handler in self._handlers:
            handler.on_response(exchange, status, headers)
        if exchange.reader:
            exchange.rewrite = exchange.reader.choose(status, exchange.filtered(headers))

    @contextmanager
    def handling(self, exchange: Exchange) -> Iterator[None]:
        """Round the handlers. Whatever fails there is recorded, and raised as Refused."""
        with self.log.refusals(lambda: exchange.destination):
            try:
                yield
            except OSError as error:  # as a handler's time limit is; it is not the connection's
                raise Uninspectable(f"the request could not be judged: {describe(error)}") from None

    async def rewrite(self, exchange: Exchange, body: Body, send: Send) -> None:
        """Runs the exchange's `rewrite`, and then its filter. Records a refusal."""
        assert exchange.rewrite is not None
        if through := exchange.filter:
            body = Filtered(body, copy(through))

        async def pass_on(data: bytes) -> None:
            await body.room.unless_stalled(send(through.feed(data) if through else data))

        with self.log.refusals(lambda: exchange.destination):
            with body.room:
                await exchange.rewrite(body, pass_on)
            await send(through.flush() if through else b"")

    def refusals(self) -> AbstractContextManager[None]:
        return self.log.refusals(lambda: self.destination)


def _require_within(size: int, limit: int) -> None:
    if size > limit:
        raise OverLimit(f"a request's body may have {limit:,} bytes here; send less at once")
