import json

import pytest

from netjail.services.mcp import MAX_BODY_BYTES
from netjail.services.reading import TooLarge, Unreadable
from netjail.services.service import Closed
from tests.unit.services.rig import Rig

RIG = Rig("mcp", tools=["search", "get_*"])


def message(method, **params):
    return {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}


def post(body, headers=None):
    return RIG.ask("POST", "/mcp", body, headers)


@pytest.mark.parametrize("name", ["search", "get_", "get_note"])
def test_a_listed_tool_can_be_called_and_its_answer_streams(name):
    judged = post(message("tools/call", name=name))
    assert (judged.passes, judged.action.text) == (True, f"tools/call {name}")
    assert (judged.action.on_body, judged.action.on_event) == (None, None)


@pytest.mark.parametrize(
    "name", ["erase", "Search", "search ", "", "get_\0", "get_" + "x" * 99_999]
)
def test_no_other_can(name):
    assert not post(message("tools/call", name=name)).passes
    assert not post([message("ping"), message("tools/call", name=name)]).passes


def test_no_batch_hides_a_call_from_the_log():
    judged = post([message("ping")] * 99 + [message("tools/call", name="search")])
    assert judged.decision.served.action == "tools/call search, ping"


@pytest.mark.parametrize("method", ["vendor/run", "Tools/Call", "tools/call ", ""])
def test_any_other_method_is_closed(method):
    with pytest.raises(Closed):
        post(message(method, name="search"))


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (message("tools/call", name="search", Name="erase"), {}),
        ({**message("tools/call", name="search"), "param\u017f": {"name": "erase"}}, {}),
        ({"jsonrpc": "2.0", "result": {}, "METHOD": "tools/call"}, {}),
        (message("tools/call", name=["search"]), {}),
        ({**message("tools/call"), "params": ["erase"]}, {}),
        ({"method": "ping"}, {}),
        ([], {}),
        ([[message("tools/call", name="erase")]], {}),
        (message("tools/call", name="search"), {"Mcp-Name": "erase"}),
        (message("tools/call", name="search"), {"Mcp_Name": "erase"}),
        (message("ping"), {"Mcp-Method": "tools/call"}),
    ],
)
def test_what_a_server_could_read_in_another_way_is_refused(body, headers):
    with pytest.raises(Unreadable):
        post(body, headers)


def test_a_client_can_reply_listen_and_end_its_session():
    assert post({"jsonrpc": "2.0", "id": 1, "result": {}}).action.text == "reply"
    assert RIG.ask("GET", "/mcp").passes
    assert RIG.ask("DELETE", "/mcp", headers={"Mcp-Session-Id": "1"}).passes
    for method in "DELETE", "PUT":
        with pytest.raises(Closed):
            RIG.ask(method, "/mcp")


def test_closed_tools_are_taken_out_of_every_form_of_the_list():
    def listing(*names):
        return {"id": 7, "result": {"tools": [{"name": x} for x in names], "nextCursor": "c"}}

    whole, kept = listing("erase", "search", "get_note"), listing("search", "get_note")
    asked = post(message("tools/list"))
    assert json.loads(asked.body(whole)) == json.loads(asked.event(whole)) == kept
    assert json.loads(RIG.ask("GET", "/mcp").event([whole])) == [kept]
    assert asked.event(b"/messages?session=1") == b"/messages?session=1"


@pytest.mark.parametrize("query", ["method=tools/call", "a=1;params[name]=erase", "Params.name=x"])
@pytest.mark.parametrize("method", ["GET", "POST"])
def test_no_query_stands_in_for_a_message(method, query):
    body = message("tools/call", name="search")
    with pytest.raises(Closed, match="query"):
        RIG.ask(method, f"/mcp?{query}", body)
    assert RIG.ask(method, "/mcp?session_id=1&features=docs", body).passes


def test_a_declared_size_past_the_limit_is_refused_unread():
    with pytest.raises(TooLarge):
        post(message("ping"), {"content-length": f"{MAX_BODY_BYTES + 1}"})
