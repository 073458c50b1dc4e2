"""What the services for models share: a list of open endpoints, and the key hosted_tools."""

import re
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

from netjail.services.codings import CODINGS
from netjail.services.keys import Names
from netjail.services.messages import Payload, Request
from netjail.services.reading import MIB, Pace, Unreadable
from netjail.services.service import Action, Closed, Rules, Service
from netjail.services.shapes import UNKNOWN, Shape, hosted_tools_in

MAX_BODY_BYTES = 100 * MIB
ID = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,200}"  # with no escape, which a server could read as a slash
WEBSOCKET = "WebSocket"


class Endpoint(NamedTuple):
    method: str  # or WEBSOCKET
    path: str  # a regular expression, for the path as it was sent
    action: str
    body: Shape | None = None  # or that of each message. With None, it may have no body.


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

    async def judge(self, request: Request, rules: Rules) -> Action:
        endpoint = self._endpoint_of(request)
        found = await self.in_query(request)
        if endpoint.body is None:
            return action(endpoint.action, found)
        if endpoint.method == WEBSOCKET:
            on_message = partial(self._judge_message, endpoint.action, endpoint.body)
            return action("open WebSocket", found)._replace(on_message=on_message)
        document = await request.json(MAX_BODY_BYTES, CODINGS, brief=True)
        found |= await self.in_body(document, endpoint.body, request.pace)
        return action(endpoint.action, found)

    async def in_query(self, request: Request) -> set[str]:
        """Some frameworks merge the query with the body."""
        fields = [{name: value} for name, value in request.parameters]
        return await hosted_tools_in(fields, UNKNOWN, self.tool, request.pace)

    async def in_body(self, document: Any, shape: Shape, pace: Pace) -> set[str]:
        if not isinstance(document, dict):
            raise Unreadable("the request is no JSON object; send one")
        return await hosted_tools_in(document, shape, self.tool, pace)

    async def _judge_message(self, text: str, shape: Shape, message: Payload) -> Action:
        return action(text, await self.in_body(await message.json(brief=True), shape, message.pace))

    def _endpoint_of(self, request: Request) -> Endpoint:
        is_upgrade = request.method == "GET" and request.header("upgrade") is not None
        method = WEBSOCKET if is_upgrade else request.method
        for endpoint in self.endpoints:
            if endpoint.method == method and re.fullmatch(endpoint.path, request.path):
                return endpoint
        raise Closed("other endpoint", f"this endpoint is closed; use {self.what_is_open}")


def action(text: str, hosted_tools: Collection[str]) -> Action:
    names = sorted(hosted_tools)
    text = f"{text} with {', '.join(names)}" if names else text
    return Action(text, [{"hosted_tools": name} for name in names])
