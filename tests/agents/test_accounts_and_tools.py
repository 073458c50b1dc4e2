"""What the real agents do once their hosted web tools and their login hosts are closed."""

import pytest

from tests.agents.agents import CLAUDE_CODE, CODEX, GEMINI_CLI, GEMINI_SETTINGS
from tests.agents.mock_apis import DONE
from tests.agents.test_unattended import KEY, PATIENCE, api, start  # noqa: F401
from tests.integration.terminal import Terminal
from tests.lab import NETJAIL


def offers(api, running, tool):  # noqa: F811
    api.requests.clear()
    done = running.finish(timeout=PATIENCE)
    assert DONE in done.stdout, done.stderr
    return any(tool in request for request in api.requests)


@pytest.mark.parametrize("agent", [CODEX], ids=[CODEX.name])
def test_codex_offers_no_web_tool(api, start):  # noqa: F811
    assert offers(api, start("codex exec --sandbox danger-full-access work"), "web.run")
    assert not offers(api, start(), "web.run")


@pytest.mark.parametrize("agent", [GEMINI_CLI], ids=[GEMINI_CLI.name])
def test_gemini_cli_offers_no_web_tool(api, start, direct):  # noqa: F811
    tools = '"name": "web_fetch"', '"name": "google_web_search"'
    assert offers(api, start(), tools[0])
    direct.write(".gemini-jail/.gemini/settings.json", GEMINI_SETTINGS)
    assert not offers(api, start(), tools[0])
    assert tools[1] not in "".join(api.requests)


@pytest.mark.parametrize("agent", [CLAUDE_CODE], ids=[CLAUDE_CODE.name])
def test_claude_codes_first_start_gets_past_its_check_of_the_login_host(
    agent,
    api,  # noqa: F811
    lab,
    world,
    direct,
    project,
):
    host, address = "platform.claude.com", "93.184.215.77"
    world.dns.set(host, address)
    world.serve(address, 443, api.serve, lab.ca.server_context(host))
    options = ["--policy", agent.policy, "--read-only", lab.ca.certificate]
    state = str(direct.work / agent.state_folder)
    variables = {"TERM": "xterm", agent.key_variable: KEY, agent.state_variable: state}
    terminal = Terminal(direct, [NETJAIL, "run", *options, "claude"], cwd=project, env=variables)
    try:
        assert terminal.expect("Unable|Dark")[0] == "Dark"  # its first question is the theme
    finally:
        terminal.close()
