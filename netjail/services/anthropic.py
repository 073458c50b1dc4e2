"""Anthropic's API. The shapes follow the request types of its Python SDK."""

from typing import Any

from netjail.services.messages import Request
from netjail.services.model_api import ID, Endpoint, ModelApi
from netjail.services.reading import MIB
from netjail.services.service import json_answer
from netjail.services.shapes import (
    OWN,
    TEXT,
    Shape,
    by_type,
    hosted,
    if_url,
    own,
    texts,
    tool_name,
    type_of,
    without_version,
)
from netjail.wire.http import Answer

# The model only asks for these, and the client runs them. A tool with no type is a custom one.
_CLIENT_TOOLS = {
    *("", "custom", "bash", "text_editor", "memory", "wait"),
    *("computer", "computer_toolset", "browser_toolset", "tool_reference"),
}
_CLIENT_TOOL = Shape(own("input_schema input_examples"))
_MCP_TOOLSET = Shape(own("configs"), needs="mcp")


def _hosted_name(kind: str) -> str:
    return "tool_search" if kind.startswith("tool_search") else tool_name(kind)


def _tool(tool: dict[str, Any]) -> Shape:
    if without_version(kind := type_of(tool)) in _CLIENT_TOOLS:
        return _CLIENT_TOOL
    if kind == "tool_definition":  # of one that is added in the middle of a conversation
        return _DEFINITION
    return _MCP_TOOLSET if kind == "mcp_toolset" else hosted(_hosted_name(kind))


_TOOL = Shape(pick=_tool, string=_hosted_name)
_DEFINITION = Shape({"definition": _TOOL})

_BLOCKS: dict[str, Shape] = {}
_BLOCK = by_type(
    _BLOCKS, Shape(texts("content stdout stderr lines error_message") | {"tool": _TOOL})
)
_CONTENT = {"content": _BLOCK}
_CITATIONS = {"citations": Shape(texts("cited_text document_title source url"))}
_SOURCE = by_type(
    {"text": Shape(texts("data")), "content": Shape(_CONTENT), "url": hosted("url")},
    string=lambda _: "url",
)
# The API finishes a call that a paused turn left open, so the call needs its tool.
_CALLED = Shape(
    string=lambda name: "code_execution" if "code_execution" in name else _hosted_name(name)
)
_BLOCKS |= {
    "text": Shape(_CITATIONS),
    "thinking": Shape(texts("thinking")),
    "image": Shape({"source": _SOURCE}),
    "document": Shape({"source": _SOURCE, "context": TEXT}),
    "search_result": Shape(_CONTENT | texts("source")),
    "tool_use": Shape(own("input")),
    "tool_result": Shape(_CONTENT),
    "browser_state": Shape({"tabs": Shape(texts("url")), "state_changes": Shape(texts("url"))}),
    "compaction": Shape({"content": TEXT, "tool_changes": _BLOCK}),
    "container_upload": hosted("code_execution"),
    "server_tool_use": Shape({"name": _CALLED, "input": OWN}),
    "mcp_tool_use": Shape(own("input")),
    "web_search_result": Shape(texts("url")),
    "web_fetch_result": Shape(_CONTENT | texts("url")),
}
_BLOCKS |= {
    f"{tool}_tool_result": Shape(_CONTENT)
    for tool in (
        *("web_search", "web_fetch", "mcp"),
        *("code_execution", "bash_code_execution", "text_editor_code_execution"),
    )
}

_VIEWER = Shape(string=lambda origin: None if origin == "https://claude.ai" else if_url(origin))
# What Claude Code's auto mode tells the model that judges its tool calls.
_CLASSIFIER_CONTEXT = Shape(
    {
        "rule_roots": OWN,  # a folder for each source of rules, such as mcpServerPolicy
        "auto_mode": Shape(texts("allow soft_deny hard_deny environment")),  # the user's prose
        "artifacts": Shape({"session": Shape({"viewer_origin": _VIEWER})}),
    }
)
_FORMAT = Shape(own("schema"))
_OUTPUT = {"output_config": Shape({"format": _FORMAT}), "output_format": _FORMAT}
_MESSAGES = Shape(
    {
        "messages": Shape(_CONTENT),
        "system": _BLOCK,
        "tools": _TOOL,
        "container": hosted("code_execution"),
        "stop_sequences": TEXT,
        "metadata": Shape(texts("user_id")),
        "compaction": Shape(texts("instructions")),
        "context_management": Shape({"edits": Shape(texts("instructions"))}),
        "fallbacks": Shape(_OUTPUT),
        "safeguards": Shape({"classifier_context": _CLASSIFIER_CONTEXT}),
        **_OUTPUT,
    }
)
_BATCH = Shape({"requests": Shape({"params": _MESSAGES})})
# What Claude Code reads about its account, and about its organisation's settings.
_ACCOUNT = (
    "/api/(hello|oauth/(profile|usage|account/settings|claude_cli/roles)|claude_cli_profile"
    "|claude_cli/bootstrap|claude_code/(settings|policy_limits)|web/domain_info)"
)


class Anthropic(ModelApi):
    tool = _TOOL
    what_is_open = "messages, token counts, message batches or the list of models"
    limit = 33 * MIB
    endpoints = (
        Endpoint("POST", "/v1/messages", "generate", _MESSAGES),
        Endpoint("POST", "/v1/messages/count_tokens", "count tokens", _MESSAGES),
        Endpoint("POST", "/v1/messages/batches", "create batch", _BATCH, batch_limit=257 * MIB),
        Endpoint("GET", f"/v1/messages/batches/{ID}(/results)?", "read batch"),
        Endpoint("POST", f"/v1/messages/batches/{ID}/cancel", "cancel batch"),
        Endpoint("GET", f"/v1/models(/{ID})?", "read models"),
        Endpoint("GET", _ACCOUNT, "read account"),
        Endpoint("HEAD", "/(api/hello)?", "connect"),
    )

    def error(self, request: Request, message: str) -> Answer:
        error = {"type": "permission_error", "message": message}
        return json_answer(403, {"type": "error", "error": error})
