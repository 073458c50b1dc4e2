"""Runs a service with no network and no event loop, for `check` and for tests."""

from collections.abc import Awaitable, Mapping
from typing import TypeVar

from netjail.services.messages import Request, Response
from netjail.services.reading import Buffer
from netjail.wire.http import Headers

_Result = TypeVar("_Result")


class Unknown(Exception):
    """The service asked for something that was not given."""


class Given:
    """A `Source` for a body that is at hand, or with None for one that is not known."""

    def __init__(self, body: bytes | None = b"") -> None:
        self._body = body
        self.held = 0

    async def read(self, size: int) -> Buffer:
        if self._body is None:
            raise Unknown("its body")
        return self._body[:size]

    async def pace(self, held: int = 0) -> None:
        self.held += held

    async def receive(self, size: int) -> None:
        self.held += size


def request(
    method: str,
    target: str,
    headers: Mapping[str, str] = {},
    body: bytes | None = b"",
    host: str = "example.com",
    now: float = 0,
    served: Mapping[str, Response] = {},
) -> Request:
    """`served` holds what `fetch` gets for each target, with the host before it if one is named."""

    async def fetch(
        target: str, limit: int, headers: Mapping[str, str] = {}, host: str | None = None
    ) -> Response:
        if (key := (host or "") + target) not in served:
            raise Unknown("what the server says")
        return served[key]

    return Request(method, host, target, _fields(headers), Given(body), fetch, now)


def response(body: bytes, headers: Mapping[str, str] = {}, status: int = 200) -> Response:
    return Response(status, _fields(headers), Given(body))


def run(work: Awaitable[_Result]) -> _Result:
    try:
        next(work.__await__())
    except StopIteration as end:
        result: _Result = end.value
        return result
    raise RuntimeError("a service may await only what it is handed")


def _fields(headers: Mapping[str, str]) -> Headers:
    return [(name.lower().encode(), value.encode()) for name, value in headers.items()]
