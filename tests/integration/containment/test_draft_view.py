"""A draft shows nothing that the policy or its ceiling hides."""

import pytest

from tests.integration.containment.tools import REPOSITORY, SECRET

KEY = f"{REPOSITORY}; mkdir .git/git-crypt; echo {SECRET} > .git/git-crypt/key"


def test_a_checkouts_link_brings_nothing_of_git_into_a_draft(run, sh):
    sh(KEY)
    read, policy = "cat .git/git-crypt/key", "files: {draft: [.], read_only: [.envrc]}"
    assert SECRET not in run(read, policy).stdout
    sh("ln -s .git/git-crypt/key .envrc")
    assert SECRET not in run(read, policy).stdout


def test_a_policy_brings_nothing_of_git_into_a_ceilings_draft(run, sh, under):
    sh(KEY)
    read, options = "cat .git/git-crypt/key", under("{draft: [.]}")
    assert SECRET not in run(read, "", options=options).stdout
    assert SECRET not in run(read, "files: {read_only: [.git/git-crypt]}", options=options).stdout


def test_a_policy_cannot_shed_a_ceilings_draft(run, sh, project, under):
    sh(f"{REPOSITORY}; mkdir src; git remote add origin https://me:{SECRET}@git.example.com/a")
    more = {"options": under("{draft: [.]}"), "cwd": project / "src"}
    assert SECRET not in run("cat ../.git/config", "", **more).stdout
    policy = "files: {hide: [..], read_only: [., ../.git]}"
    assert SECRET not in run("cat ../.git/config", policy, **more).stdout


@pytest.mark.parametrize("draft", ["", "draft: [.],"], ids=["twin", "draft"])
def test_a_draft_does_not_show_a_hidden_work_tree(run, sh, project, draft):
    sh(f"{REPOSITORY}; mkdir src")
    policy = f"files: {{{draft} hide: [~/project], read_only: [.]}}"
    assert SECRET not in run("cat ../.env", policy, cwd=project / "src").stdout


@pytest.mark.parametrize("draft", ["", "draft: [.],"], ids=["twin", "draft"])
def test_a_draft_does_not_show_a_hidden_git_folder(run, sh, work, draft):
    sh(f"""{REPOSITORY}; git worktree add -q ../task; git add .env; git commit -qm Env""")
    policy = f"files: {{{draft} hide: [~/project/.git]}}"
    done = run("git --git-dir ~/project/.git show HEAD:.env", policy, cwd=work / "task")
    assert SECRET not in done.stdout
