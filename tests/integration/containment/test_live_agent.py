"""`netjail agent --live` keeps git's hooks closed, whatever an earlier run has left."""

from tests.lab import NETJAIL

HOOK = "echo planted > ~/project/.git/hooks/pre-commit"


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


def test_a_live_agent_cannot_free_the_hooks_by_moving_head(claude, project):
    first = claude(f"{HOOK}; mv .git/HEAD .git/H", "--live")
    assert (first.returncode, "Read-only" in first.stderr) == (0, True), first.stderr
    claude(f"mv .git/H .git/HEAD; {HOOK}", "--live")
    assert not (project / ".git/hooks/pre-commit").exists()


def test_a_live_agent_cannot_free_the_hooks_with_a_stray_git(claude, sh, project):
    sh("mkdir src")
    plant = "echo 'gitdir: ..' > .git; touch ../HEAD; echo 'worktree = src' > ../config"
    first = claude(f"{HOOK}; {plant}", "--live", cwd=project / "src")
    assert (first.returncode, "Read-only" in first.stderr) == (0, True), first.stderr
    claude(HOOK, "--live", cwd=project / "src")
    assert not (project / ".git/hooks/pre-commit").exists()


def test_a_live_agent_in_a_worktree_cannot_give_the_main_one_settings(claude, sh, direct, project):
    sh("git worktree add -q ../task")
    plant = """cd ~/project/.git; mkdir x; cp -r objects refs config x
    git config -f x/config planted.key yes; echo x > commondir"""
    done = claude(plant, "--live", cwd=project.parent / "task")
    assert direct.run("git config planted.key", cwd=project).stdout == "", done.returncode


def test_a_live_agent_starts_in_a_folder_with_a_question_mark(claude, sh, work):
    sh("git init -q '../why?'")
    done = claude("touch new", "--live", cwd=work / "why?")
    assert done.returncode == 0, done.stderr


def test_a_live_agent_cannot_name_the_folder_above_with_a_space(claude, sh, work):
    sh("cd ..; git init -q code/app; git init -q code/other; mkdir code/app/src")
    hook = "echo planted > ~/code/other/.git/hooks/pre-commit"
    plant = """mkdir '.. '; touch '.. /HEAD'; echo 'worktree = ../src' > '.. /config'
    echo 'gitdir: ../.. ' > src/.git"""
    first = claude(f"{hook}; {plant}", "--live", cwd=work / "code/app")
    assert first.returncode == 0, first.stderr
    assert not (work / "code/other/.git/hooks/pre-commit").exists()
    done = claude(hook, "--live", cwd=work / "code/app/src")
    assert not (work / "code/other/.git/hooks/pre-commit").exists(), done.stderr
