"""`apply` does what `diff` shows, overwrites nothing of the user's, and loses nothing."""

import os

import pytest

from tests.integration.drafts.test_in_a_draft import SUBMODULE
from tests.integration.drafts.tools import DRAFT, snapshot, stored
from tests.lab import NETJAIL, PYTHON, kernel

WORK = "echo 1 > src/a; git commit -qam Change; git branch extra; echo new > c; rm src/b"
PLANT = "touch $HOME/ran"


def test_commits_branches_and_files_cross(in_draft, sh, netjail, work):
    sh("echo staged > s; git add s")
    in_draft(f"git reset -q; {WORK}; chmod +x c; ln -s src/a link")
    assert "applied 4 changed files, 1 commit on extra, 1 commit on main" in netjail("apply")
    assert sh("git log --format=%s extra; git fsck; test -x c; cat link") == "Change\nFirst\n1\n"
    assert sh("git status --short") == "A  s\n D src/b\n?? c\n?? link\n"
    assert stored(work) == []


@pytest.mark.parametrize("switch", ["-c feature", "--detach"])
def test_the_project_follows_the_drafts_head(in_draft, sh, netjail, switch):
    in_draft(f"git switch -q {switch}; echo 1 > src/a; git commit -qam Change")
    assert "HEAD goes to" in netjail("diff")
    netjail("apply")
    assert (
        sh("git log --format=%s; git status --short; git log --format=%s main")
        == "Change\nFirst\nFirst\n"
    )


def test_a_first_commit_crosses(jail, sh, netjail, work):
    sh("git init -q ../empty")
    jail.run("touch a; git add a; git commit -qm A", policy=DRAFT, cwd=work / "empty")
    netjail("apply", cwd=work / "empty")
    assert sh("git log --format=%s; git status --short", cwd=work / "empty") == "A\n"


def test_a_folder_that_is_no_repository_works(in_draft, sh, netjail, project):
    sh("rm -r .git node_modules")
    in_draft("rm -r src; echo file > src; echo 1 > x.log; git init -q")
    assert "left out: .git/" in netjail("apply")
    assert sh("cat src x.log; test ! -e .git") == "file\n1\n"


def test_diff_shows_what_only_a_commit_holds(in_draft, netjail):
    in_draft("echo smuggled > c; git add c; git commit -qm A; git rm -q c; git commit -qm B")
    assert "# +smuggled\n" in netjail("diff")


def test_diff_says_when_a_branch_loses_commits(in_draft, netjail):
    in_draft("git commit -q --amend -m Other")
    assert "LOSES 1 commit" in netjail("diff")


def test_diff_marks_what_runs_unasked_and_keeps_text_as_text(in_draft, netjail):
    in_draft(
        r"""echo x | tee lefthook-local.yml .envrc2 > pre_commit.py
        echo pre_commit.py >> .git/info/exclude; echo '*' > .gitignore
        printf 'a\033[2Jb\r\342\200\256\n' > "$(printf 'c\n+\033d')"
        git commit -q --allow-empty -m "$(printf 'M\033[2J')"; ln -s ~/.profile link"""
    )
    shown = netjail("diff")
    for name in "lefthook-local.yml", "pre_commit.py":
        assert f"# ! {name}: git or its hooks may run this unasked" in shown
    assert "# ! link: a symbolic link to /" in shown
    assert all(line.isprintable() for line in shown.replace("\t", "").split("\n"))
    assert r"+a\x1b[2Jb\r\u202e" in shown


@pytest.mark.parametrize(
    "plant",
    [
        f"git config core.fsmonitor '{PLANT}'",
        f"printf '#!/bin/sh\\n{PLANT}' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit",
        f"git init -q src; git -C src config core.fsmonitor '{PLANT}'",
        f"""git init -q --bare src; cd src; git config core.bare false
        git config core.worktree .; git config core.fsmonitor '{PLANT}'""",
        f"""git init -q --bare e; git -C e config core.fsmonitor '{PLANT}'
        git -C e config core.bare false; echo gitdir: ../e > src/.git""",
        f"git init -q --bare .; git config -f config core.fsmonitor '{PLANT}'; rm -r .git",
        f"printf '#!/bin/sh\\n{PLANT}' > tools/hook",
    ],
)
def test_no_setting_or_hook_of_gits_crosses(in_draft, sh, netjail, work, plant):
    sh("mkdir tools; echo '#!/bin/sh' > tools/hook; chmod +x tools/hook")
    sh("ln -s ../../tools/hook .git/hooks/post-commit")
    in_draft(f"touch c; {plant}")
    assert "left out" in netjail("apply")
    sh("git status; git -C src status; git commit --allow-empty -m Mine")
    assert not (work / "ran").exists()


