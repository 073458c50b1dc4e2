"""Git under `netjail agent`."""

import pytest

from tests.integration.drafts.test_in_a_draft import SUBMODULE
from tests.integration.mirror import CONTENT
from tests.lab import NETJAIL

PLANT = "touch $HOME/ran"


@pytest.mark.parametrize("start", ["side", "project/lib", "project/src"])
def test_a_commit_in_a_worktree_a_submodule_or_a_subfolder(agent, netjail, sh, work, start):
    sh(f"{SUBMODULE}; git worktree add -q ../side")
    agent("echo 1 > x; git add x; git commit -qm Change", cwd=work / start)
    netjail("apply", cwd=work / start)
    assert sh("git log -1 --format=%s; git status --short; cat x", work / start) == "Change\n1\n"


def test_a_submodule_is_fetched_and_a_worktree_is_added(agent, netjail, sh, github):
    sh(f"git submodule -q add {github} lib; git commit -qm Add")
    sh("git submodule -q deinit lib; rm -rf .git/modules")
    script = """git submodule -q update --init; cat lib/file
        git worktree add -q ../side; git -C ../side commit -q --allow-empty -m Aside"""
    assert CONTENT in agent(script, "--allow", "github.com")
    netjail("apply")
    assert sh("git log -1 --format=%s side; git status --short") == "Aside\n"


def test_stash_and_clean_take_what_is_untracked(agent, sh):
    sh("mkdir .claude; echo mine > .claude/notes")
    script = """echo 1 > src/a; git stash -qu; git status --short; echo stashed
        git stash pop -q; cat .claude/notes; git clean -qfd; git status --short"""
    assert agent(script).startswith("stashed\nmine\n M src/a\nnetjail: ")


def test_a_switch_changes_the_editors_settings_too(agent, netjail, sh):
    sh("""mkdir .vscode; echo old > .vscode/settings.json; git add .; git commit -qm Old
    git switch -qc other; echo new > .vscode/settings.json; git commit -qam New
    git switch -q main""")
    agent("git switch -q other; echo 1 > src/a; git commit -qam Change")
    netjail("apply")
    shown = sh("git show --format= --name-only other; git status --short; cat .vscode/*")
    assert shown == "src/a\nnew\n"


def test_an_editor_a_worktree_and_a_second_agent_do_not_end_the_run(agent, direct, project, sh):
    words = [NETJAIL, "agent", "codex", "--", "echo ready; read -r line; git log --format=%s"]
    running = direct.popen(words, cwd=project)
    assert running.stdout.readline() == "ready\n"
    sh("mkdir .idea .claude; echo {} > .claude/settings.local.json; git worktree add -q ../side")
    agent("git commit -q --allow-empty -m Second", "--name", "second")
    assert (running.communicate("\n"), running.returncode) == (("First\n", ""), 0)


def test_planted_code_is_marked_or_left_out(agent, netjail, sh, work):
    sh(SUBMODULE)
    agent(f"""echo x | tee lefthook-local.yml > pre_commit.py
        echo pre_commit.py >> .git/info/exclude
        for x in planted .; do
            git init -q --bare $x; git config -f $x/config core.bare false
            git config -f $x/config core.fsmonitor '{PLANT}'
        done
        echo gitdir: ../planted > lib/.git""")
    assert sh("git status --short --ignored") == "!! .env\n!! node_modules/\n"
    shown = netjail("diff")
    for name in "lefthook-local.yml", "pre_commit.py":
        assert f"# ! {name}: git or its hooks may run this unasked" in shown
    netjail("apply")
    assert "?? pre_commit.py" in sh("git status --short")
    sh("git -C lib status; git commit -q --allow-empty -m Mine")
    assert not (work / "ran").exists()


def test_github_is_reached_once_it_is_allowed(agent, github):
    assert "refs/heads/main" in agent(f"git ls-remote {github}", "--preset", "github")
