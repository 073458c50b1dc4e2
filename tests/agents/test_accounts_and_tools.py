"""The real agents at a terminal, and with their hosted web tools closed."""

import json
import time
from contextlib import closing

import pytest

from tests.agents.agents import CLAUDE_CODE, CODEX, GEMINI_CLI, GEMINI_SETTINGS
from tests.agents.mock_apis import DONE, EDIT
from tests.agents.test_unattended import KEY, PATIENCE, api, start  # noqa: F401
from tests.integration.terminal import Terminal

ENTER, UP, DOWN = "\r", "\x1b[A", "\x1b[B"


def offers(api, running, tool):  # noqa: F811
    api.requests.clear()
    done = running.finish(timeout=PATIENCE)
    assert DONE in done.stdout, done.stderr
    return any(tool in request for request in api.requests)


@pytest.mark.parametrize("agent", [CODEX], ids=[CODEX.name])
def test_codex_offers_no_web_tool(api, start):  # noqa: F811
    assert offers(api, start("exec -c web_search=live work"), "web.run")
    assert not offers(api, start(), "web.run")


@pytest.mark.parametrize("agent", [GEMINI_CLI], ids=[GEMINI_CLI.name])
def test_gemini_cli_offers_no_web_tool(api, start, direct):  # noqa: F811
    tools = '"name": "web_fetch"', '"name": "google_web_search"'
    assert offers(api, start(), tools[0])
    direct.run("mkdir .gemini").check_returncode()
    direct.write(".gemini/settings.json", GEMINI_SETTINGS)
    assert not offers(api, start(), tools[0])
    assert tools[1] not in "".join(api.requests)


@pytest.fixture
def terminal(agent, netjail, api, lab, world, direct, project):  # noqa: F811
    host, address = "platform.claude.com", "93.184.215.77"
    world.dns.set(host, address)
    world.serve(address, 443, api.serve, lab.ca.server_context(host))
    api.command = "git add notes.txt && git commit -qm Notes"
    variables = {"TERM": "xterm", agent.key_variable: KEY}

    def open_with(*arguments):
        words = [netjail, "agent", agent.name, "--", *arguments]
        screen = Terminal(direct, words, cwd=project, env=variables)
        screen.resize(50, 200)
        return closing(screen)

    return open_with


def answer(screen, question, *keys):
    """A full-screen program may move its cursor in place of a space."""
    screen.expect(r"(?:\s|\x1b\[[\d;]*\w)+".join(question.split()))
    for key in keys:
        time.sleep(2)  # it ignores keys that come too soon
        screen.press(key)


def start_claude_code(screen):
    answer(screen, "Dark mode", ENTER)
    answer(screen, "use this API key", UP, ENTER)
    answer(screen, "Security notes", ENTER)
    answer(screen, "Trust this folder", DOWN, ENTER)


@pytest.mark.parametrize("agent", [CLAUDE_CODE], ids=[CLAUDE_CODE.name])
def test_claude_code_from_its_first_start_to_an_applied_commit(terminal, direct, project):
    with terminal("--permission-mode", "acceptEdits", "--allowedTools", "Write,Bash") as screen:
        start_claude_code(screen)
        answer(screen, "for shortcuts|shift.tab", "work", ENTER)
        answer(screen, DONE, "/exit", ENTER)
        answer(screen, r"1 commit on")
        answer(screen, r"\[k\]eep", "a\n")
        assert screen.process.wait(PATIENCE) == 0
    assert direct.run("git show HEAD:notes.txt", cwd=project).stdout == EDIT


@pytest.mark.parametrize("agent", [CLAUDE_CODE], ids=[CLAUDE_CODE.name])
def test_claude_code_in_its_default_mode_is_not_refused(terminal, api, direct, project):  # noqa: F811
    """Auto mode sends the user's rules, and what it knows of the project, as `safeguards`."""
    for remote in "origin https://git.example.com/a/b.git", "fork ssh://git@git.example.com/c/b":
        direct.run(f"git remote add {remote}", cwd=project).check_returncode()
    rules = ["WebFetch(domain:example.com)", "mcp__docs__get", "Bash(curl https://example.com:*)"]
    prose = "https://git.example.com is ours"
    settings = {
        "permissions": {"allow": rules},
        "autoMode": {key: [prose] for key in ("environment", "allow", "soft_deny", "hard_deny")},
    }
    api.command = "git remote -v"
    with terminal("--settings", json.dumps(settings)) as screen:
        start_claude_code(screen)
        answer(screen, "auto mode on", "work", ENTER)
        answer(screen, f"{DONE}|hosted_tools")
        assert "hosted_tools" not in screen.transcript
    sent = json.dumps([json.loads(request).get("safeguards") for request in api.requests])
    assert all(text in sent for text in (*rules, prose))


@pytest.mark.parametrize("agent", [CODEX], ids=[CODEX.name])
def test_codex_needs_no_login_at_a_terminal_if_there_is_a_key(terminal, api):  # noqa: F811
    with terminal("work") as screen:
        answer(screen, "[Tt]rust", ENTER)
        answer(screen, DONE)
    assert api.keys == {KEY}
