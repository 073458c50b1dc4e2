"""The hosts that the agents' policies open, with a key and with a subscription."""

import json

import pytest

from tests.agents.agents import AGENTS, CLAUDE_CODE, CODEX, GEMINI_CLI, GEMINI_SETTINGS
from tests.lab import REPOSITORY, WEB, require

MANUAL = (REPOSITORY / "docs/agents.md").read_text()
KEY = "sk-the-real-key-0123456789abcdef"
MODEL = {
    CLAUDE_CODE: "api.anthropic.com/v1/messages",
    CODEX: "api.openai.com/v1/responses",
    GEMINI_CLI: "generativelanguage.googleapis.com/v1beta/models/m:generateContent",
}
FOR_A_SUBSCRIPTION = {
    CLAUDE_CODE: [],
    CODEX: ["chatgpt.com/backend-api/codex/responses"],
    GEMINI_CLI: ["cloudcode-pa.googleapis.com/v1internal:generateContent"],
}
FOR_A_LOGIN = {
    CLAUDE_CODE: "platform.claude.com/v1/oauth/token",
    CODEX: "auth.openai.com/oauth/token",
    GEMINI_CLI: "oauth2.googleapis.com/token",
}
CLOSED = {
    CLAUDE_CODE: [
        "api.anthropic.com/v1/files",
        "claude.ai/api/organizations",
        "platform.claude.com/api/organizations",
    ],
    CODEX: [
        "api.openai.com/v1/alpha/search",
        "chatgpt.com/backend-api/codex/alpha/search",
        "chatgpt.com/backend-api/conversation",
    ],
    GEMINI_CLI: [
        "generativelanguage.googleapis.com/v1beta/interactions",
        "cloudcode-pa.googleapis.com/v1internal:other",
    ],
}


@pytest.fixture
def reached(jail, direct, world):
    direct.run("mkdir project").check_returncode()

    def post(urls, agent, key, body="{}"):
        for url in urls:
            world.dns.set(url.partition("/")[0], WEB.v4)
        world.seen.clear()
        done = jail.run(
            [require("curl"), "-s", "--json", body, *(f"https://{x}" for x in urls)],
            options=["--policy", f"builtin:{agent.name}"],
            env={agent.key_variable: key},
            cwd=direct.work / "project",
        )
        assert done.returncode != 125, done.stderr
        return [request.host + request.path for request in world.seen.requests]

    return post


@pytest.mark.parametrize("agent", AGENTS, ids=lambda agent: agent.name)
def test_the_login_hosts_are_open_only_for_a_subscription(reached, agent):
    api = MODEL[agent]
    urls = [api, *FOR_A_SUBSCRIPTION[agent], FOR_A_LOGIN[agent]]
    assert reached(urls, agent, key="") == urls
    assert reached(urls, agent, KEY) == [api]


@pytest.mark.parametrize("agent", AGENTS, ids=lambda agent: agent.name)
def test_check_has_no_warning_of_them(jail, direct, agent):
    direct.run("mkdir project").check_returncode()
    done = jail.netjail("check", "--policy", f"builtin:{agent.name}", cwd=direct.work / "project")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("key", ["", KEY], ids=["subscription", "key"])
@pytest.mark.parametrize("agent", AGENTS, ids=lambda agent: agent.name)
def test_hosted_tools_and_other_endpoints_are_closed_either_way(reached, agent, key):
    assert reached([MODEL[agent], *CLOSED[agent]], agent, key) == [MODEL[agent]]
    hosted = json.dumps(agent.api.hosted_request[1])
    assert reached([MODEL[agent], *FOR_A_SUBSCRIPTION[agent]], agent, key, hosted) == []


@pytest.mark.parametrize("agent", AGENTS, ids=lambda agent: agent.name)
def test_a_login_opens_nothing_else_of_its_host(reached, agent):
    assert reached([FOR_A_LOGIN[agent].replace("/token", "/other")], agent, key="") == []


def test_the_manual_switches_the_web_tools_off_as_the_tests_of_the_real_agents_do():
    assert GEMINI_SETTINGS in MANUAL
