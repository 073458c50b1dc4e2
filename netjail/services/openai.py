"""OpenAI's API, and Codex's part of chatgpt.com. The shapes follow its Python SDK's types."""

import re
from functools import partial
from typing import Any

from netjail.services.messages import Request, Response
from netjail.services.model_api import (
    CODINGS,
    ID,
    WEBSOCKET,
    Endpoint,
    ModelApi,
    action,
    json_of,
)
from netjail.services.reading import MIB
from netjail.services.service import Action, Closed, Remembered, Rules, json_answer
from netjail.services.shapes import (
    OWN,
    TEXT,
    UNKNOWN,
    Shape,
    by_type,
    hosted,
    hosted_tools_in,
    if_url,
    own,
    texts,
    tool_name,
    type_of,
)
from netjail.services.strict_json import member
from netjail.services.uploads import json_lines, read_form
from netjail.wire.http import Answer

MAX_FILES = 1000
MAX_BATCH_BYTES = 201 * MIB
# The model only asks for these, and the client runs them.
_CLIENT_TOOLS = {
    *("function", "custom", "namespace", "apply_patch", "local_shell"),
    *("computer", "computer_use", "computer_use_preview"),
}
_EITHER_SIDE = {"shell", "tool_search", "video_read"}
_SEARCHING_MODEL = re.compile("(?<!re)search|deep-research")


def _tool(tool: dict[str, Any]) -> Shape:
    if not (kind := type_of(tool)):
        return _CHANGES
    if kind == "shell":
        is_clients = member(member(tool, "environment"), "type") == "local"
    else:
        is_clients = kind in _EITHER_SIDE and member(tool, "execution") == "client"
    if is_clients or kind in _CLIENT_TOOLS:
        return _CLIENT_TOOL
    return _MCP_TOOL if kind == "mcp" else hosted(tool_name(kind))


def _reference(tool: dict[str, Any]) -> Shape:
    """It names a tool, and only that tool's definition says who runs it."""
    return _CHOICE if type_of(tool) in ("", "allowed_tools", *_EITHER_SIDE) else _tool(tool)


def _model(name: str) -> str | None:
    """Some search the web with no tool in the request."""
    return "web_search" if _SEARCHING_MODEL.search(name.lower()) else if_url(name)


_TOOL = Shape(pick=_tool, string=tool_name)
_REFERENCE = Shape(pick=_reference)
_CHOICE = Shape({"tools": _REFERENCE, "allowed_tools": _REFERENCE})
_FUNCTION = Shape(own("parameters output_schema format"))
_CLIENT_TOOL = Shape(
    {"function": _FUNCTION, "custom": _FUNCTION, **own("parameters output_schema format")}
)
_MCP_TOOL = Shape(texts("server_url server_description") | own("headers"), needs="mcp")
# Those of a configuration update, or a tool in an MCP server's list.
_CHANGES = Shape(
    dict.fromkeys(("add", "replace", "definition"), _TOOL)
    | dict.fromkeys(("remove", "reference"), _REFERENCE)
    | own("input_schema annotations")
)

_ON_THE_SERVER = Shape(string=lambda side: None if side == "client" else "video_read")
_PART = by_type(
    {"input_video_reference": Shape({"execution": _ON_THE_SERVER})},
    Shape(
        texts("refusal stdout stderr")
        | {"annotations": Shape(texts("url")), "logprobs": Shape(texts("token"))}
    ),
)
_FORMAT = Shape(own("schema json_schema"))
_TEXT_SETTINGS = Shape({"format": _FORMAT}, string=None)
# The SDK's parse() adds what it has parsed to a message, which a program then sends back.
_CALL = Shape(texts("arguments input") | own("parsed_arguments"))
_MESSAGE = {"content": _PART, "output": _PART, "text": _TEXT_SETTINGS, "refusal": TEXT}
_SHELL_ENVIRONMENT = by_type({"local": UNKNOWN}, hosted("shell"))
_ITEM = by_type(
    {
        "custom_tool_call": _CALL,
        "local_shell_call": Shape(own("action")),
        "shell_call": Shape({"action": OWN, "environment": _SHELL_ENVIRONMENT}),
        "apply_patch_call": Shape(own("operation")),
        "tool_search_call": Shape(own("arguments")),
        "web_search_call": Shape(own("action results")),
        "file_search_call": Shape(own("queries results")),
        "program": hosted("programmatic_tool_calling"),
        "video_read_call": Shape({"execution": _ON_THE_SERVER}),
        "video_metadata_call": Shape({"execution": _ON_THE_SERVER}),
    },
    Shape(_MESSAGE | texts("arguments")),
)
_CHAT_MESSAGE = Shape(
    _MESSAGE
    | own("parsed")
    | {"function_call": _CALL, "tool_calls": Shape({"function": _CALL, "custom": _CALL})}
)
# One shape serves Responses, Chat Completions and embeddings, whose fields do not clash.
_FIELDS = {
    "model": Shape(string=_model),
    "multi_agent": Shape({"enabled": hosted("multi_agent")}),
    "input": _ITEM,
    "instructions": _ITEM,
    "messages": _CHAT_MESSAGE,
    "prediction": _CHAT_MESSAGE,
    "tools": _TOOL,
    "tool_choice": _REFERENCE,
    "functions": _FUNCTION,
    "text": _TEXT_SETTINGS,
    "response_format": _FORMAT,
    # It lies at the provider, and may bring any tool with it.
    "prompt": Shape({"variables": Shape(other=lambda _: _PART)}, needs="stored_prompt"),
    **texts("stop user"),
    **own("metadata client_metadata"),
}
_REQUEST = Shape(_FIELDS)


