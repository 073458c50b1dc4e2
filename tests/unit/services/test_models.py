"""The services for models: what the walk of the SDKs' types does not cover."""

import gzip
import json
import zlib

import pytest
import yaml

from netjail.config.model import Policy, rulebook_of
from netjail.policy.dry_run import judge
from netjail.services import offline
from netjail.services.codings import zstd
from netjail.services.reading import MIB, TooLarge, Unreadable
from netjail.services.service import Closed
from netjail.services.shapes import UNKNOWN, hosted_tools_in
from tests.lab import REPOSITORY
from tests.unit.services.rig import Rig, encoded, payload

URL = "https://unlisted.example/secret"
JSON = {"content-type": "application/json"}
FORM = {"content-type": "multipart/form-data; boundary=mark"}
MODEL = "/v1beta/models/m"
LIVE = "/ws/google.ai.generativelanguage.v1beta.GenerativeService.BidiGenerateContent"
PATHS = {
    "anthropic": "/v1/messages",
    "openai": "/v1/responses",
    "gemini": f"{MODEL}:generateContent",
}
each_service = pytest.mark.parametrize("service", PATHS)


def needs(service, body, path=None, headers=None):
    judged = Rig(service).ask("POST", path or PATHS[service], body, headers)
    assert judged.passes == (not judged.action.needs)
    return " ".join(need["hosted_tools"] for need in judged.action.needs)


def block(**fields):
    return {"messages": [{"role": "user", "content": [fields]}]}


def part(**fields):
    return {"contents": [{"parts": [fields]}]}


def image(url):
    return {"input": [{"role": "user", "content": [{"type": "input_image", "image_url": url}]}]}


def safeguard(**context):
    return {"safeguards": [{"type": "dangerous_tool_use", "classifier_context": context}]}


def tool(**fields):
    return {"tools": [fields]}


@pytest.mark.parametrize(
    ("service", "body", "needed"),
    [
        ("anthropic", tool(type="web_search_20250305"), "web_search"),
        ("anthropic", tool(type="tool_search_tool_regex_20251119"), "tool_search"),
        ("anthropic", tool(type="send_mail_20300101"), "send_mail"),
        ("anthropic", tool(name="web_search", input_schema={"$schema": URL}), ""),
        ("anthropic", {"mcp_servers": [{"type": "url", "url": URL}]}, "mcp"),
        ("anthropic", {"mcp_servers": [], "container": None}, ""),
        ("anthropic", safeguard(rule_roots={"mcpServerPolicy": "/project"}), ""),
        ("anthropic", safeguard(auto_mode={"environment": [f"{URL} is ours"]}), ""),
        ("anthropic", safeguard(auto_mode={"allow": [{"url": URL}]}), "url"),
        ("anthropic", safeguard(artifacts={"session": {"viewer_origin": "https://claude.ai"}}), ""),
        ("anthropic", safeguard(artifacts={"session": {"viewer_origin": URL}}), "url"),
        ("anthropic", safeguard(mcp_servers=[{"url": URL}]), "mcp"),
        ("anthropic", {"container": "container_1"}, "code_execution"),
        (
            "anthropic",
            block(type="server_tool_use", name="web_fetch", input={"url": URL}),
            "web_fetch",
        ),
        ("anthropic", block(type="tool_use", input={"url": URL, "tools": [{"type": "x"}]}), ""),
        ("anthropic", block(type="image", source={"type": "url"}), "url"),
        ("anthropic", block(type="text", text=URL), ""),
        ("openai", tool(type="web_search_preview_2025_03_11"), "web_search"),
        ("openai", tool(type="mcp", server_url=URL), "mcp"),
        ("openai", tool(type="shell"), "shell"),
        ("openai", tool(type="shell", environment={"type": "container_auto"}), "shell"),
        ("openai", tool(type="shell", environment={"type": "local"}), ""),
        ("openai", tool(type="tool_search"), "tool_search"),
        ("openai", tool(type="tool_search", execution="client"), ""),
        ("openai", tool(type="web_search", execution="client"), "web_search"),
        ("openai", tool(type="namespace", tools=[{"type": "clock"}]), "clock"),
        (
            "openai",
            tool(type="image_generation", input_image_mask={"image_url": URL}),
            "image_generation url",
        ),
        ("openai", {"model": "gpt-4o-search-preview"}, "web_search"),
        ("openai", {"model": "gpt-rosalind-research"}, ""),
        ("openai", {"web_search_options": {}}, "web_search"),
        ("openai", {"multi_agent": {"enabled": True}}, "multi_agent"),
        ("openai", {"prompt": {"id": "pmpt_1"}}, "stored_prompt"),
        ("openai", {"input": [{"type": "mcp_approval_response", "approve": True}]}, "mcp"),
        ("openai", {"type": "custom_tool_call", **image(URL)}, "url"),
        ("openai", image("data:image/png;base64," + "A" * 100_000), ""),
        ("openai", image("data://unlisted.example/"), "url"),
        ("gemini", tool(googleSearch={}), "google_search"),
        ("gemini", {"tools": {"url_context": {}}}, "url_context"),
        ("gemini", tool(sendMail={}), "send_mail"),
        ("gemini", tool(mcpServers=[{"streamableHttpTransport": {"url": URL}}]), "mcp"),
        ("gemini", {"cached_content": "cachedContents/1"}, "cached_content"),
        ("gemini", part(file_data={"file_uri": "gs://bucket/secret"}), "url"),
        (
            "gemini",
            part(fileData={"fileUri": "https://generativelanguage.googleapis.com/v1beta/files/a1"}),
            "",
        ),
        (
            "gemini",
            part(
                fileData={
                    "fileUri": "https://generativelanguage.googleapis.com/v1beta/files/a1/../x"
                }
            ),
            "url",
        ),
        ("gemini", part(inlineData={"data": "//uQxAAA"}), ""),
    ],
)
def test_what_a_request_needs(service, body, needed):
    assert needs(service, body) == needed
    assert Rig(service, hosted_tools=needed.split()).ask("POST", PATHS[service], body).passes


