"""The Model Context Protocol over HTTP: only the listed tools can be called, or are shown."""

import re
from functools import partial
from typing import Any, ClassVar

from netjail.services.keys import Names
from netjail.services.messages import Payload, Request, Response
from netjail.services.reading import MIB, Pace, Unreadable
from netjail.services.service import Action, Closed, Need, Pieces, Rules, Service, json_answer
from netjail.services.strict_json import member, write_json
from netjail.wire.http import Answer

MAX_BODY_BYTES = 32 * MIB
MAX_BATCH = 100
_REFUSED = -32090  # JSON-RPC leaves -32000 to -32099 to servers
_CALL, _LIST = "tools/call", "tools/list"
_PART_OF_A_MESSAGE = re.compile(r"\W*(?:jsonrpc|method|params)\b", re.IGNORECASE)
# These read, or keep a session going. An extension's method could do anything.
_OPEN_METHODS = frozenset(
    """
    initialize server/discover ping logging/setLevel completion/complete subscriptions/listen
    tools/list prompts/list prompts/get resources/list resources/templates/list resources/read
    resources/subscribe resources/unsubscribe tasks/get tasks/list tasks/result tasks/cancel
    notifications/initialized notifications/cancelled notifications/progress
    notifications/roots/list_changed notifications/tasks/status
    """.split()  # noqa: SIM905
)


class Mcp(Service):
    keys: ClassVar = {"tools": Names("The tools that may be called.", example='search, "get_*"')}

    async def judge(self, request: Request, rules: Rules) -> Action:
        if any(_PART_OF_A_MESSAGE.match(name) for name, _ in request.parameters):
            raise Closed("other parameter", "its query could change a message; use only the body")
        on_event = partial(_without_closed_tools_in_event, rules)
        if request.method == "GET":  # a tool list comes here on resuming, and in the old transport
            return Action("listen", on_event=on_event)
        if request.method == "DELETE" and request.header("mcp-session-id"):
            return Action("end session")
        if request.method != "POST":
            raise Closed(request.method, "MCP has POST, GET, and DELETE with a session's id")
        document = await request.json(MAX_BODY_BYTES, brief=True)
        messages = document if isinstance(document, list) else [document]
        if not 0 < len(messages) <= MAX_BATCH:
            raise Unreadable(f"a batch is empty or too long; send 1 to {MAX_BATCH} messages")
        calls = []
        for message in messages:
            await request.pace()
            calls.append(_call_in(message, request))
        error = partial(_error, _id_of(document))
        # The log cuts a long action short, so the tools come first, and nothing twice.
        shown = sorted(dict.fromkeys(calls), key=lambda call: call[1] is None)
        text = ", ".join(" ".join(filter(None, call)) or "reply" for call in shown)
        if any(method not in (*_OPEN_METHODS, _CALL, None) for method, _ in calls):
            raise Closed(text, "only MCP's own methods are open, and no extension's", error)
        needs: list[Need] = [{"tools": tool} for _, tool in calls if tool is not None]
        if (_LIST, None) not in calls:
            return Action(text, needs, error)
        on_body = partial(_without_closed_tools_in_body, rules)
        return Action(text, needs, error, on_body=on_body, on_event=on_event)

    def error(self, request: Request, message: str) -> Answer:
        return _error(None, message)


def _call_in(message: Any, request: Request) -> tuple[str | None, str | None]:
    """Its method and its tool. A reply to the server has neither."""
    method, tool = member(message, "method"), None
    is_reply = method is None and isinstance(message, dict) and message.keys() & {"result", "error"}
    if member(message, "jsonrpc") != "2.0" or not (isinstance(method, str) or is_reply):
        raise Unreadable("the body is no JSON-RPC 2.0 message; give a rule of its own to this path")
    if method == _CALL and not isinstance(tool := member(member(message, "params"), "name"), str):
        raise Unreadable("the call names no tool; give params.name")
    # A gateway may route by these headers, and never look at the body.
    if request.header("mcp-method") not in (None, method):
        raise Unreadable("Mcp-Method differs from the body; send the same in both")
    if tool is not None and request.header("mcp-name") not in (None, tool):
        raise Unreadable("Mcp-Name differs from the body; send the same in both")
    return method, tool


def _id_of(message: Any) -> int | str | None:
    request_id = member(message, "id")
    return request_id if type(request_id) in (int, str) and len(str(request_id)) < 256 else None


def _error(request_id: int | str | None, message: str) -> Answer:
    """A request fails as it would at the server, with a 200, so that its session goes on."""
    error = {"jsonrpc": "2.0", "id": request_id, "error": {"code": _REFUSED, "message": message}}
    return json_answer(403 if request_id is None else 200, error)


async def _without_closed_tools_in_body(rules: Rules, response: Response) -> Pieces | None:
    if response.media_type != "application/json" or not await response.body(MAX_BODY_BYTES):
        return None
    return await _without_closed_tools(rules, await response.json(MAX_BODY_BYTES), response.pace)


async def _without_closed_tools_in_event(rules: Rules, event: Payload) -> Pieces | None:
    if bytes(event.data[:64]).lstrip()[:1] not in (b"{", b"["):  # as the old transport's endpoint
        return None
    return await _without_closed_tools(rules, await event.json(), event.pace)


async def _without_closed_tools(rules: Rules, document: Any, pace: Pace) -> Pieces | None:
    is_changed = False
    for message in document if isinstance(document, list) else [document]:
        await pace()
        if isinstance(tools := member(member(message, "result"), "tools"), list):
            kept = []
            for tool in tools:
                await pace()
                if isinstance(name := member(tool, "name"), str) and rules.allows({"tools": name}):
                    kept.append(tool)
            is_changed |= len(kept) < len(tools)
            tools[:] = kept
    return await write_json(document, pace) if is_changed else None
