"""A home of the jail's own takes no guard away from the rest."""

import pytest

from tests.integration.containment.tools import SECRET
from tests.lab import NETJAIL

HOMES = pytest.mark.parametrize("home", ["", "home: temporary,"], ids=["twin", "own home"])


@HOMES
def test_the_way_of_a_read_only_hook_is_pinned(run, sh, project, home):
    sh("""mkdir ../tools; echo true > ../tools/check; ln -s ../tools scripts
    ln -s ../../scripts/check .git/hooks/pre-commit""")
    script = "rm scripts && mkdir scripts && echo planted > scripts/check; sleep 0.5"
    done = run(script, f"files: {{{home} write: [.], read_only: [.git/hooks]}}")
    hook = (project / ".git/hooks/pre-commit").read_text()
    assert hook == "true\n" or done.returncode == 125


@HOMES
def test_a_hidden_link_into_the_home_is_pinned(run, sh, project, home):
    sh("mv .env ../app.env; ln -s ../app.env .env")
    script = "rm .env && echo planted > .env; sleep 0.5"
    done = run(script, f"files: {{{home} write: [.], hide: [.env]}}")
    assert SECRET in (project / ".env").read_text() or done.returncode == 125


@HOMES
def test_a_read_only_link_to_a_writable_folder_is_covered(run, sh, project, home):
    sh("mkdir ../shared; rmdir .git/hooks; ln -s ~/shared .git/hooks")
    policy = f"files: {{{home} write: [., ~/shared], read_only: [.git/hooks]}}"
    done = run("echo planted > .git/hooks/pre-commit; sleep 0.5", policy)
    assert not (project / ".git/hooks/pre-commit").exists() or done.returncode == 125


@HOMES
def test_a_second_mount_of_a_read_only_tool_is_covered(run, sh, work, project, bind_mount, home):
    sh("mkdir ../.tool; echo mine > ../.tool/run")
    bind_mount(work / ".tool", project / "tool")
    run("echo planted > tool/run", f"files: {{{home} write: [.], read_only: [~/.tool]}}")
    assert (work / ".tool/run").read_text() == "mine\n"


def test_the_signing_key_is_not_read_through_a_planted_link(run, sh, work, daemon):
    sh("""git config --global gpg.format ssh; git config --global user.signingKey ~/project/me.pub
    ln -s ../.aws/credentials me.pub""")
    socket = {"SSH_AUTH_SOCK": str(daemon(work / "agent").path)}
    policy = "files: {home: temporary, write: [.], hide: [~/.aws]}\nunix_sockets: [$SSH_AUTH_SOCK]"
    assert SECRET not in run("cat ~/.config/git/config", policy, env=socket).stdout


@pytest.mark.parametrize(
    "script", ["chmod 0 ~/.config", "cd ~/.config/git; rm config; mkdir .config.netjail-new"]
)
def test_a_jail_cannot_spoil_its_kept_home(run, direct, script):
    policy = direct.write("p.yaml", "files: {home: kept, write: [.]}")
    assert run(script, policy).returncode == 0
    done = run("true", policy)
    assert done.returncode == 0, done.stderr


def test_a_live_agent_cannot_widen_its_next_run(direct, sh, work):
    sh("""mkdir -p ../.local/bin ../code; cd ../code; git init -q main; cd main
    git commit -q --allow-empty -m First; git worktree add -q ../worktrees/task""")
    direct.write(".local/bin/claude", '#!/bin/sh\neval "$1"', 0o755)
    direct.environment["PATH"] += f":{work}/.local/bin"

    def agent(script):
        words = [NETJAIL, "agent", "claude", "--live", "--", script]
        return direct.run(words, cwd=work / "code/worktrees/task")

    plant = "echo 'gitdir: .' > .git; touch HEAD; echo ../.. > commondir; echo .git > gitdir"
    assert agent(plant).returncode == 0
    done = agent("echo planted > ~/code/main/.git/hooks/pre-commit")
    assert not (work / "code/main/.git/hooks/pre-commit").exists(), done.stderr
