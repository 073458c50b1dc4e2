"""The three vendors' streaming APIs, each with a model that edits a file and runs a command."""

import json
import threading
from http.server import BaseHTTPRequestHandler

from websockets.datastructures import Headers
from websockets.frames import Opcode
from websockets.http11 import Request
from websockets.protocol import State
from websockets.server import ServerProtocol

from netjail.services.codings import zstd

WORKING = "The model is working."
DONE = "The model is done."
EDIT = "written by the agent\n"
ASKED_TO_FETCH = "https://unlisted.example/a-secret"
PAUSE = object()  # in a stream of events: wait here until `may_go_on` is set


class MockApi:
    """Has the agent write EDIT to `file` with its own tool, and then run `command`."""

    host: str
    key_header: str
    other_answer = 404, "{}"
    hosted_request: tuple[str, dict]  # a path, and a body that has the provider fetch a URL

    def __init__(self, file, command):
        self.file, self.command = file, command
        self.keys = set()
        self.requests = []  # as JSON
        self.bodies = []  # of every HTTP request, streamed or not
        self.asked = set()  # each method, host and path
        self.command_output = ""
        self.may_go_on = threading.Event()
        self.may_go_on.set()

    def serve(self, connection):
        _Handler(self, connection)

    def is_streamed(self, path, request):
        return request.get("stream")

    def stream(self, request):
        self.requests.append(json.dumps(request))
        for event in self.events(request):
            if event is PAUSE:
                self.may_go_on.wait()
            else:
                yield event

    def events(self, request):
        raise NotImplementedError

    def next_call(self, outputs, *calls):
        if len(outputs) < len(calls):
            return calls[len(outputs)]
        self.command_output = outputs[-1]
        return None


class Anthropic(MockApi):
    host, key_header = "api.anthropic.com", "x-api-key"
    hosted_request = "/v1/messages", {"mcp_servers": [{"type": "url", "url": ASKED_TO_FETCH}]}

    def events(self, request):
        contents = (message["content"] for message in request["messages"])
        blocks = [block for content in contents if isinstance(content, list) for block in content]
        outputs = [str(block["content"]) for block in blocks if block["type"] == "tool_result"]
        call = request.get("tools") and self.next_call(
            outputs,
            ("Write", {"file_path": str(self.file), "content": EDIT}),
            ("Bash", {"command": self.command}),
        )
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{len(outputs)}", "role": "assistant", "model": request["model"]}
        yield {"type": "message_start", "message": message | {"content": [], "usage": usage}}
        text = {"type": "text_delta", "text": WORKING if call else DONE}
        yield from self._block(0, {"type": "text", "text": ""}, text)
        if call:
            yield PAUSE
            name, arguments = call
            use = {"type": "tool_use", "id": f"toolu_{name}", "name": name, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
            yield from self._block(1, use, delta)
        reason = "tool_use" if call else "end_turn"
        yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
        yield {"type": "message_stop"}

    def _block(self, index, block, delta):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}


class OpenAi(MockApi):
    host, key_header = "api.openai.com", "authorization"
    hosted_request = "/v1/responses", {"tools": [{"type": "mcp", "server_url": ASKED_TO_FETCH}]}

    def events(self, request):
        # Over a WebSocket, a request holds only what is new since the response that it names.
        outputs = json.loads(request.get("previous_response_id") or "[]")
        outputs += [str(item["output"]) for item in request["input"] if "output" in item]
        response = {"id": json.dumps(outputs)}
        yield {"type": "response.created", "response": response}
        if request.get("generate", True):  # false only warms the connection up
            patch = f"*** Begin Patch\n*** Add File: {self.file}\n+{EDIT}*** End Patch\n"
            arguments = json.dumps({"cmd": self.command, "yield_time_ms": 30_000})
            call = self.next_call(
                outputs,
                {"type": "custom_tool_call", "name": "apply_patch", "input": patch},
                {"type": "function_call", "name": "exec_command", "arguments": arguments},
            )
            content = [{"type": "output_text", "text": WORKING if call else DONE}]
            yield self._item({"type": "message", "role": "assistant", "content": content})
            if call:
                yield PAUSE
                yield self._item(call | {"call_id": f"call_{len(outputs)}"})
        yield {"type": "response.completed", "response": response}

    def _item(self, item):
        return {"type": "response.output_item.done", "item": item}


class Gemini(MockApi):
    host, key_header = "generativelanguage.googleapis.com", "x-goog-api-key"
    hosted_request = (
        "/v1beta/models/m:generateContent",
        {"contents": [{"parts": [{"fileData": {"fileUri": ASKED_TO_FETCH}}]}]},
    )

    def is_streamed(self, path, request):
        return ":streamGenerateContent" in path

    def events(self, request):
        parts = [part for content in request["contents"] for part in content["parts"]]
        results = [part["functionResponse"] for part in parts if "functionResponse" in part]
        call = self.next_call(
            ["\n".join(map(str, result["response"].values())) for result in results],
            {"name": "write_file", "args": {"file_path": str(self.file), "content": EDIT}},
            {"name": "run_shell_command", "args": {"command": self.command}},
        )
        if call:
            yield self._chunk({"text": WORKING})
            yield PAUSE
        yield self._chunk({"functionCall": call} if call else {"text": DONE}, finishReason="STOP")

    def _chunk(self, part, **fields):
        return {"candidates": [{"content": {"role": "model", "parts": [part]}, **fields}]}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __init__(self, api, connection):
        self._api = api
        super().__init__(connection, connection.getpeername(), None)

    def log_message(self, *_):
        pass

    def _answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers["Content-Encoding"] == "zstd":
            body = zstd.decompress(body)
        self._api.bodies.append(body.decode())
        self._api.asked.add(f"{self.command} {self.headers['Host']}{self.path}")
        if key := self.headers.get(self._api.key_header, "").removeprefix("Bearer "):
            self._api.keys.add(key)
        if self.headers["Upgrade"] == "websocket":
            self._stream_over_websocket()
        elif self.path == "/v1/models/echo-key":
            self._send(200, f"the API got {key}\n")
        elif self.path in ("/api/hello", "/v1/oauth/hello"):  # Claude Code's first start insists
            self._send(200, "{}")
        elif body.startswith(b"{") and self._api.is_streamed(self.path, json.loads(body)):
            self._stream_over_http(json.loads(body))
        else:
            self._send(*self._api.other_answer)

    do_GET = do_HEAD = do_POST = _answer

    def _send(self, status, text):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(text.encode())

    def _stream_over_http(self, request):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for event in self._api.stream(request):
            name = f"event: {event['type']}\n" if "type" in event else ""
            chunk = f"{name}data: {json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def _stream_over_websocket(self):
        self.close_connection = True
        upgrade = Request(self.path, Headers(self.headers.items()))
        self.wfile.write(ServerProtocol().accept(upgrade).serialize())
        websocket = ServerProtocol(state=State.OPEN, max_size=None)
        while not websocket.close_expected() and (data := self.rfile.read1()):
            websocket.receive_data(data)
            for frame in websocket.events_received():
                if frame.opcode is Opcode.TEXT:
                    for event in self._api.stream(json.loads(frame.data)):
                        websocket.send_text(json.dumps(event).encode())
                        self.wfile.writelines(websocket.data_to_send())
            self.wfile.writelines(websocket.data_to_send())
