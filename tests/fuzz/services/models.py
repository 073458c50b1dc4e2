"""Requests to models, and the upload of a batch."""

import json
from contextlib import suppress
from email import message_from_bytes

from netjail.services import offline
from netjail.services.reading import Unreadable
from netjail.services.service import Closed
from netjail.services.uploads import json_lines, read_form
from tests.fuzz.registry import target
from tests.unit.services.rig import Rig, encoded
from tests.unit.services.test_models import FORM, JSON, PATHS, URL, block, form, image, line, part

_RIGS = {path: Rig(service) for service, path in PATHS.items()}


@target(
    encoded(block(type="image", source={"type": "url", "url": URL})),
    encoded(image(URL) | {"tools": [{"type": "shell", "environment": {"type": "local"}}]}),
    encoded(part(fileData={"fileUri": URL}) | {"tools": [{"googleSearch": {}}]}),
)
def model_request(data):
    """Whatever passes stops passing once it has a server to connect to."""
    for path, rig in _RIGS.items():
        with suppress(Closed, Unreadable):
            if rig.ask("POST", path, data, JSON).passes:
                hosted = json.loads(data or b"{}") | {"mcp_servers": [{"url": URL}]}
                assert not rig.ask("POST", path, hosted).passes


@target(form(line({})))
def multipart_form(data):
    """What it takes, Python's own parser splits alike."""
    with suppress(Unreadable):
        parts = offline.run(read_form(FORM["content-type"], data, offline.Given().pace))
        message = message_from_bytes(
            f"Content-Type: {FORM['content-type']}\r\n\r\n".encode() + data
        )
        theirs = message.get_payload() if parts else []
        if all(x.get_content_maintype() not in ("multipart", "message") for x in theirs):
            assert [x.get_payload(decode=True) for x in theirs] == list(map(bytes, parts.values()))


@target(line({}) + b"{}\r\n{}")
def batch_lines(data):
    with suppress(Unreadable):
        lines = offline.run(json_lines(memoryview(data), offline.Given().pace))
        assert [bytes(x.data) for x in lines] == data.splitlines()
