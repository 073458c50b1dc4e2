"""The hosts that the agents' policies open, with a key and with a subscription."""

import pytest

from tests.agents.agents import AGENTS, CLAUDE_CODE, CODEX, GEMINI_CLI, GEMINI_SETTINGS
from tests.lab import REPOSITORY, WEB, require

MANUAL = (REPOSITORY / "docs/agents.md").read_text()
KEY = "sk-the-real-key-0123456789abcdef"
FOR_A_LOGIN = {
    CLAUDE_CODE: ["platform.claude.com/v1/oauth/token", "claude.ai/api/organizations"],
    CODEX: ["auth.openai.com/oauth/token", "chatgpt.com/backend-api/codex/responses"],
    GEMINI_CLI: ["oauth2.googleapis.com/token", "cloudcode-pa.googleapis.com/v1internal:onboard"],
}
SEARCHES = ["api.openai.com/v1/alpha/search", "chatgpt.com/backend-api/codex/alpha/search"]


@pytest.fixture
def reached(jail, direct, world):
    direct.run("mkdir project").check_returncode()

    def post(urls, agent, key):
        for url in urls:
            world.dns.set(url.partition("/")[0], WEB.v4)
        world.seen.clear()
        done = jail.run(
            [require("curl"), "-s", "-d", "a stranger's token", *(f"https://{x}" for x in urls)],
            options=["--policy", f"builtin:{agent.name}"],
            env={agent.key_variable: key},
            cwd=direct.work / "project",
        )
        assert done.returncode != 125, done.stderr
        return [request.host + request.path for request in world.seen.requests]

    return post


@pytest.mark.parametrize("agent", AGENTS, ids=lambda agent: agent.name)
def test_the_login_hosts_are_open_only_for_a_subscription(reached, agent):
    api = f"{agent.api.host}/v1/messages"
    urls = [api, *FOR_A_LOGIN[agent]]
    assert reached(urls, agent, key="") == urls
    assert reached(urls, agent, KEY) == [api]


@pytest.mark.parametrize("agent", AGENTS, ids=lambda agent: agent.name)
def test_check_has_no_warning_of_them(jail, direct, agent):
    direct.run("mkdir project").check_returncode()
    done = jail.netjail("check", "--policy", f"builtin:{agent.name}", cwd=direct.work / "project")
    assert (done.returncode, done.stderr) == (0, "")


def test_codexs_web_tool_has_no_endpoint_either_way(reached):
    api = "api.openai.com/v1/responses"
    urls = [api, *SEARCHES, "api.openai.com/v1//Alpha/%73earch/"]
    assert reached(urls, CODEX, KEY) == [api]
    assert reached(urls, CODEX, key="") == [api]


def test_the_manual_switches_the_web_tools_off_as_the_tests_of_the_real_agents_do():
    assert GEMINI_SETTINGS in MANUAL