def test_a_forged_object_does_not_cross(in_draft, netjail, sh):
    in_draft(
        """echo good > c; git add c; git commit -qm A
        path() { git hash-object -w --stdin | sed 's#..#.git/objects/&/#'; }
        cp -f $(echo evil | path) $(echo good | path)"""
    )
    assert "commits cannot be read" in netjail("apply", status=125)
    netjail("apply", "--exclude", ".git")
    assert sh("git log --format=%s; cat c") == "First\ngood\n"


def test_a_tree_with_a_git_folder_does_not_cross(in_draft, netjail):
    in_draft(
        r"""tree=$(printf '040000 tree %s\t.git\n' $(git rev-parse HEAD:src) | git mktree)
        git branch evil $(git commit-tree -m Evil $tree)"""
    )
    assert "commits cannot be read" in netjail("diff", status=125)


def test_no_link_in_the_draft_or_the_project_is_followed(in_draft, sh, netjail, work):
    sh("mkdir ../outside; echo private > ../outside/a")
    in_draft(
        "rm -r src .git/refs; ln -s ~/outside src; ln -s ~/outside .git/refs; mkdir d; touch d/a"
    )
    assert "private" not in netjail("diff")
    sh("ln -s ../outside d")
    assert "is no folder in the project" in netjail("apply", status=1)
    sh("rm d")
    netjail("apply")
    assert snapshot(work / "outside") == {"a": (False, b"private\n")}


def test_what_is_left_out_stays_until_it_is_discarded(in_draft, sh, netjail, project, work):
    in_draft(
        "touch c; echo mine | tee x.log node_modules/lib/7; git tag v1; mkfifo pipe; echo 1 > .env"
    )
    said = netjail("apply")
    for name in (
        "x.log: the project ignores",
        "node_modules/ (1 file)",
        "refs/tags/v1",
        "pipe",
        ".env",
    ):
        assert f"left out: {name}" in said
    again = in_draft("test ! -e x.log")
    name = again.stderr.split()[-1]
    netjail("apply", name, "--include", "x.log", "--include", "node_modules", "--include", ".env")
    assert sh("cat x.log node_modules/lib/7 .env") == "mine\nmine\na-credential\n"
    netjail("discard")
    assert stored(work) == []


def test_what_the_policy_makes_read_only_does_not_cross(in_draft, netjail, project):
    in_draft("echo 1 | tee src/a c", policy="files: {draft: [.], read_only: [src]}")
    assert "src/a: the policy makes it read-only" in netjail("apply", "--include", "src")
    assert (project / "src/a").read_text() == "one\n"


@pytest.mark.parametrize(
    ("meanwhile", "conflict"),
    [
        ("echo 2 > src/a", "src/a: you have changed it too"),
        ("rm src/a", "src/a: you have removed it"),
        ("echo 2 > src/b", "src/b: you have changed it too"),
        ("echo 2 > c", "c: the project has one too"),
        ("mkdir c; touch c/x.log", "c: it is a folder"),
        ("git commit -q --allow-empty -m Mine", "the branch main: you have changed it too"),
        ("git branch extra/x", "the branch extra: its name clashes"),
        ("git switch -qc mine", "you have switched"),
        ("echo 2 > src/a; git add src/a; echo one > src/a", "src/a: you have staged"),
    ],
)
def test_a_conflict_changes_nothing(in_draft, sh, netjail, project, meanwhile, conflict):
    in_draft(WORK)
    sh(meanwhile)
    before = snapshot(project)
    assert conflict in netjail("diff")
    said = netjail("apply", status=1)
    assert (conflict in said, "--branch NAME" in said, snapshot(project)) == (True, True, before)


def test_git_merges_what_conflicts(in_draft, sh, netjail):
    in_draft(WORK)
    sh("echo mine > d; git add d; git commit -qm Mine")
    netjail("apply", "--branch", "agent")
    assert (
        sh("git merge -q --no-edit agent; cat src/* c d; git branch -l 'agent-*'")
        == "1\nnew\nmine\n  agent-extra\n"
    )


def test_a_conflicting_file_can_be_left_out(in_draft, sh, netjail):
    in_draft("echo 1 | tee src/a src/b")
    sh("echo mine > src/a")
    assert "src/a: you left it out" in netjail("apply", "--exclude", "src/a")
    assert in_draft("cat src/*").stdout == "mine\n1\n"


