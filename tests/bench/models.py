"""What the service for a model's API adds to an inspected request."""

import json
import time
from statistics import median

from tests.bench.contenders import Contender, netjail
from tests.integration.services.mock_api import NAME, MockApi
from tests.lab import PYTHON

URL = f"https://{NAME}/v1/messages"
EVENTS = 50
_LISTENER = f"""
import statistics, time, urllib.request
request = urllib.request.Request("{URL}?beta=true", b"{{}}", {{"Content-Type": "application/json"}})
lines = urllib.request.urlopen(request)
delays = [time.monotonic() - float(line[5:]) for line in lines if line.strip()]
assert len(delays) == {EVENTS}
print(statistics.median(delays))
"""


def conversation(size: int) -> str:
    """An agent's: a call and its result in each turn."""
    call = {"type": "tool_use", "id": "toolu_1", "name": "Read", "input": {"path": "/a/file.py"}}
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": 'a "line" of code\n' * 90}
    turn = [
        {"role": "assistant", "content": [{"type": "text", "text": "Reading it."}, call]},
        {"role": "user", "content": [result]},
    ]
    return json.dumps({"model": "m", "messages": turn * (size // len(json.dumps(turn)))})


def start(lab, runner, judged: str, inspected: str) -> dict[str, Contender]:
    def events():
        for _ in range(EVENTS):
            time.sleep(0.01)
            yield f"data: {time.monotonic()}\n\n".encode()

    def answer(call):
        api.calls.clear()
        if call.target.endswith("?beta=true"):
            return 200, {"content-type": "text/event-stream"}, events()
        return 200, {}, b""

    api = MockApi(lab, NAME)
    api.answer = answer
    runner.write("conversation.json", conversation(1_000_000))
    rules = {judged: "service: anthropic", inspected: "inspect: true"}
    return {name: netjail(runner, name, f"{{host: {NAME}, {x}}}") for name, x in rules.items()}


def large_request(contender) -> float:
    words = "curl -fsS --http1.1 --json @conversation.json -w %{time_total}\\n"
    return median(map(float, contender.output(*words.split(), f"{URL}#[1-30]").split())) * 1e3


def event_delay(contender) -> float:
    """From the server's write to the client's read, while the server holds back the rest."""
    return float(contender.output(PYTHON, "-c", _LISTENER)) * 1e3
