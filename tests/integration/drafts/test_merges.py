"""A merge or a rebase under way, the user's or the jail's, loses no work."""

import pytest

from tests.integration.drafts.tools import stored
from tests.lab import NETJAIL

# main and side disagree on src/a, and so do main and other.
DIVERGED = """for x in side other; do git switch -qc $x main; echo $x > src/a; echo $x > $x.txt
    git add .; git commit -qm $x; done
    git switch -q main; echo main > src/a; git commit -qam main"""
FORK = """git switch -qc other; echo other > src/a; git commit -qam Other; git switch -q main
echo main > src/a; git commit -qam Main"""


def test_a_stopped_rebase_is_not_applied_until_it_is_finished(in_draft, sh, netjail):
    sh(f"{FORK}; echo precious > src/b")
    in_draft("fails git rebase --autostash other")
    assert "the jail stopped in a merge or a rebase" in netjail("apply", status=1)
    netjail("apply", "--branch", "j", status=125)
    in_draft("echo both > src/a; git add src/a; git -c core.editor=true rebase --continue")
    netjail("apply")
    assert sh("git log --format=%s; cat src/*") == "Main\nOther\nFirst\nboth\nprecious\n"


def test_files_are_not_applied_into_the_users_rebase(in_draft, direct, sh, project, work):
    sh(FORK)
    in_draft("echo work > src/b")
    sh("! git rebase other")
    done = direct.run([NETJAIL, "apply"], cwd=project)
    sh("git rebase --abort")
    assert (done.returncode, bool(stored(work))) == (1, True), sh("cat src/b")


@pytest.mark.parametrize(
    ("begin", "end", "log"),
    [
        ("merge", "echo both > src/a; git commit -qam Merge", "Merge"),
        ("merge", "git checkout --ours src/a; git commit -qam Merge", "Merge"),
        ("merge", "git merge --abort", "Main"),
        (
            "rebase",
            "echo both > src/a; git add -u; git -c core.editor=true rebase --continue",
            "Main",
        ),
    ],
)
def test_the_jail_can_end_the_users_operation(in_draft, sh, netjail, begin, end, log):
    sh(f"{FORK}; ! git {begin} other")
    inside = in_draft(f"{end} > /dev/null; git status; git rev-parse HEAD").stdout
    assert "your merge or rebase ends" in netjail("diff")
    netjail("apply")
    assert sh("git status; git rev-parse HEAD") == inside
    assert sh("git log -n1 --format=%s") == f"{log}\n"


def test_the_jail_can_resolve_a_conflict_for_the_user_to_commit(in_draft, sh, netjail):
    sh(f"{FORK}; ! git merge other")
    in_draft("echo both > src/a")
    netjail("apply")
    assert sh("git commit -qam Merge; git show HEAD:src/a HEAD^2:src/a") == "both\nother\n"


def test_a_second_merge_does_not_pass_for_the_users(in_draft, sh, netjail):
    sh(f"{DIVERGED}; ! git merge -q side")
    in_draft("""git status -s; git merge --abort
    fails git merge -q other; echo both > src/a; git add src/a""")
    assert "the jail stopped in a merge" in netjail("apply", status=1)


def test_the_jail_can_end_a_series_of_picks(in_draft, sh, netjail):
    sh(f"""{DIVERGED}; git switch -q side
    echo 2 > two; git add two; git commit -qm Two; git switch -q main
    ! git cherry-pick main..side; echo both > src/a; git commit -qam Picked""")
    in_draft("git cherry-pick --continue")
    netjail("apply")
    assert "in progress" not in sh("git status")


def test_a_conflict_of_a_stash_that_the_jail_resolves_is_resolved(in_draft, sh, netjail):
    sh("echo 1 > src/a; git stash -q; echo 2 > src/a; git commit -qam Two; ! git stash pop -q")
    in_draft("git checkout -q --ours src/a; echo work > src/b; git commit -qam Work")
    netjail("apply")
    assert sh("git status -s") == ""


def test_the_jail_can_abort_the_users_merge_at_once(in_draft, sh):
    sh(f"{DIVERGED}; ! git merge -q side")
    in_draft("git merge --abort")


def test_the_users_autostash_of_a_closed_file_survives(in_draft, sh, netjail):
    sh(f"{DIVERGED}; echo mine > src/b; ! git rebase -q --autostash side")
    policy = "files: {draft: [.], read_only: [src/b]}"
    in_draft("echo both > src/a; git add src/a; GIT_EDITOR=true git rebase --continue", policy)
    said = netjail("apply")
    assert "mine" in sh("cat src/b; git stash list -p"), said


def test_the_users_autostash_is_listed_below_the_jails_stash(in_draft, sh, netjail):
    sh(f"{DIVERGED}; echo mine > src/b; ! git merge -q --autostash side")
    in_draft("git reset -q --hard; echo try > src/a; git stash -q; git stash list -p | grep mine")
    said = netjail("apply", "--include", ".git")
    assert "mine" in sh("cat src/b; git log -p --all; git stash list -p"), said