@pytest.mark.parametrize("step", range(1, 9))
def test_an_interrupted_apply_is_finished_by_the_next(in_draft, direct, sh, netjail, project, step):
    dying = f"""
import itertools, os, sys
from netjail.cli import main
steps = itertools.count(1)
def die(event, arguments):
    writes = event == "subprocess.Popen" and {{"update-index", "netjail apply"}} & set(arguments[1])
    if (event == "os.rename" or writes) and next(steps) == {step}:
        os._exit(9)
sys.addaudithook(die)
main()
"""
    in_draft(f"{WORK}; git switch -qc side; git add c; git commit -qm More")
    assert direct.run([PYTHON, "-P", "-c", dying, "apply"], cwd=project).returncode == 9
    netjail("apply")
    assert sh("git status -sb; git log --format=%s") == "## side\n D src/b\nMore\nChange\nFirst\n"


def test_a_full_disk_loses_nothing(jail, direct, sh, netjail, work):
    small = work / "small"
    small.mkdir()
    kernel.mount("tmpfs", small, "tmpfs", options=f"size=1m,uid={direct.uid},gid={direct.gid}")
    try:
        sh("echo old > a; head -c 600000 /dev/zero > filler", cwd=small)
        jail.run("head -c 600000 /dev/zero > a", policy=DRAFT, cwd=small)
        assert "No space left on device; make room" in netjail("apply", cwd=small, status=125)
        assert sh("ls -A; cat a; rm filler", cwd=small) == "a\nfiller\nold\n"
        netjail("apply", cwd=small)
        assert (small / "a").stat().st_size == 600000
    finally:
        kernel.unmount(small)


def test_a_closed_or_deep_draft_is_read_and_removed(in_draft, netjail, project, work):
    deep = "import os\nfor _ in range(1500): os.mkdir('d'); os.chdir('d')"
    in_draft(f'{PYTHON} -c "{deep}"; mkdir shut; echo 1 > shut/a; chmod 0 shut/a shut .')
    assert "too deep" in netjail("apply")
    assert (project / "shut/a").read_text() == "1\n"
    netjail("discard")
    assert stored(work) == []


def test_a_private_file_stays_private(in_draft, sh, netjail, project):
    sh("chmod 600 src/a")
    in_draft("echo 1 > src/a; chmod 4777 src/a; touch key; chmod 600 key")
    netjail("apply")
    assert [os.stat(project / x).st_mode & 0o7777 for x in ("src/a", "key")] == [0o700, 0o600]


def test_diff_can_be_cut_short(in_draft, sh):
    in_draft("seq 100000 > c")
    assert sh(f"{NETJAIL} diff 2>&1 | head -n 1").count("\n") == 1


def test_what_is_only_staged_is_listed(in_draft, netjail):
    in_draft("echo work | tee c d; echo more >> c; git add c d; rm c")
    said = netjail("apply")
    assert ("staged of c" in said, "staged of d" in said) == (True, False)


def test_a_branch_has_the_jails_last_state_and_says_what_it_lacks(in_draft, sh, netjail):
    sh("echo .trees >> .gitignore; git commit -qam Trees; git worktree add -q .trees/w")
    in_draft("echo 1 | tee src/a c x.log; git add .; git commit -qm A; echo one > src/a; rm c")
    assert "left out: x.log" in netjail("apply", "--branch", "j")
    assert sh("git show j:src/a; git ls-tree --name-only j c") == "one\n"


@pytest.mark.parametrize(
    ("files", "options"),
    [("read_only: [../lib]", []), ("", ["--exclude", "lib"]), ("", ["--exclude", "lib/.git"])],
)
def test_a_closed_repository_keeps_its_head(in_draft, sh, netjail, project, files, options):
    sh(SUBMODULE)
    policy = f"files: {{draft: [.], {files}}}"
    in_draft("git -C ../lib commit -q --allow-empty -m In; touch c", policy, cwd=project / "src")
    assert "left out: the commits of lib" in netjail("apply", *options)
    assert sh("git -C lib log --format=%s") == "Lib\n"


def test_read_only_holds_where_the_jail_started(in_draft, sh, netjail, project):
    in_draft(
        "echo 1 > a", f"files: {{draft: [.], read_only: [{project}/src]}}", cwd=project / "src"
    )
    netjail("apply")
    assert sh("cat src/a") == "one\n"


def test_an_ignored_clone_and_a_moved_one_stay_as_they_are(in_draft, sh, netjail):
    sh("git init -q x.log; git init -q own; echo 1 | tee x.log/f own/f")
    in_draft("echo 2 > x.log/f; mv own moved")
    netjail("apply")
    assert sh("cat x.log/f own/f") == "1\n1\n"


def test_settings_that_an_included_file_includes_do_not_cross(in_draft, sh, netjail):
    sh("git config -f src/inner include.path team; git config include.path ../src/inner")
    in_draft("git config -f src/team alias.planted status")
    assert "src/team: git runs it" in netjail("apply")


def test_a_sparse_checkout_stays_clean(in_draft, sh, netjail):
    sh("git switch -qc other; mkdir far; touch far/f; git add far; git commit -qm Far")
    sh("git switch -q main; git sparse-checkout set src")
    in_draft("git merge -q other")
    netjail("apply")
    assert sh("git status --short; git log --format=%s") == "Far\nFirst\n"


