"""The MCP SDK's own client and server, and the commands that know a service."""

import json
import shlex
from pathlib import Path

import pytest
import yaml

from tests.integration.services.mock_api import NAME, MockApi
from tests.lab import PYTHON, SPARE

HERE = Path(__file__).parent
RULE = f'{{host: {NAME}, service: mcp, tools: [search, "get_*"]}}'
POLICY = f"allow: [{RULE}]"


def call(tool, scheme="https"):
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool}}
    return f"curl -s --json {shlex.quote(json.dumps(message))} {scheme}://{NAME}/mcp; echo\n"


def tools_called(api):
    return [json.loads(each.body)["params"]["name"] for each in api.calls]


@pytest.fixture
def start_server(lab, world, work):
    def start(transport):
        (ran := work / "ran").mkdir()
        ran.chmod(0o777)
        identity = lab.ca.issue(NAME)
        world.dns.set(NAME, SPARE.v4)
        words = [SPARE.v4, identity.certificate, identity.key, transport, ran]
        world.start([PYTHON, HERE / "mcp_server.py", *words], listens_on=(SPARE.v4, 443))
        return lambda: sorted(path.name for path in ran.iterdir())

    return start


@pytest.mark.parametrize(
    ("transport", "mode"),
    [("events", "auto"), ("events", "legacy"), ("json", "legacy"), ("old", "old")],
)
def test_the_sdk_sees_and_calls_only_the_listed_tools(jail, direct, start_server, transport, mode):
    ran = start_server(transport)
    client = [PYTHON, HERE / "mcp_client.py", f"https://{NAME}/mcp", mode]
    done = jail.run(client, policy=POLICY)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert seen["tools"] == ["search", "get_note"]
    assert (seen["get_note"], ran()) == ("get_note ran", ["get_note", "search"])
    assert [(x.reason, x.get("action")) for x in done.blocked] == [
        ("service", "tools/call delete_note")
    ], done.stderr
    if transport != "old":  # whose client reads answers only from its stream
        assert "service: mcp, tools: [delete_note]}" in seen["delete_note"]

    assert json.loads(direct.run(client).stdout)["delete_note"] == "delete_note ran"  # the twin


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("other", [NAME, f"{{host: {NAME}, methods: [POST]}}"])
def test_another_rule_for_the_host_lifts_nothing(jail, api, scheme, other):
    policy = f"allow: [{other}, {{host: 'https://{NAME}', service: mcp, tools: [search]}}]"
    done = jail.run(call("erase", scheme) + call("search", scheme), policy=policy)
    assert (tools_called(api), done.refusals(reason="service")) == (["search"], 1)


def test_a_ceilings_service_holds_under_a_plain_rule(jail, api, direct):
    ceiling = direct.write("ceiling.yaml", POLICY)
    done = jail.run(call("erase") + call("search"), allow=[NAME], options=["--ceiling", ceiling])
    assert (tools_called(api), done.refusals(reason="ceiling")) == (["search"], 1)


def test_the_suggested_rule_can_be_added_to_a_running_jail(jail, api):
    started = jail.start(policy=POLICY)
    message = json.loads(started.run(call("erase")).stdout)["error"]["message"]
    added = jail.netjail("allow", started.id, message.partition("add: ")[2])
    assert added.returncode == 0, added.stderr
    started.run(call("erase") + call("search") + call("other"))
    assert tools_called(api) == ["erase", "search"]


def test_a_service_that_was_not_there_at_launch_cannot_be_added(jail):
    started = jail.start(policy=f"allow: [{{host: {NAME}, inspect: true}}]")
    assert "a service is set up at launch" in jail.netjail("allow", started.id, RULE).stderr


def test_ask_mode_asks_nothing_about_a_service(jail, api):
    done = jail.run(call("erase"), policy=f"mode: ask\n{POLICY}")
    assert (done.select(event="question"), api.calls, len(done.blocked)) == ([], [], 1)


def test_the_report_says_what_was_done_as_plain_text(jail, api):
    done = jail.run(call("search") * 2 + call("::error::\x1b`"), policy=POLICY)
    rows = json.loads(jail.netjail("report", done.log, "--format", "json").stdout)
    assert [(x["verdict"], x["action"], x["count"]) for x in rows if "action" in x] == [
        ("block", r"tools/call \x3a\x3aerror\x3a\x3a\x1b\x60", 1),
        ("allow", "tools/call search", 2),
    ]
    assert "(mcp: tools/call search)" in jail.netjail("report", done.log).stdout
    assert "\x1b" not in done.stderr and "::error" not in done.stderr


