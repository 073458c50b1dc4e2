"""One request and its response as a handler sees them, whichever protocol carries them."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

from netjail.net.errors import OverLimit
from netjail.net.memory import Share
from netjail.policy.target import Target
from netjail.relay.grant import CheckedRequest
from netjail.relay.refusals import DecisionLog, Uninspectable, describe
from netjail.wire import WireError
from netjail.wire.http import MAX_METHOD_BYTES, Headers, values, without


class Body(Protocol):
    """A request's body, as an adapter gives it."""

    share: Share  # counts what has been read, until the adapter has passed it on

    async def invite(self) -> None:
        """Answer `Expect: 100-continue` in the server's place."""

    async def read(self) -> bytes:
        """The next piece, without its framing. It is empty at the end, after any trailers."""


class Filter(Protocol):
    """Changes a response on its way to the client, but never its length."""

    def whole(self, data: bytes) -> bytes:
        """For a head, or a field."""

    def feed(self, data: bytes) -> bytes:
        """For a piece of the body. It may hold the last bytes back."""

    def flush(self) -> bytes: ...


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
        self._source = body
        self._body: bytes | None = None
        self._has_begun_to_read = False

    async def body(self, limit: int) -> bytes:
        """The server then gets these very bytes, and no trailers. Raises OverLimit past `limit`."""
        if self._source is None:
            return b""
        if not self._has_begun_to_read:
            self._has_begun_to_read = True
            self._body = await self._read(self._source, limit)
        body = self._whole_body()
        _require_within(len(body), limit)
        return body

    def hand_over(self) -> bytes | None:
        """For the adapter, which has the head by now. Returns the body, if a handler read it."""
        body = self._whole_body() if self._has_begun_to_read else None
        self.forget_request()
        return body

    def forget_request(self) -> None:
        """Many exchanges may await their responses, and they are not counted as memory."""
        self.method, self.target, self.authority = self.method[:MAX_METHOD_BYTES], b"", b""
        self.headers, self._source, self._body = [], None, None

    async def _read(self, source: Body, limit: int) -> bytes:
        for length in filter(bytes.isdigit, values(self.headers, b"content-length")):
            _require_within(int(length[:20]), limit)
        if b"100-continue" in map(bytes.lower, values(self.headers, b"expect")):
            self.headers = without(self.headers, b"expect")
            await source.invite()
        body = bytearray()
        while piece := await source.read():
            _require_within(len(body) + len(piece), limit)
            source.share.claim(len(body) + len(piece))
            body += piece
        return bytes(body)

    def _whole_body(self) -> bytes:
        if self._body is None:  # a handler gave up on it, and the rest alone must not go out
            raise WireError("the request's body could not be read to its end")
        return self._body


class Handler:
    """Raise Refused, or any failure that ends in a refusal, and nothing more is passed on."""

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

    @contextmanager
    def handling(self, exchange: Exchange) -> Iterator[None]:
        """Round the handlers. Whatever fails there is recorded, and raised as Refused."""
        with self.log.refusals(lambda: exchange.destination):
            try:
                yield
            except OSError as error:  # as a handler's time limit is; it is not the connection's
                raise Uninspectable(f"the request could not be judged: {describe(error)}") from None

    def refusals(self) -> AbstractContextManager[None]:
        return self.log.refusals(lambda: self.destination)


def _require_within(size: int, limit: int) -> None:
    if size > limit:
        raise OverLimit(f"a request's body may have {limit:,} bytes here; send less at once")