def test_odd_names_cross(in_draft, sh, netjail):
    sh("git branch config; git branch objects/x; git remote add o .; git fetch -q o")
    sh("git remote set-head o main; ln -s .env.example .env.test; git add .; git commit -qm Link")
    names = r"""':(top)x' -r 'a b' '*' "$(printf 'n\nl')" "$(printf '\377')" """
    in_draft(
        f'for n in {names}; do echo 1 > "./$n"; done; git add .; git commit -qm Odd; git gc -q'
    )
    netjail("diff")
    netjail("apply")
    assert sh("git status --short; git log -n1 --format=%s") == "Odd\n"


def test_a_branch_does_not_move_under_an_ignored_worktree(in_draft, sh, netjail):
    sh("echo .trees >> .gitignore; git commit -qam Trees; git worktree add -q .trees/w")
    in_draft("git commit -q --allow-empty -m Top")
    assert "left out" not in netjail("apply")
    in_draft("touch c; cd .trees/w; echo 1 > src/a; git commit -qam Work")
    assert "left out: the commits of .trees/w" in netjail("apply")
    assert sh("git -C .trees/w status --short; git log -n1 --format=%s w") == "Trees\n"
    netjail("apply", "--include", ".trees")
    assert sh("git -C .trees/w status --short; git log -n1 --format=%s w") == "Work\n"


def test_no_hook_crosses_through_a_link_above_its_folder(in_draft, sh, netjail, work):
    sh("git config core.hooksPath tools/hooks")
    in_draft(
        f"""mkdir -p e/hooks; printf '#!/bin/sh\\n{PLANT}' > e/hooks/pre-commit
        chmod +x e/hooks/pre-commit; ln -s e tools"""
    )
    netjail("apply")
    sh("git commit -q --allow-empty -m Mine")
    assert not (work / "ran").exists()


def test_a_submodule_that_the_jail_unregisters_stays(in_draft, sh, netjail):
    sh(SUBMODULE)
    sh("echo mine > lib/unsaved")
    before = sh("ls lib")
    in_draft("git submodule deinit -q -f lib")
    netjail("apply")
    assert sh("ls lib") == before


def test_a_diff_that_is_cut_short_leaves_no_scratch(in_draft, sh, work):
    in_draft("seq 100000 > c; git add c; git commit -qm C")
    sh(f"{NETJAIL} diff | head -n 1")
    assert not [x for x in os.listdir(stored(work)[0]) if x.startswith("scratch")]


def test_a_moved_project_is_named_as_the_cause(in_draft, sh, netjail, work):
    in_draft("echo 1 > src/a; git commit -qam Work")
    name = netjail("drafts").splitlines()[1].split()[0]
    sh("mv project moved", cwd=work)
    assert "is gone" in sh(f"{NETJAIL} apply {name} 2>&1 || true", cwd=work / "moved")


@pytest.mark.parametrize("command", ["drafts >/dev/full", "diff >&-"])
def test_output_that_fails_ends_in_no_traceback(in_draft, direct, project, command):
    in_draft("touch c")
    assert "Traceback" not in direct.run(f"{NETJAIL} {command}", cwd=project).stderr


def test_the_users_detached_commit_is_not_lost_unlisted(in_draft, sh, netjail):
    sh("""git init -q ../lib; git -C ../lib commit -q --allow-empty -m Lib
    git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm Lib
    cd lib; git switch -q --detach; echo mine > f; git add f; git commit -qm Precious""")
    in_draft("git submodule -q update")
    assert "HEAD in lib LOSES 1 commit" in netjail("diff")


def test_head_does_not_go_to_a_branch_that_the_user_has_deleted(in_draft, sh, netjail):
    sh("git branch old")
    in_draft("git switch -q old; echo work > c")
    sh("git branch -qd old")
    assert "HEAD of ." in netjail("apply", status=1)


def test_a_staged_change_that_the_jail_takes_back_is_not_left_staged(in_draft, sh, netjail):
    sh("echo mine > src/a; git add src/a")
    in_draft("git checkout -q HEAD -- src/a; echo work > src/b; git commit -qam Work")
    netjail("apply")
    assert sh("git status -s") == ""


def test_a_git_that_fails_is_noticed_though_the_caller_ignores_children(
    in_draft, direct, sh, project, work
):
    in_draft("git commit -q --allow-empty -m Work")
    sh("touch .git/refs/heads/main.lock")
    done = direct.run(["env", "--ignore-signal=CHLD", NETJAIL, "apply"], cwd=project)
    assert (done.returncode, bool(stored(work))) == (125, True), done.stdout
