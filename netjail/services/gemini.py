"""The Gemini API, and Code Assist for a Google login. The shapes follow Google's Python SDK."""

import re
from typing import NoReturn

from netjail.services.messages import Request
from netjail.services.model_api import ID, WEBSOCKET, Endpoint, ModelApi
from netjail.services.reading import MIB
from netjail.services.service import Closed, json_answer
from netjail.services.shapes import OWN, TEXT, UNKNOWN, Shape, hosted, own, texts, tool_name
from netjail.wire.http import Answer

_VERSION = "v1(alpha|beta)?"
_STORED_FILE = re.compile(
    rf"(https://generativelanguage\.googleapis\.com/{_VERSION}/)?files/[a-z0-9-]{{1,64}}"
)

# A tool is an object with one field for each kind. The client runs only these two.
_TOOL: Shape = Shape(
    {
        "function_declarations": Shape(
            own("parameters parameters_json_schema response response_json_schema")
        ),
        "computer_use": UNKNOWN,
        "mcp_servers": Shape(
            {"streamable_http_transport": Shape(texts("url") | own("headers"))}, needs="mcp"
        ),
    },
    string=tool_name,
    other=lambda key: _TOOL if key == "tools" else hosted(tool_name(key)),  # as Live wraps them
)

_FILE = Shape({"file_uri": Shape(string=lambda x: None if _STORED_FILE.fullmatch(x) else "url")})
_PART = Shape(
    {
        "file_data": _FILE,
        "function_call": Shape(own("args partial_args")),
        "function_response": (
            _FUNCTION_RESPONSE := Shape({"response": OWN, "parts": Shape({"file_data": _FILE})})
        ),
        "executable_code": Shape(texts("code"), needs="code_execution"),
        "code_execution_result": Shape(texts("output"), needs="code_execution"),
        # The record of a hosted tool's run, which the client sends back.
        "tool_call": (
            _RUN := Shape({"tool_type": Shape(string=tool_name), **own("args response")})
        ),
        "tool_response": _RUN,
        "part_metadata": OWN,
    }
)
_CONTENT = Shape({"parts": _PART})
_FIELDS = {
    "contents": _CONTENT,
    "content": _CONTENT,
    "system_instruction": _CONTENT,
    "tools": _TOOL,
    "generation_config": Shape(
        own("response_schema response_json_schema stop_sequences")
        | {"response_format": Shape({"text": Shape(own("schema"))})}
    ),
    # It lies at the provider, and may bring any tool with it.
    "cached_content": hosted("cached_content"),
    "labels": OWN,
}
_REQUEST = Shape(_FIELDS)
_WRAPPED = Shape(
    _FIELDS | dict.fromkeys(("request", "requests", "generate_content_request"), _REQUEST)
)


def _from_a_file(_: str) -> NoReturn:
    raise Closed("create batch", "a file of requests cannot be judged; put the requests inline")


_INLINE = Shape({"requests": Shape({"request": _REQUEST, "metadata": OWN})})
_SOURCE = Shape({"requests": _INLINE}, other=_from_a_file)
_BATCH = Shape({"batch": Shape({"input_config": _SOURCE, "display_name": TEXT})})
_LIVE = Shape(
    {
        "setup": _REQUEST,
        "context_update": _REQUEST,
        "client_content": Shape({"turns": _CONTENT}),
        "tool_response": Shape({"function_responses": _FUNCTION_RESPONSE}),
    }
)

_MODEL = f"/{_VERSION}/(models|tunedModels)/{ID}"
_EITHER = f"({_MODEL}|/v1internal)"
_SESSION = rf"//?ws/google\.ai\.generativelanguage\.{_VERSION}\.GenerativeService\."
# What Gemini CLI asks about a login's plan, and about its organisation's settings.
_ACCOUNT = (
    "/v1internal:(loadCodeAssist|onboardUser|retrieveUserQuota|listExperiments"
    "|fetchAdminControls|recordCodeAssistMetrics)"
)
_ACCOUNT_READS = f"/v1internal(:getCodeAssistGlobalUserSetting|/operations/{ID})"


class Gemini(ModelApi):
    tool = _TOOL
    what_is_open = "generating, token counts, embeddings, inline batches or the list of models"
    parameters = ("alt=sse", "alt=json", "$alt=sse", "$alt=json", "key", "pageSize", "pageToken")
    limit = 136 * MIB  # 100 MiB of inline data, as Base64
    endpoints = (
        Endpoint("POST", f"{_EITHER}:(generate|streamGenerate)Content", "generate", _WRAPPED),
        Endpoint("POST", f"{_EITHER}:countTokens", "count tokens", _WRAPPED),
        Endpoint("POST", f"{_MODEL}:(embedContent|batchEmbedContents)", "embed", _WRAPPED),
        Endpoint(
            "POST", f"{_MODEL}:(batchGenerate|asyncBatchEmbed)Content", "create batch", _BATCH
        ),
        Endpoint("GET", f"/{_VERSION}/batches/{ID}", "read batch"),
        Endpoint("POST", f"/{_VERSION}/batches/{ID}:cancel", "cancel batch", UNKNOWN),
        Endpoint(WEBSOCKET, f"{_SESSION}BidiGenerateContent", "generate", _LIVE),
        Endpoint("GET", f"/{_VERSION}/models(/{ID})?", "read models"),
        Endpoint("POST", _ACCOUNT, "use account", UNKNOWN),
        Endpoint("GET", _ACCOUNT_READS, "read account"),
    )

    def may_have_any_query(self, endpoint: Endpoint) -> bool:
        """Google's front end can take a field, a header or a whole body from a parameter."""
        return False

    def error(self, request: Request, message: str) -> Answer:
        error = {"code": 403, "message": message, "status": "PERMISSION_DENIED"}
        return json_answer(403, {"error": error})
