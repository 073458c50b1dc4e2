import json
from contextlib import suppress

from netjail.services.reading import Unreadable
from netjail.services.service import Closed
from tests.fuzz.registry import target
from tests.unit.services.rig import Rig

_RIG = Rig("mcp", tools=["a"])


@target(
    b'[{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a"}}]',
    b'{"jsonrpc":"2.0","id":1,"result":{"tools":[{"name":"a"},{"name":"b"}]}}',
)
def mcp_message(data):
    with suppress(Closed, Unreadable):
        _RIG.ask("GET", "/").event(data)
    with suppress(Closed, Unreadable):
        if _RIG.ask("POST", "/", data, {"content-type": "application/json"}).passes:
            document = json.loads(data)
            for message in document if isinstance(document, list) else [document]:
                assert message.get("method") != "tools/call" or message["params"]["name"] == "a"