def test_learn_proposes_the_tools_that_were_called(jail, api, work):
    script = call("search") + call("fetch")
    given = ["--allow", f"{{host: {NAME}, service: mcp}}"]
    done = jail.netjail("learn", "--output", "p.yaml", *given, "--", "sh", "-c", script)
    assert done.returncode == 0, done.stderr
    rules = yaml.safe_load((work / "p.yaml").read_text())["allow"]
    assert {"host": NAME, "service": "mcp", "tools": ["fetch", "search"]} in rules
    assert all(rule["service"] == "mcp" for rule in rules)
    api.calls.clear()
    jail.run(script + call("erase"), policy=work / "p.yaml")
    assert tools_called(api) == ["search", "fetch"]


def learn(jail, work, script, *allowed):
    given = [word for rule in allowed for word in ("--allow", rule)]
    done = jail.netjail("learn", "--output", "p.yaml", *given, "--", "sh", "-c", script)
    assert done.returncode == 0, done.stderr
    return done, (work / "p.yaml").read_text()


@pytest.mark.parametrize(
    ("host", "service"),
    [
        ("api.anthropic.com", "anthropic"),
        ("api.openai.com", "openai"),
        ("generativelanguage.googleapis.com", "gemini"),
        ("github.com", "git"),
        ("api.github.com", "github"),
    ],
)
def test_learn_proposes_a_known_hosts_service_and_breaks_nothing(jail, lab, work, host, service):
    api = MockApi(lab, host)
    own_roots = f"curl -sS --capath /none --cacert roots.pem -X PUT https://{host}/closed"
    (work / "roots.pem").write_text(Path(lab.ca.certificate).read_text())
    done, text = learn(jail, work, own_roots)
    assert (done.stdout, len(api.calls), yaml.safe_load(text)) == ("served", 1, {"allow": [host]})
    assert f"#   - {{host: {host}, service: {service}}}  #" in text
    assert f"p.yaml proposes a service for {host}" in done.stderr
    assert learn(jail, work, own_roots)[1] == text


def test_a_proposal_that_is_taken_up_learns_its_keys(jail, lab, work):
    MockApi(lab, host := "api.anthropic.com")
    body = json.dumps({"tools": [{"type": "web_search_20250305", "name": "web_search"}]})
    script = f"curl -sS --json '{body}' https://{host}/v1/messages"
    (work / "p.yaml").write_text(learn(jail, work, script)[1].replace("#   - {", "  - {"))
    done, text = learn(jail, work, script)
    learnt = {"host": host, "service": "anthropic", "hosted_tools": ["web_search"]}
    assert (learnt in yaml.safe_load(text)["allow"], "proposes" in done.stderr) == (True, False)
    done = jail.run(f"{script}; {script.replace('search', 'fetch')}", policy=work / "p.yaml")
    assert [x.action for x in done.blocked] == ["generate with web_fetch"]


def test_learn_adds_a_service_to_a_host_that_the_file_has(jail, direct, api, work):
    direct.write("p.yaml", f"allow: [{NAME}]\n")
    for _ in range(2):
        _, text = learn(jail, work, call("search"), RULE)
        assert yaml.safe_load(text)["allow"] == [NAME, yaml.safe_load(RULE)]


def test_learn_keeps_the_paths_beside_a_service(jail, api, work):
    script = call("search") + f"curl -s https://{NAME}/listed https://{NAME}/unlisted"
    rules = f"{{host: {NAME}, paths: [/mcp], service: mcp}}", f"{{host: {NAME}, paths: [/listed]}}"
    learn(jail, work, script, *rules)
    done = jail.run(f"{script} https://{NAME}/other", policy=work / "p.yaml")
    assert [x.path for x in done.blocked] == ["/other"]


def test_learn_says_when_no_rule_can_spell_what_was_done(jail, api, work):
    _, text = learn(jail, work, call("a b"), RULE)
    assert "(tools/call a b) passed, but no rule fits it" in text


@pytest.mark.parametrize("has_service", [False, True])
def test_only_a_jail_with_a_service_imports_any(jail, api, has_service):
    policy = POLICY if has_service else f"allow: [{{host: {NAME}, methods: [GET]}}]"
    done = jail.run(call("erase"), policy=policy, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert (len(done.blocked), "netjail.services" in done.stderr) == (1, has_service)
