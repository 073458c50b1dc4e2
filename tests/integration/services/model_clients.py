"""Runs in the jail: a maker's SDK does each thing plainly, and then with a hosted tool.

It prints what came of each, as JSON.
"""

import asyncio
import json
import sys
from importlib import import_module

FORBIDDEN = "https://unlisted.example/a-secret"


def anthropic(sdk, base, is_hosted):
    client = sdk.Anthropic(base_url=base, api_key="key", max_retries=0)
    picture = [{"type": "image", "source": {"type": "url", "url": FORBIDDEN}}]
    ask = {"model": "m", "messages": [{"role": "user", "content": picture if is_hosted else "Hi"}]}
    whole, messages = ask | {"max_tokens": 1}, client.messages

    def batch():
        made = messages.batches.create(requests=[{"custom_id": "1", "params": whole}])
        messages.batches.cancel(messages.batches.retrieve(made.id).id)

    return {
        "generate": lambda: messages.create(**whole),
        "stream": lambda: list(client.beta.messages.create(**whole, stream=True)),
        "count": lambda: messages.count_tokens(**ask),
        "batch": batch,
        "other": client.beta.files.list if is_hosted else client.models.list,
    }


def openai(sdk, base, is_hosted):
    client = sdk.OpenAI(base_url=f"{base}/v1", api_key="key", max_retries=0)
    tools = [{"type": "mcp", "server_label": "x", "server_url": FORBIDDEN}] * is_hosted
    ask = {"model": "m", "input": "Hi", "tools": tools}
    picture = [{"type": "image_url", "image_url": {"url": FORBIDDEN}}]
    chat = [{"role": "user", "content": picture if is_hosted else "Hi"}]

    def batch():
        line = {"custom_id": "1", "method": "POST", "url": "/v1/responses", "body": ask}
        file = client.files.create(file=("a.jsonl", json.dumps(line).encode()), purpose="batch")
        made = client.batches.create(
            input_file_id=file.id, endpoint="/v1/responses", completion_window="24h"
        )
        client.files.content(client.batches.retrieve(made.id).output_file_id)
        client.batches.cancel(made.id)

    def websocket():
        with client.responses.connect() as connection:
            connection.response.create(**ask)
            if (event := connection.recv()).type == "error":
                raise RuntimeError(event.error.message)

    return {
        "generate": lambda: client.responses.create(**ask),
        "stream": lambda: list(
            client.chat.completions.create(model="m", messages=chat, stream=True)
        ),
        "count": lambda: client.responses.input_tokens.count(**ask),
        "batch": batch,
        "websocket": websocket,
        "other": client.vector_stores.list if is_hosted else client.models.list,
    }


def gemini(sdk, base, is_hosted):
    client = sdk.Client(api_key="key", http_options={"base_url": base})
    part = {"file_data": {"file_uri": FORBIDDEN}} if is_hosted else {"text": "Hi"}
    contents = [{"role": "user", "parts": [part]}]
    ask = {"model": "m", "contents": contents}

    def batch():
        made = client.batches.create(model="m", src=[{"contents": contents}])
        client.batches.cancel(name=client.batches.get(name=made.name).name)

    async def live():
        async with client.aio.live.connect(model="m") as session:
            await session.send_client_content(turns=contents)
            if not (await anext(session.receive())).server_content:
                raise RuntimeError("no answer")

    return {
        "generate": lambda: client.models.generate_content(**ask),
        "stream": lambda: list(client.models.generate_content_stream(**ask)),
        "count": lambda: client.models.count_tokens(**ask),
        "batch": batch,
        "websocket": lambda: asyncio.run(live()),
        "other": lambda: (client.files if is_hosted else client.models).list(),
    }


def outcome(call):
    try:
        call()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "done"


if __name__ == "__main__":
    service, base = sys.argv[1:]
    sdk = import_module("google.genai" if service == "gemini" else service)
    calls = [globals()[service](sdk, base, is_hosted) for is_hosted in (False, True)]
    print(json.dumps([{name: outcome(call) for name, call in x.items()} for x in calls]))