@each_service
@pytest.mark.parametrize(
    ("value", "needed"),
    [
        ({"effort": ["high", 1, None], "note": f"see {URL}"}, ""),
        ([{"deep": [URL]}], "url"),
        ({URL: 1}, "url"),
        (" \x00HT\tTP:unlisted.example", "url"),
        ("//unlisted.example", "url"),
        pytest.param(" " * 100_000 + URL, "url", id="after blanks"),
        ({"resultUrl": "unlisted.example"}, "url"),
        ({"webhook": {"url": URL}}, "callback"),
        ({"type": "web_fetch_20300101"}, "web_fetch"),
        ({"tools": ["send_mail"]}, "send_mail"),
    ],
)
def test_a_new_field_passes_unless_it_holds_a_url_or_names_a_tool(service, value, needed):
    assert needs(service, {"new": value}) == needed


@pytest.mark.parametrize(
    ("service", "body"),
    [
        ("anthropic", tool(Type="advisor_20260301")),
        ("anthropic", tool(type=["advisor_20260301"])),
        ("anthropic", tool(type="\x1b[2J")),
        ("anthropic", {"Container": "container_1"}),
        ("anthropic", {"tool\u017f": []}),
        ("anthropic", {"container\0x": "container_1"}),
        ("anthropic", [{}]),
        ("anthropic", {"tools": [{"type": f"tool{n}"} for n in range(101)]}),
        ("openai", tool(type="tool_search", execution="client", Execution="server")),
        ("gemini", {"CachedContent": "cachedContents/1"}),
    ],
)
def test_what_could_be_read_in_another_way_is_refused(service, body):
    with pytest.raises(Unreadable):
        needs(service, body)


