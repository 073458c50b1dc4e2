"""The interface of a service.

Its methods are coroutines, but they await only what they are handed, so they need no event loop.
"""

import json
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import ClassVar, Generic, NamedTuple, Protocol, TypeVar

from netjail.services.keys import Key
from netjail.services.messages import Payload, Request, Response
from netjail.wire.http import Answer

# One rule must list all of one need, as {"repos": "acme/site", "push": "main"}.
Need = Mapping[str, str]
Pieces = Sequence[bytes | bytearray | memoryview]
_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class Rules(Protocol):
    """What the rules for one request come to, the ceiling's included."""

    def allows(self, need: Need) -> bool:
        """For taking out of a response what could not be used. Do not judge a request by it."""

    def age(self, key: str) -> int:
        """The longest that any of them gives for an `Age`, in seconds, or 0."""

    def listed(self, key: str) -> Sequence[str]:
        """The entries of a `Names` that says where to ask. The ceiling's, if it has any."""

    def at(self, url: str) -> "Rules":
        """Those for a GET of a URL that `listed` gave."""


class Action(NamedTuple):
    """What a request would do. It goes out if the rules meet every need."""

    text: str  # for the log, as "push refs/heads/main"
    needs: Sequence[Need] = ()
    # In place of `Service.error`, where the form depends on the body.
    error: Callable[[str], Answer] | None = None
    # Without this, a body that the service has not looked at is refused.
    passes_unread_body: bool = False
    headers: Mapping[str, str | None] = {}  # to set in the request; None removes one
    # Without `on_body` or `on_event`, the response streams as it comes. They get only a 2xx.
    # Each returns what the client is to get in its place, or None to leave it.
    on_head: Callable[[Response], None] | None = None  # of any status, with no body to read
    on_body: Callable[[Response], Awaitable[Pieces | None]] | None = None
    on_event: Callable[[Payload], Awaitable[Pieces | None]] | None = None  # an event's data
    # Judges each message of a WebSocket's client. Without it, an upgrade is refused.
    on_message: "Callable[[Payload], Awaitable[Action]] | None" = None


class Closed(Exception):
    """No key of the service could allow this, so it is refused in audit mode too."""

    def __init__(self, action: str, why: str, error: Callable[[str], Answer] | None = None) -> None:
        """`why` gives the cause and what is allowed. Pass the jail's words through `inert`."""
        super().__init__(why)
        self.action, self.error = action, error


class Service(ABC):
    """There is one instance for each jail, so it may keep what it learns, in `Remembered`."""

    keys: ClassVar[Mapping[str, Key]] = {}  # the widest first, as repos before push

    @abstractmethod
    async def judge(self, request: Request, rules: Rules) -> Action:
        """Raises Closed, or Unreadable."""

    def error(self, request: Request, message: str) -> Answer:
        """A refusal in the API's own form. On a WebSocket, its body is the last message."""
        return Answer.of_text(403, f"{message}\n")


def json_answer(status: int, document: object) -> Answer:
    return Answer(status, "application/json", json.dumps(document).encode())


class Remembered(Generic[_Key, _Value]):
    """Forgets the oldest past a fixed number. The service must bound the size of each."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._entries: OrderedDict[_Key, _Value] = OrderedDict()

    def get(self, key: _Key) -> _Value | None:
        return self._entries.get(key)

    def put(self, key: _Key, value: _Value) -> None:
        self._entries[key] = value
        self._entries.move_to_end(key)
        if len(self._entries) > self._most:
            self._entries.popitem(last=False)
