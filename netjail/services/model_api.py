"""What the services for models share: a list of open endpoints, and the key hosted_tools."""

import re
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

from netjail.services.keys import Names
from netjail.services.messages import Payload, Request, require_json
from netjail.services.reading import Pace, Unreadable
from netjail.services.service import Action, Closed, Rules, Service
from netjail.services.shapes import UNKNOWN, Shape, hosted_tools_in
from netjail.services.strict_json import read_json

CODINGS = ("gzip", "zstd")  # not deflate, which servers read with or without a header
ID = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,200}"  # with no escape, which a server could read as a slash
WEBSOCKET = "WebSocket"


class Endpoint(NamedTuple):
    method: str  # or WEBSOCKET
    path: str  # a regular expression, for the path as it was sent
    action: str
    body: Shape | None = None  # or that of each message. With None, it may have no body.
    batch_limit: int | None = None  # for a body that lists requests, which are parsed one by one


class ModelApi(Service):
    keys: ClassVar = {
        "hosted_tools": Names(
            "What the provider may run or fetch for the jail.",
            example="web_search",
            form=r"[a-z0-9_*]+",
        )
    }
    endpoints: ClassVar[Sequence[Endpoint]]
    tool: ClassVar[Shape]
    what_is_open: ClassVar[str]
    limit: ClassVar[int]  # of a body: just above the API's own
    # All that a query may hold where a server could merge it with a body, or read the body by it.
    parameters: ClassVar[Sequence[str]] = ("beta=true",)

    async def judge(self, request: Request, rules: Rules) -> Action:
        endpoint = self._endpoint_of(request)
        found = await self.in_query(request, endpoint)
        if endpoint.body is None:
            return action(endpoint.action, found)
        if endpoint.method == WEBSOCKET:
            require_json(request.header("content-type") or "application/json")
            if request.header("sec-websocket-protocol") is not None:
                raise Unreadable("a subprotocol could change how messages are read; ask for none")
            on_message = partial(self._judge_message, endpoint.action, endpoint.body)
            return action("open WebSocket", found)._replace(on_message=on_message)
        if endpoint.batch_limit:
            document = await json_of(request, endpoint.batch_limit, depth=2)
        else:
            document = await json_of(request, self.limit)
        found |= await self.in_body(document, endpoint.body, request.pace)
        return action(endpoint.action, found)

    def may_have_any_query(self, endpoint: Endpoint) -> bool:
        return endpoint.method in ("GET", "HEAD")

    async def in_query(self, request: Request, endpoint: Endpoint) -> set[str]:
        if self.may_have_any_query(endpoint):
            fields = [{name: value} for name, value in request.parameters]
            return await hosted_tools_in(fields, UNKNOWN, self.tool, request.pace)
        for name, value in request.parameters:
            if f"{name}={value}" not in self.parameters and name not in self.parameters:
                known = ", ".join(self.parameters)
                raise Closed("other parameter", f"its query could change a body; give only {known}")
        return set()

    async def in_body(self, document: Any, shape: Shape, pace: Pace) -> set[str]:
        if not isinstance(document, dict):
            raise Unreadable("the request is no JSON object; send one")
        return await hosted_tools_in(document, shape, self.tool, pace)

    async def _judge_message(self, text: str, shape: Shape, message: Payload) -> Action:
        if not message.is_text:  # the same bytes can be both JSON and a protocol buffer
            raise Unreadable("the message is binary; send JSON as text")
        return action(text, await self.in_body(await message.json(brief=True), shape, message.pace))

    def _endpoint_of(self, request: Request) -> Endpoint:
        is_upgrade = request.method == "GET" and request.header("upgrade") is not None
        method = WEBSOCKET if is_upgrade else request.method
        for endpoint in self.endpoints:
            if endpoint.method == method and re.fullmatch(endpoint.path, request.path):
                return endpoint
        raise Closed("other endpoint", f"this endpoint is closed; use {self.what_is_open}")


async def json_of(request: Request, limit: int, depth: int | None = None) -> Any:
    """Google's SDK sends no body in place of an empty object."""
    require_json(request.header("content-type") or "")
    body = await request.body(limit, CODINGS)
    return await read_json(body, request.pace, depth, brief=True) if body else {}


def action(text: str, hosted_tools: Collection[str]) -> Action:
    names = sorted(hosted_tools)
    text = f"{text} with {', '.join(names)}" if names else text
    return Action(text, [{"hosted_tools": name} for name in names])