@each_service
@pytest.mark.parametrize(("coding", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
def test_a_compressed_body_is_judged(service, coding, compress):
    headers = JSON | {"content-encoding": coding}
    assert needs(service, compress(encoded({"new": URL})), headers=headers) == "url"


@pytest.mark.parametrize(
    ("service", "path", "limit"),
    [
        ("anthropic", "/v1/messages", 33),
        ("anthropic", "/v1/messages/batches", 257),
        ("openai", "/v1/responses", 513),
        ("openai", "/v1/files", 201),
        ("gemini", PATHS["gemini"], 136),
    ],
)
def test_a_body_past_the_limit_is_refused_unread(service, path, limit):
    body, headers = (form(line({})), FORM) if path == "/v1/files" else (b"{}", JSON)
    assert not needs(service, body, path, headers | {"content-length": str(limit * MIB)})
    with pytest.raises(TooLarge):
        needs(service, body, path, headers | {"content-length": str(limit * MIB + 1)})


@pytest.mark.parametrize("service", ["anthropic", "openai"])
def test_a_batch_holds_one_parsed_request_at_a_time(service):
    ask = {"messages": [{"role": "user", "content": "word " * 100}] * 20}
    if service == "openai":
        path, headers, body = "/v1/files", FORM, form(line(ask) * 300)
    else:
        path, headers = "/v1/messages/batches", JSON
        body = encoded({"requests": [{"params": ask}] * 300})
    assert held_for(service, path, headers, body) < len(body) // 10


def test_little_is_held_of_an_image():
    body = encoded({"input": image("data:image/png;base64," + "A" * 100_000)["input"] * 30})
    assert held_for("openai", "/v1/responses", JSON, body) < 30 * 10_000


def held_for(service, path, headers, body):
    request, held = offline.request("POST", path, headers, body), []

    async def pace(more=0):
        held.append(more)

    request.pace = pace
    assert not offline.run(Rig(service).service.judge(request, None)).needs
    return sum(held)


@pytest.mark.parametrize(
    ("service", "method", "path"),
    [
        ("anthropic", "POST", "/v1/files"),
        ("anthropic", "POST", "/v1/messages/"),
        ("anthropic", "GET", "/v1/models/..%2Ffiles"),
        ("anthropic", "POST", "/api/oauth/claude_cli/create_api_key"),
        ("openai", "POST", "/v1/alpha/search"),
        ("openai", "GET", "/v1/responses"),
        ("openai", "GET", "/v1/files/file-1/content"),
        ("gemini", "POST", "/v1beta/cachedContents"),
        ("gemini", "GET", f"{MODEL}:generateContent"),
        ("gemini", "POST", f"{MODEL}:generateContent?tools.urlContext="),
        ("gemini", "GET", "/v1beta/models?%24req=x"),
    ],
)
def test_other_endpoints_are_closed(service, method, path):
    with pytest.raises(Closed):
        Rig(service, hosted_tools=["*"]).ask(method, path, {})


def test_the_query_is_judged_too():
    assert needs("anthropic", {}, "/v1/messages?beta=true") == ""
    assert not Rig("anthropic").ask("GET", f"/v1/models?limit=1&new={URL}").passes


def test_a_websocket_has_only_its_own_path_and_messages():
    upgrade = {"upgrade": "websocket"}
    opened = Rig("openai").ask("GET", "/v1/responses", headers=upgrade).action
    assert not offline.run(opened.on_message(payload({"type": "response.create"}))).needs
    with pytest.raises(Closed):
        offline.run(opened.on_message(payload({"type": "session.update"})))
    with pytest.raises(Closed):
        Rig("openai").ask("GET", "/v1/realtime", headers=upgrade)


def test_a_gemini_batch_from_a_file_is_closed():
    with pytest.raises(Closed, match="inline"):
        needs(
            "gemini",
            {"batch": {"inputConfig": {"fileName": "files/a"}}},
            f"{MODEL}:batchGenerateContent",
        )


def test_a_long_walk_lets_others_run():
    steps = []

    async def pace(held=0):
        steps.append(held)

    offline.run(hosted_tools_in({"new": [[0] * 50_000]}, UNKNOWN, UNKNOWN, pace))
    assert len(steps) > 100


def line(body, url="/v1/responses"):
    return encoded({"custom_id": "1", "method": "POST", "url": url, "body": body}) + b"\n"


def form(lines, purpose=b"batch", name=b"file"):
    head = b'--mark\r\nContent-Disposition: form-data; name="%b"\r\n\r\n%b\r\n'
    return head % (b"purpose", purpose) + head % (name, lines) + b"--mark--\r\n"


def test_an_openai_batch_needs_what_each_line_of_its_file_does():
    rig, batch = Rig("openai"), {"input_file_id": "file-1", "endpoint": "/v1/responses"}
    with pytest.raises(Closed, match="not judged"):
        rig.ask("POST", "/v1/batches", batch)
    upload = rig.ask("POST", "/v1/files", form(line({}) * 999 + line(image(URL))), FORM)
    assert upload.action.needs == [{"hosted_tools": "url"}]
    upload.body({"id": "file-1"})  # as in audit mode
    assert rig.ask("POST", "/v1/batches", batch).action.needs == upload.action.needs
    with pytest.raises(Closed, match="batch is closed"):
        rig.ask("POST", "/v1/batches", batch | {"endpoint": "/v1/videos"})


@pytest.mark.parametrize(
    "body",
    [
        form(line({}), purpose=b"assistants"),
        form(line({}), name=b"other"),
        form(b"[]"),
        form(b"{}\n" * 100_001),
        form(line({}, "/v1/images/edits")),
        form(line({}))[:-4] + form(line({}))[6:],
        form(line({})) + b"more",
        b"--xxxx" + form(line({}))[6:],
        form(line({}))[:-4] + form(line({}), name=b"other")[form(b"").rindex(b"\r\nContent") :],
        form(b"".join(line(tool(type=f"tool{n}")) for n in range(101))),
        b"first\r\n" + form(line({})),
        form(line({}))[:-10],
        form(line({})).replace(b"\n\r\n--mark--", b"\n\n--mark--"),
        form(line({"user": "--mark"})),
        form(line({})).replace(b"\r\n\r\n{", b"\r\nContent-Transfer-Encoding: base64\r\n\r\n{"),
        form(b'{"body": {"metadata":\r' + line(image(URL))[:-1] + b"\r}}"),
    ],
    ids=lambda _: "form",
)
def test_any_other_upload_is_refused(body):
    with pytest.raises((Closed, Unreadable)):
        Rig("openai", hosted_tools=["*"]).ask("POST", "/v1/files", body, FORM)


def test_no_query_stands_in_for_a_batchs_fields():
    rig = Rig("openai")
    with pytest.raises(Closed):
        rig.ask("POST", "/v1/files?purpose=assistants", form(line({})), FORM)
    rig.ask("POST", "/v1/files", form(line({})), FORM).body({"id": "file-1"})
    with pytest.raises(Closed):
        rig.ask("POST", "/v1/batches?input_file_id=file-2", {"input_file_id": "file-1"})


@each_service
def test_an_error_has_the_message_where_the_sdk_looks(service):
    answer = Rig(service).service.error(offline.request("GET", "/"), "why")
    assert (answer.status, json.loads(answer.body)["error"]["message"]) == (403, "why")


@pytest.mark.parametrize(
    ("service", "query"),
    [
        ("anthropic", "container=container_1"),
        ("anthropic", "beta=true;tools[0][type]=web_fetch_20250910"),
        ("openai", "model=gpt-4o-search-preview"),
        ("openai", "prompt[id]=pmpt_1"),
        ("gemini", "alt=proto"),
        ("gemini", "%24alt=proto"),
    ],
)
def test_no_query_adds_to_a_body_or_says_how_to_read_it(service, query):
    with pytest.raises(Closed, match="query"):
        needs(service, {}, f"{PATHS[service]}?{query}")


@each_service
@pytest.mark.parametrize(
    "headers",
    [
        {"content-type": "application/x-www-form-urlencoded+json"},
        {"content-type": "application/json; x=application/x-www-form-urlencoded"},
        JSON | {"content-encoding": "deflate"},
    ],
)
def test_no_header_lets_a_server_read_a_body_in_another_way(service, headers):
    body = zlib.compress(b"{}") if "content-encoding" in headers else b"{}"
    with pytest.raises(Unreadable):
        needs(service, body, headers=headers)
    assert not needs(service, {}, headers={"content-type": "Application/JSON; charset=UTF-8"})


@pytest.mark.parametrize(
    "header", [{"content-type": "application/x-protobuf"}, {"sec-websocket-protocol": "proto"}]
)
def test_a_websocket_cannot_ask_for_another_format(header):
    with pytest.raises(Unreadable):
        Rig("gemini").ask("GET", LIVE, headers={"upgrade": "websocket"} | header)


def test_a_binary_message_is_refused():
    opened = Rig("gemini").ask("GET", LIVE, headers={"upgrade": "websocket"}).action
    assert not offline.run(opened.on_message(payload(b"\n {}"))).needs
    with pytest.raises(Unreadable, match="text"):
        offline.run(opened.on_message(payload(b"\n {}")._replace(is_text=False)))


@pytest.mark.parametrize("size", [600, 100_000])
def test_padding_hides_nothing(size):
    assert needs("openai", {"new": "h" + "\t" * size + URL[1:]}) == "url"
    assert needs("gemini", part(fileData={"fileUri": f"files/{'a' * size}@{URL[8:]}"})) == "url"


def test_an_empty_list_could_be_read_as_a_tool_with_no_settings():
    assert needs("openai", {"web_search_options": []}) == "web_search"
    assert needs("gemini", tool(urlContext=[])) == "url_context"
    assert needs("gemini", tool(mcpServers=[], functionDeclarations=[])) == ""


def test_a_list_of_pairs_could_be_read_as_an_object():
    pairs = [["type", "input_image"], ["image_url", URL]]
    with pytest.raises(Unreadable, match="list"):
        needs("openai", {"input": [{"role": "user", "content": [pairs]}]})
    assert needs("gemini", {"tools": [[{"urlContext": {}}]]}) == "url_context"
    assert needs("openai", {"input": [[1, 2]], "new": [["a"]]}, "/v1/embeddings") == ""


def test_the_clients_own_schemas_and_parsed_answers_pass():
    own = {"$schema": URL, "url": "a", "callback": 1, "gr\xf6\xdfe": 1}
    settings = {"responseFormat": {"text": {"schema": own}}}
    assert needs("gemini", {"generationConfig": settings}) == ""
    message = {"parsed": own, "tool_calls": [{"function": {"parsed_arguments": own}}]}
    assert needs("openai", {"messages": [message]}, "/v1/chat/completions") == ""


def test_the_example_for_an_agent_opens_its_model_through_the_service():
    policy = Policy(**yaml.safe_load((REPOSITORY / "policies/agent.yaml").read_text()))
    for path, passes in ("models", True), ("files", False):
        url = f"https://api.anthropic.com/v1/{path}"
        assert judge(rulebook_of(policy), url, "GET")[1].passes == passes
