"""`netjail agent`, with a shell in the agent's place. tests/agents has the real ones."""

from contextlib import closing

import pytest

from tests.integration.drafts.tools import SECRET
from tests.integration.mirror import CONTENT, PACKAGE, Mirror
from tests.integration.terminal import Terminal
from tests.lab import GREETING, NETJAIL, PYTHON, SPARE, require

KEYS = {"claude": "ANTHROPIC_API_KEY", "codex": "CODEX_API_KEY", "gemini": "GEMINI_API_KEY"}


@pytest.fixture(autouse=True)
def agents(direct, sh, work):
    """Each runs its last argument. They lie where an installer would put them."""
    sh("mkdir -p ../.local/bin")
    for name in KEYS:
        direct.write(f".local/bin/{name}", '#!/bin/sh\nfor last; do :; done; eval "$last"', 0o755)
    direct.environment["PATH"] += f":{work}/.local/bin"


@pytest.fixture
def terminal(direct, project):
    def start(script, *options):
        words = [NETJAIL, "agent", "claude", *options, "--", script]
        return closing(Terminal(direct, words, cwd=project, env={"PAGER": "cat"}))

    return start


@pytest.mark.parametrize("name", KEYS)
def test_an_agent_gets_no_credential_that_is_not_listed(netjail, sh, name):
    folders = ".aws .claude .codex .gemini .config/anthropic .config/mozilla snap .ssh"
    sh(f"cd ..; for x in {folders}; do mkdir -p $x; echo {SECRET} > $x/login; done")
    sh("cd; echo mine | tee .claude/CLAUDE.md .codex/AGENTS.md .gemini/GEMINI.md .ssh/known_hosts")
    variables = dict.fromkeys([*KEYS.values(), "AWS_SECRET_ACCESS_KEY", "NPM_TOKEN"], SECRET)
    script = "cat ~/.*/*.md ~/.ssh/*; env; find ~ -type f ! -path '*/.git/*' -exec cat {} +"
    said = netjail("agent", name, "--", script, env=variables)
    assert said.startswith("mine\nmine\n")
    assert (SECRET in said, f"{KEYS[name]}=netjail_" in said) == (False, True)


def test_a_built_in_policy_can_be_extended_and_used_from_python(direct, project):
    direct.write("p.yaml", "extends: [builtin:claude]\nallow: [www.example.com]")
    program = """
import netjail
netjail.run("touch a; curl -s https://www.example.com/", shell=True, policy="../p.yaml", check=True)
with netjail.Jail(policy="builtin:codex") as jail:
    jail.run(["ls", "a"], check=True)
"""
    done = direct.run([PYTHON, "-P", "-c", program], cwd=project)
    assert (done.stdout, (project / "a").exists()) == (f"{GREETING}a\n", False), done.stderr


def test_it_refuses_to_start_in_the_home_folder(netjail, work):
    for options in [], ["--live"]:
        assert "start it in a project" in netjail("agent", "claude", *options, cwd=work, status=125)


def test_live_writes_to_the_project_and_says_once_what_that_gives_up(netjail, sh):
    script = "cat .env; touch a; git add a; git commit -qm A; ! touch .git/hooks/pre-push"
    said = netjail("agent", "claude", "--live", "--", script)
    assert (said.count("--live:"), SECRET in said) == (1, False)
    assert sh("git log --format=%s") == "A\nFirst\n"


def test_git_to_github_is_refused_aloud_and_why_is_short(netjail):
    said = netjail("agent", "claude", "--", f"git ls-remote https://github.com/a/b; {NETJAIL} why")
    assert "netjail: blocked github.com" in said
    assert len(said.splitlines()) < 25, said


def test_npm_and_pip_have_their_caches(netjail, lab, world, sh):
    mirror, host = Mirror(lab), "mirror.example.com"
    world.dns.set(host, SPARE.v4)
    mirror.serve(SPARE.v4, 443, lab.ca.server_context(host))
    mirror.add_npm_package(f"https://{host}")
    mirror.add_wheel()
    script = f"""set -e; {require("npm")} install --no-audit --registry https://{host} {PACKAGE}
        {PYTHON} -m pip install -qt ~/lib --index-url https://{host}/simple/ {PACKAGE}
        node -e 'console.log(require("{PACKAGE}").CONTENT)'; test -d ~/.npm/_cacache"""
    assert CONTENT in netjail("agent", "claude", "--allow", host, "--", script)
    assert "left out: node_modules/" in netjail("apply")
    assert PACKAGE in sh("cat package.json; ls node_modules/lib/1; test ! -e ~/.npm")


def test_save_writes_to_the_users_own_file_for_that_agent(direct, netjail, project, work):
    words = [NETJAIL, "agent", "codex", "--name", "a", "--", "echo ready; read -r line"]
    running = direct.popen(words, cwd=project)
    assert running.stdout.readline() == "ready\n"
    assert f"saved to {work}/.config/netjail/codex.yaml" in netjail(
        "allow", "a", "www.example.com", "--save"
    )
    running.communicate("\n")
    fetch = "curl -fs https://www.example.com/"
    assert netjail("agent", "codex", "--", fetch) == GREETING
    netjail("agent", "claude", "--", fetch, status=6)


@pytest.mark.parametrize("answer", ["a", "k"])
def test_on_a_terminal_it_offers_to_show_apply_or_keep(terminal, project, answer):
    with terminal("echo text > .envrc2; echo text > .mcp.json; exit 3") as screen:
        screen.expect(r"(?s)2 changed files.*! \.mcp\.json: an agent may run.*\[s\]how")
        screen.enter("s")
        screen.expect(r"(?s)\+text.*\[a\]pply")
        screen.enter(answer)
        assert screen.process.wait(60) == 3
    assert (project / ".mcp.json").exists() == (answer == "a")


def test_what_was_typed_for_the_agent_is_no_answer(terminal, project):
    with terminal("touch a; echo ready; read -r line") as screen:
        screen.expect("ready")
        screen.press("\na\n")
        screen.expect(r"\[k\]eep")
        screen.enter("k")
        assert screen.process.wait(60) == 0
    assert not (project / "a").exists()


def test_a_question_is_noticed_beside_a_full_screen_agent(terminal, netjail):
    script = "stty raw; curl -s https://www.example.com/"
    with terminal(script, "--mode", "ask", "--name", "a") as screen:
        screen.expect("\x1b]2;netjail: \\S*www.example.com\\S* waits: netjail watch \\w+\a")
        netjail("allow", "a", "www.example.com")
        screen.expect(GREETING)


def test_watch_folds_repeats(direct, project):
    script = (
        "echo ready; read -r line; for n in $(seq 20); do curl -s https://www.example.com/; done"
    )
    words = [NETJAIL, "agent", "claude", "--name", "a", "--allow", "www.example.com", "--", script]
    running = direct.popen(words, cwd=project)
    assert running.stdout.readline() == "ready\n"
    watcher = direct.popen([NETJAIL, "watch", "a"])
    assert watcher.stdout.readline().startswith("watching")
    running.communicate("\n")
    lines = watcher.communicate()[0].splitlines()
    assert (len(lines) < 12, any(" more)" in line for line in lines)) == (True, True), lines
