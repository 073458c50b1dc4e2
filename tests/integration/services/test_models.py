"""The makers' own SDKs through the services for models."""

import json
import threading

import pytest

from tests.agents import mock_apis
from tests.integration.services import model_clients
from tests.integration.services.mock_api import NAME, PROTOCOLS
from tests.integration.services.model_clients import FORBIDDEN
from tests.integration.services.test_load import peak_mib
from tests.lab import PYTHON, SPARE
from tests.unit.services.test_models import FORM, JSON, encoded, form, image, line

# Enough for each SDK to take as the answer to any of its calls.
ANSWER = {"id": "id-1", "name": "batches/1", "output_file_id": "file-2", "data": []}


class AnyModel(mock_apis.MockApi):
    key_header = "authorization"
    other_answer = 200, json.dumps(ANSWER)

    def is_streamed(self, path, request):
        return request.get("stream") or ":stream" in path

    def events(self, request):
        if "setup" in request:
            yield {"setupComplete": {}}
        elif "model" in request:
            yield {"type": "response.completed"}
        else:
            yield {"serverContent": {"turnComplete": True}}


@pytest.fixture
def run_sdk(jail, lab, world):
    model = AnyModel(None, None)
    world.dns.set(NAME, SPARE.v4)
    world.serve(SPARE.v4, 443, model.serve, lab.ca.server_context(NAME))

    def run(service, hosted_tools):
        policy = f"allow: [{{host: {NAME}, service: {service}, hosted_tools: {hosted_tools}}}]"
        done = jail.run([PYTHON, model_clients.__file__, service, f"https://{NAME}"], policy=policy)
        assert done.returncode == 0, done.stderr
        return done, *json.loads(done.stdout), "".join(model.bodies + model.requests)

    return run


@pytest.mark.parametrize("service", ["anthropic", "openai", "gemini"])
def test_the_sdk_works_and_the_server_hears_nothing_that_is_refused(run_sdk, service):
    done, plain, hosted, heard = run_sdk(service, "[web_search]")
    assert set(plain.values()) == {"done"}, plain
    assert "Hi" in heard and FORBIDDEN not in heard
    assert done.refusals(reason="service") == len(hosted), hosted
    assert "this endpoint is closed" in hosted.pop("other")
    if service == "gemini":  # whose SDK drops a message that it does not know
        assert hosted.pop("websocket") != "done"
    assert all("hosted_tools: [" in error for error in hosted.values()), hosted

    done, _, hosted, heard = run_sdk(service, "[url, mcp]")  # the twin
    assert [name for name, outcome in hosted.items() if outcome != "done"] == ["other"], hosted
    assert FORBIDDEN in heard
    assert done.select(action="generate with mcp" if service == "openai" else "generate with url")


@pytest.mark.parametrize("client", PROTOCOLS.values(), ids=PROTOCOLS)
def test_an_answer_streams_while_the_server_holds_back_its_end(jail, api, client):
    was_read = threading.Event()

    def events():
        yield b"data: first\n\n"
        yield b"data: in time\n\n" if was_read.wait(20) else b"data: late\n\n"

    api.answer = lambda call: (200, {"content-type": "text/event-stream"}, events())
    policy = f"allow: [{{host: {NAME}, service: anthropic}}]"
    running = jail.popen(f"curl -sN --json {{}} {client}/v1/messages", policy=policy)
    assert running.process.stdout.readline() == "data: first\n"
    was_read.set()
    assert "in time" in running.process.stdout.read()
    assert running.finish().select(action="generate")


def largest(path):
    """As many requests or images as the API takes, in as many bytes."""
    if path == "/v1/responses":
        picture = image("data:image/png;base64," + "A" * 341_000)["input"]
        return JSON, encoded({"input": picture * 1500})
    if path == "/v1/files":
        return FORM, form(line({"input": "word " * 780}) * 50_000)
    ask = {"params": {"messages": [{"role": "user", "content": "word " * 499}]}}
    return JSON, encoded({"requests": [ask] * 100_000})


@pytest.mark.parametrize(
    ("service", "path", "megabytes"),
    [
        ("anthropic", "/v1/messages/batches", 256),
        ("openai", "/v1/files", 200),
        ("openai", "/v1/responses", 512),
    ],
)
def test_the_largest_body_that_an_api_takes_passes(jail, api, work, service, path, megabytes):
    headers, body = largest(path)
    size = (work / "body").write_bytes(body)
    del body
    assert size == pytest.approx(megabytes * 10**6, rel=0.01)
    api.answer = lambda call: (200, {}, b"{}")
    curl = f"curl -sS -X POST -T body -H 'Content-Type: {headers['content-type']}'"
    policy = f"allow: [{{host: {NAME}, service: {service}}}]"
    running = jail.popen(f"{curl} https://{NAME}{path}; echo; read _", policy=policy)
    assert running.process.stdout.readline() == "{}\n"
    peak = peak_mib(running)
    running.finish("\n")
    (work / "body").unlink()
    assert [len(call.body) for call in api.calls] == [size]
    assert peak < size // 2**20 + 128
