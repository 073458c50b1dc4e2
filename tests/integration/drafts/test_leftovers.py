"""What does not cross is listed, can be had back, and goes only when it is discarded."""

import pytest

from tests.integration.drafts.tools import DRAFT, WORKSPACE, stored
from tests.lab import NETJAIL, kernel


def test_discard_with_an_empty_name_spares_other_projects(in_draft, direct, sh, work):
    in_draft("echo work > c")
    sh("mkdir ../elsewhere")
    done = direct.run([NETJAIL, "discard", ""], cwd=work / "elsewhere")
    assert stored(work), done.stdout


def test_discard_spares_what_another_project_left_out(direct, sh, netjail, work):
    direct.write("p.yaml", DRAFT)
    run = f"{NETJAIL} run --policy ~/p.yaml --name work --"
    sh(f"{run} touch results.log; mkdir ../other; cd ../other; {run} touch c")
    said = netjail("discard", cwd=work / "other")
    assert "/project " in netjail("drafts"), said


@pytest.mark.parametrize("is_set_aside", [False, True])
def test_a_stash_can_be_had_back(in_draft, sh, netjail, work, is_set_aside):
    sh("echo precious > src/a")
    in_draft("git stash -q; echo later > src/b; git stash -q; echo new > c")
    assert "--include .git" in netjail("apply")
    name = [in_draft("true").stderr.split()[-1]] if is_set_aside else []
    assert "# +precious" in netjail("diff", *name, "--include", ".git")
    netjail("apply", *name, "--include", ".git")
    sh("for x in $(git branch -l 'netjail/*'); do git stash apply -q $x; done")
    assert (sh("cat src/*"), stored(work)) == ("precious\nlater\n", [])


@pytest.mark.parametrize(
    "script",
    [
        "git switch -q --detach; echo 1 > src/a; git commit -qam Work; git switch -q main",
        "git worktree add -q --detach ~/w; cd ~/w; echo 1 > src/a; git commit -qam Work",
    ],
    ids=["left-behind", "worktree"],
)
def test_a_commit_on_no_branch_is_not_deleted_unlisted(in_draft, sh, netjail, script):
    in_draft(script, WORKSPACE)
    assert "left out: the commit " in netjail("diff")
    netjail("apply", "--include", ".git")
    assert sh("git show $(git branch -l 'netjail/*'):src/a") == "1\n"


def test_a_commit_that_the_jail_has_replaced_is_not_kept(in_draft, netjail, work):
    in_draft("""git switch -q --detach; git commit -q --allow-empty -m A; git switch -qc side
    git commit -q --allow-empty -m B; git commit -q --amend --allow-empty -m C
    git switch -q main""")
    assert ("left out" in netjail("apply"), stored(work)) == (False, [])


def test_a_full_disk_does_not_orphan_what_was_left_out(direct, jail, sh, netjail, project, work):
    state = work / ".local/state"
    sh("mkdir -p ~/.local/state; rm -r node_modules")
    kernel.mount("tmpfs", state, "tmpfs", options=f"size=2m,uid={direct.uid},gid={direct.gid}")
    try:
        sh("seq 2000 | sed s/^/f/ | xargs touch; git add .")  # for a large record
        jail.run("echo work > results.log", policy=DRAFT, cwd=project)
        assert "only what is left out" in netjail("drafts")
        sh("cat /dev/zero > ~/.local/state/filler || truncate -s -100K ~/.local/state/filler")
        assert "make room" in jail.run("true", policy=DRAFT, cwd=project).stderr
        sh("rm ~/.local/state/filler")
        assert "only what is left out" in netjail("drafts"), stored(work)
    finally:
        kernel.unmount(state)


def test_a_file_that_is_only_to_be_added_leaves_nothing_out(in_draft, netjail):
    in_draft("echo new > c; git add -N c")
    assert "left out" not in netjail("apply")


def test_a_branch_from_what_was_set_aside_keeps_its_files(in_draft, sh, netjail):
    in_draft("echo work > src/a; git commit -qam Work")
    netjail("apply", "--exclude", ".git")
    name = in_draft("true").stderr.split()[-1]
    netjail("apply", name, "--include", ".git", "--branch", "rescued")
    assert sh("git show rescued:src/a || git log --stat -1 rescued") == "work\n"


def test_discard_in_a_worktree_spares_the_project_around_it(in_draft, direct, sh, project, work):
    sh("echo .worktrees/ >> .git/info/exclude; git worktree add -q .worktrees/w")
    in_draft("echo work > c")
    in_draft("true", cwd=project / ".worktrees/w")
    done = direct.run([NETJAIL, "discard"], cwd=project / ".worktrees/w")
    assert stored(work), done.stdout


def test_discard_as_advised_spares_another_project(direct, sh, netjail, work):
    direct.write("p.yaml", DRAFT)
    run = f"{NETJAIL} run --policy ~/p.yaml --name work --"
    sh(f"{run} touch c results.log")
    assert "netjail discard work" in netjail("apply")
    sh(f"mkdir ../other; cd ../other; {run} touch precious")
    said = direct.run([NETJAIL, "discard", "work"], cwd=work / "project").stdout
    assert "/other " in netjail("drafts"), said


def test_popping_the_users_stash_leaves_nothing_out(in_draft, sh, netjail):
    sh("echo 1 > src/a; git stash -q; echo 2 > src/b; git stash -q")
    in_draft("git stash pop -q")
    assert "left out" not in netjail("apply")


def test_uncommitted_work_in_the_jails_worktree_is_listed(direct, sh, netjail):
    run = f"{NETJAIL} run --policy builtin:workspace -- sh -ec"
    sh(f"{run} 'git worktree add -q ../w; cd ../w; echo work > c; git add c'")
    said = netjail("apply")
    assert "left out" in said, sh(f"{run} 'ls ../w; git -C ../w status 2>&1 || true'")
