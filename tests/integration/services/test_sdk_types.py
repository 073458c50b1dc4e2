"""Every field in the makers' SDKs is judged, or is listed here as harmless.

When a new SDK fails this, read what it says of the field. Then judge the field, or list it.
"""

from functools import cache
from typing import get_args

import mcp_types
import pytest
from anthropic.types import message_count_tokens_params, message_create_params
from anthropic.types.beta import message_count_tokens_params as beta_count_params
from anthropic.types.beta import message_create_params as beta_message_params
from anthropic.types.beta.messages import batch_create_params
from google.genai import types as genai
from openai.types import embedding_create_params
from openai.types.beta import beta_responses_client_event_param
from openai.types.beta import response_create_params as beta_response_params
from openai.types.chat import completion_create_params
from openai.types.responses import (
    input_token_count_params,
    response_compact_params,
    response_create_params,
    responses_client_event_param,
)

from netjail.services import offline
from netjail.services.reading import Unreadable
from netjail.services.service import Closed
from tests.integration.services.sdk_types import fields_of, places
from tests.unit.services import test_mcp as mcp
from tests.unit.services.rig import Rig, payload

URL = "https://unlisted.example/secret"
MODEL = "/v1beta/models/m"
LIVE = "/ws/google.ai.generativelanguage.v1beta.GenerativeService.BidiGenerateContent"
RESPONSES = "/v1/responses"


def gemini_request(wrap):
    """The SDK's config goes partly into the request, and partly into its generationConfig."""
    yield from places(list[genai.Content], lambda x: wrap({"contents": x}), ("contents",))
    settings = fields_of(genai.GenerationConfig)
    for key, annotation in (fields_of(genai.GenerateContentConfig) | settings).items():
        if key == "systemInstruction":  # which the SDK turns into this
            annotation = genai.Content
        if key in settings:
            yield from places(
                annotation, lambda x, k=key: wrap({"generationConfig": {k: x}}), (key,)
            )
        elif key != "httpOptions":  # the client's own
            yield from places(annotation, lambda x, k=key: wrap({k: x}), (key,))


def in_a_batch(request):
    return {"batch": {"inputConfig": {"requests": {"requests": [{"request": request}]}}}}


@cache
def requests(service):
    """Each open endpoint with a body, whether it is a WebSocket, and its places."""
    found = {
        "anthropic": [
            ("/v1/messages", False, places(message_create_params.MessageCreateParams)),
            ("/v1/messages", False, places(beta_message_params.MessageCreateParamsStreaming)),
            (
                "/v1/messages/count_tokens",
                False,
                places(beta_count_params.MessageCountTokensParams),
            ),
            (
                "/v1/messages/count_tokens",
                False,
                places(message_count_tokens_params.MessageCountTokensParams),
            ),
            ("/v1/messages/batches", False, places(batch_create_params.BatchCreateParams)),
        ],
        "openai": [
            (RESPONSES, False, places(response_create_params.ResponseCreateParamsStreaming)),
            (RESPONSES, False, places(beta_response_params.ResponseCreateParamsStreaming)),
            (RESPONSES, True, places(responses_client_event_param.ResponsesClientEventParam)),
            (
                RESPONSES,
                True,
                places(beta_responses_client_event_param.BetaResponsesClientEventParam),
            ),
            (f"{RESPONSES}/compact", False, places(response_compact_params.ResponseCompactParams)),
            (
                f"{RESPONSES}/input_tokens",
                False,
                places(input_token_count_params.InputTokenCountParams),
            ),
            (
                "/v1/chat/completions",
                False,
                places(completion_create_params.CompletionCreateParamsStreaming),
            ),
            ("/v1/embeddings", False, places(embedding_create_params.EmbeddingCreateParams)),
        ],
        "gemini": [
            (f"{MODEL}:generateContent", False, gemini_request(lambda x: x)),
            (
                f"{MODEL}:countTokens",
                False,
                gemini_request(lambda x: {"generateContentRequest": x}),
            ),
            ("/v1internal:generateContent", False, gemini_request(lambda x: {"request": x})),
            (f"{MODEL}:batchGenerateContent", False, gemini_request(in_a_batch)),
            (
                f"{MODEL}:batchGenerateContent",
                False,
                places(
                    genai.WebhookConfig,
                    lambda x: {"batch": {"webhookConfig": x}},
                    ("webhookConfig",),
                ),
            ),
            (LIVE, True, places(genai.LiveClientMessage)),
        ],
    }[service]
    return [(path, is_socket, place) for path, is_socket, each in found for place in each]


def passes(rig, path, is_socket, body):
    try:
        if not is_socket:
            return rig.ask("POST", path, body).passes
        opened = rig.ask("GET", path, headers={"upgrade": "websocket"})
        return not offline.run(opened.action.on_message(payload(body))).needs
    except (Closed, Unreadable):
        return False


