"""uv, pre-commit and ssh under `netjail agent`."""

import re

import pytest

from tests.integration.mirror import CONTENT, PACKAGE, make_repository
from tests.integration.programs.service import ADDRESS, NAME, SSH_PORT
from tests.lab import REPOSITORY, require

UV_PROJECT = f"""
[project]
name = "project"
version = "1"
requires-python = ">=3.11"
dependencies = ["{PACKAGE}"]

[[tool.uv.index]]
url = "https://{NAME}/simple/"
default = true
"""
HOOKS = "- {id: greet, name: greet, entry: greet, language: script}"


@pytest.fixture(autouse=True)
def _name(world):
    world.dns.set(NAME, ADDRESS)


def test_uv_run_installs_into_a_cache_that_is_kept(agent, mirror, direct, netjail, sh):
    mirror.add_wheel()
    direct.write("project/pyproject.toml", UV_PROJECT)
    sh("mkdir -p ../.cache/uv")
    program = f"python -c 'import {PACKAGE}; print({PACKAGE}.CONTENT)'"
    assert CONTENT in agent(f"uv run {program}", "--allow", NAME)
    assert CONTENT in agent(f"rm -r .venv; uv run --offline {program}")
    assert "left out: .venv/" in netjail("apply")
    assert sh("git status --short; ls -A ~/.cache/uv") == "?? pyproject.toml\n?? uv.lock\n"


def test_pre_commits_first_run_fetches_a_hook_for_a_commit(agent, mirror, direct, netjail, sh):
    hooks = mirror.add_repository("hooks.git")
    mirror.runner.write("hooks.git.source/.pre-commit-hooks.yaml", HOOKS)
    mirror.runner.write("hooks.git.source/greet", "#!/bin/sh\necho greeted $@", 0o755)
    mirror.runner.run(
        f"""set -e; cd hooks.git.source; git add .
        git -c user.name=Lab -c user.email=lab@example.com commit -qm Hook
        git push -q {hooks} HEAD:refs/tags/v1"""
    ).check_returncode()
    source = f"{{repo: 'https://{NAME}/hooks.git', rev: v1, hooks: [{{id: greet, verbose: true}}]}}"
    direct.write("project/.pre-commit-config.yaml", f"repos: [{source}]")
    sh("git add .; git commit -qm Hooks; pre-commit install")
    said = agent("echo 1 > src/a; git commit -qam Change", "--allow", NAME)
    assert "greeted src/a" in said
    netjail("apply")
    assert sh("git log -1 --format=%s; find ~/.cache -name greet") == "Change\n"


@pytest.fixture
def ssh_agent(ssh_settings, direct, sh, work):
    """It holds the key that sshd accepts, and ~/.ssh is as a user would have it."""
    sh(f"""cd; mkdir .ssh; mv user .ssh/id_ed25519; cp user.pub .ssh/id_ed25519.pub
    echo "[{NAME}]:{SSH_PORT} $(cat host.pub)" > .ssh/known_hosts""")
    direct.environment["SSH_AUTH_SOCK"] = socket = str(work / "agent")
    direct.popen([require("ssh-agent"), "-Da", socket]).stdout.readline()
    sh("ssh-add")


@pytest.mark.usefixtures("ssh_agent")
def test_with_the_manuals_policy_a_signed_commit_is_pushed_over_ssh(agent, direct, sh):
    remote = make_repository(direct)
    sh(f"""git remote add origin ssh://tester@{NAME}:{SSH_PORT}{remote}
    git config --global gpg.format ssh; git config --global commit.gpgSign true
    git config --global user.signingKey '~/.ssh/id_ed25519.pub'""")
    push = "git commit -q --allow-empty -m Signed; ls ~/.ssh; git push -q origin HEAD:pushed"
    assert "Permission denied" in agent(push, "--allow", f"{NAME}:{SSH_PORT}", status=128)

    manual = (REPOSITORY / "docs/agents.md").read_text()
    policy = re.search(r"(?s)push over ssh.*?```yaml\n(.*?)```", manual)[1]
    policy = policy.replace("git.example.com:22", f"{NAME}:{SSH_PORT}")
    direct.write(".config/netjail/claude.yaml", policy)
    said = agent(push)
    assert ("known_hosts" in said, "id_ed25519\n" in said) == (True, False)
    signers = direct.write("signers", f"tester {(direct.work / 'user.pub').read_text()}")
    log = f"git -c gpg.ssh.allowedSignersFile={signers} log -1 --format='%s %G?' pushed"
    assert sh(log, cwd=remote) == "Signed G\n"