def _event(event: dict[str, Any]) -> Shape:
    if not type_of(event).startswith(("response.", "content_part_buffer.")):
        raise Closed("other message", "this message is closed; send one such as response.create")
    return _REQUEST


def _batched_endpoint(path: str) -> None:
    if path not in ("/v1/responses", "/v1/chat/completions", "/v1/embeddings"):
        raise Closed("other batch", "this batch is closed; batch responses, chats or embeddings")


_BATCHED = Shape(string=_batched_endpoint)
_BATCH_LINE = Shape({"url": _BATCHED, "body": _REQUEST, "custom_id": TEXT})
_BATCH = Shape({"endpoint": _BATCHED, "metadata": OWN, "input_file_id": TEXT})
_API = "/(v1|backend-api/codex)"
# What Codex reads about a subscription, and about its organisation's settings.
_ACCOUNT = "/backend-api/wham/(usage|accounts/check|config/bundle|settings/user|profiles/me)"


class OpenAi(ModelApi):
    tool = _TOOL
    what_is_open = "responses, chat completions, embeddings, batches or the list of models"
    limit = 513 * MIB
    endpoints = (
        Endpoint("POST", f"{_API}/responses", "generate", _REQUEST),
        Endpoint(WEBSOCKET, f"{_API}/responses", "generate", Shape(pick=_event)),
        Endpoint("POST", f"{_API}/responses/compact", "compact", _REQUEST),
        Endpoint("POST", "/v1/responses/input_tokens", "count tokens", _REQUEST),
        Endpoint("GET", f"/v1/responses/{ID}(/input_items)?", "read response"),
        Endpoint("POST", f"/v1/responses/{ID}/cancel", "cancel response"),
        Endpoint("POST", "/v1/chat/completions", "generate", _REQUEST),
        Endpoint("POST", "/v1/embeddings", "embed", _REQUEST),
        Endpoint("GET", f"/v1/batches/{ID}", "read batch"),
        Endpoint("POST", f"/v1/batches/{ID}/cancel", "cancel batch"),
        Endpoint("GET", f"{_API}/models(/{ID}(:[A-Za-z0-9_.:-]*)?)?", "read models"),
        Endpoint("GET", _ACCOUNT, "read account"),
    )

    def __init__(self) -> None:
        # A batch names its requests by a file's id. Both are by host and id, as the server said.
        self._judged: Remembered[tuple[str, str], set[str]] = Remembered(MAX_FILES)
        self._results: Remembered[tuple[str, str], bool] = Remembered(MAX_FILES)

    async def judge(self, request: Request, rules: Rules) -> Action:
        match request.method, request.path.split("/"):
            case "POST", ["", "v1", "files"] if not request.query:
                return await self._upload(request)
            case "POST", ["", "v1", "batches"] if not request.query:
                return await self._create_batch(request)
            case "GET", ["", "v1", "files", file, "content"]:
                if not self._results.get((request.host, file)):
                    why = "only a batch's results can be downloaded; retrieve the batch first"
                    raise Closed("read file", why)
                return Action("read batch")
            case "GET", ["", "v1", "batches", _]:
                judged = await super().judge(request, rules)
                return judged._replace(on_body=partial(self._note_results, request.host))
        return await super().judge(request, rules)

    def error(self, request: Request, message: str) -> Answer:
        """The outer type and status are for a WebSocket, where this is an event."""
        error = {"type": "invalid_request_error", "code": "forbidden", "message": message}
        return json_answer(403, {"type": "error", "status": 403, "error": error | {"param": None}})

    async def _upload(self, request: Request) -> Action:
        body = await request.body(MAX_BATCH_BYTES, CODINGS)
        form = await read_form(request.header("content-type") or "", body, request.pace)
        known = {"file", "purpose", "expires_after[anchor]", "expires_after[seconds]"}
        if (
            bytes(form.get("purpose", b"")[:6]) != b"batch"
            or "file" not in form
            or form.keys() - known
        ):
            raise Closed("upload file", "only a batch can be uploaded; put other files inline")
        lines = await json_lines(form["file"], request.pace)
        found = await hosted_tools_in(lines, _BATCH_LINE, self.tool, request.pace)
        on_body = partial(self._note_upload, request.host, found)
        return action("upload batch", found)._replace(on_body=on_body)

    async def _create_batch(self, request: Request) -> Action:
        document = await json_of(request, MIB)
        found = await self.in_body(document, _BATCH, request.pace)
        file = _id_in(document, "input_file_id")
        if not file or (in_file := self._judged.get((request.host, file))) is None:
            raise Closed("create batch", "its file was not judged; upload it from this jail")
        return action("create batch", found | in_file)

    async def _note_upload(self, host: str, found: set[str], response: Response) -> None:
        if file := _id_in(await response.json(MIB), "id"):
            self._judged.put((host, file), found)

    async def _note_results(self, host: str, response: Response) -> None:
        batch = await response.json(8 * MIB, depth=1)
        for key in "output_file_id", "error_file_id":
            if file := _id_in(batch, key):
                self._results.put((host, file), True)


def _id_in(document: Any, key: str) -> str | None:
    value = member(document, key)
    return value if isinstance(value, str) and re.fullmatch(ID, value) else None