# The model reads these as text, wherever they are.
PLAIN = {"name", "title", "text", "description", "role", "input_examples"}
# Text and labels; then the client's own schemas, calls and results; then where something came from.
HARMLESS = {
    "anthropic": """
        .stop_sequences .system params.stop_sequences params.system messages.content
        content.content tool_result.content text.data thinking.thinking document.context
        compaction.content compact_20260112.instructions summarize.instructions metadata.user_id
        char_location.cited_text char_location.document_title page_location.cited_text
        page_location.document_title content_block_location.cited_text
        content_block_location.document_title
        tool_use.input server_tool_use.input custom.input_schema object.properties
        object.required json_schema.schema
        tabs.url download_started.url download_completed.url download_failed.url
        search_result.source search_result_location.cited_text search_result_location.source
    """,
    "openai": """
        .input .instructions .metadata .stop .user response.create.input
        response.create.instructions response.create.metadata response.create.user
        response.steer.input content.content message.content messages.content messages.refusal
        refusal.refusal logprobs.token
        action.commands apply_patch_call_output.output clock_call_output.output create_file.diff
        create_file.path custom.input custom_tool_call.input custom_tool_call_output.output
        delete_file.path exec.command exec.env exec.user exec.working_directory
        function.arguments function.output_schema function.parameters function_call.arguments
        function_call_output.output functions.parameters grammar.definition json_schema.schema
        local_shell_call_output.output multi_agent_call.arguments output.stderr output.stdout
        tool_search_call.arguments update_file.diff update_file.path
        video_metadata_call_output.output video_read_call_output.output
        url_citation.url
    """,
    "gemini": """
        .labels setup.labels .stopSequences generationConfig.stopSequences parts.partMetadata
        .responseSchema .responseJsonSchema generationConfig.responseSchema
        generationConfig.responseJsonSchema functionCall.args functionResponse.response
        functionResponses.response partialArgs.jsonPath partialArgs.stringValue toolCall.args
        toolResponse.response functionDeclarations.parameters
        functionDeclarations.parametersJsonSchema functionDeclarations.response
        functionDeclarations.responseJsonSchema text.schema
    """,
}
# "tools" is an object with no type, which only holds others.
RUN_BY_THE_CLIENT = {
    "anthropic": """
        custom bash_20241022 bash_20250124 browser_toolset_20260801 computer_20241022
        computer_20250124 computer_20251124 computer_toolset_20260801 memory_20250818
        text_editor_20241022 text_editor_20250124 text_editor_20250429 text_editor_20250728
        wait_20261101
    """,
    "openai": """
        apply_patch computer computer_use_preview custom function local_shell namespace tools
    """,
    "gemini": """
        functionDeclarations computerUse tools
    """,
}


@pytest.mark.parametrize("service", HARMLESS)
def test_a_url_passes_only_where_nothing_fetches_it(service):
    rig, unjudged = Rig(service), set()
    for path, is_socket, place in requests(service):
        if place.kind != "object" and place.path[-1] not in PLAIN:
            # A server may supply the scheme of a field that it takes for a URL.
            is_address = place.path[-1].lower().endswith(("url", "uri", "urls", "uris"))
            value = URL.removeprefix("https://") if is_address else URL
            if passes(rig, path, is_socket, place.holding(value)):
                unjudged.add(place.name)
    assert len(requests(service)) > 500
    assert unjudged == set(HARMLESS[service].split())


@pytest.mark.parametrize("service", RUN_BY_THE_CLIENT)
def test_only_the_clients_own_tools_pass(service):
    rig, unjudged = Rig(service), set()
    for path, is_socket, place in requests(service):
        # Gemini names a tool by a field, and the others by a type.
        holder = place.path[-2:-1] if service == "gemini" else place.path[-1:]
        is_tool = place.kind == "object" and holder in (("tools",), ("definition",))
        if is_tool and passes(rig, path, is_socket, place.template):
            unjudged.add(place.owner)
    assert unjudged == set(RUN_BY_THE_CLIENT[service].split())


@pytest.mark.parametrize("service", HARMLESS)
def test_every_request_of_the_sdk_can_be_allowed(service):
    rig = Rig(service, hosted_tools=["*"])
    for path, is_socket, place in requests(service):
        if not is_socket and place.kind == "object":
            assert passes(rig, path, is_socket, place.template), place


def test_each_method_that_mcps_client_can_send_is_known():
    kinds = (*get_args(mcp_types.ClientRequest), *get_args(mcp_types.ClientNotification))
    methods = {kind.model_fields["method"].default for kind in kinds}
    assert len(methods) > 15
    assert [x for x in methods if not mcp.post(mcp.message(x, name="search")).passes] == []


def test_a_refusal_is_an_error_that_mcps_sdk_reads():
    answer = mcp.post(mcp.message("tools/call", name="erase")).action.error("no")
    error = mcp_types.JSONRPCError.model_validate_json(answer.body)
    assert (answer.status, error.id, error.error.message) == (200, 7, "no")
