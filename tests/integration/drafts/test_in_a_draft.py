"""The jail may do anything to its draft, and the project stays as it is."""

import json
import os
import re
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from netjail.linux import landlock
from tests.integration.containment.tools import PAUSE, paused
from tests.integration.drafts.tools import DRAFT, SECRET, WORKSPACE, snapshot, stored
from tests.lab import kernel, wait_until

SUBMODULE = """git init -q ../lib; git -C ../lib commit -q --allow-empty -m Lib
git config --global protocol.file.allow always; git submodule -q add ../lib lib
git commit -qm Add"""


def can_overlay(folder):
    """It needs user attributes, and a Landlock that sees the files of its layers."""
    with suppress(OSError):
        os.setxattr(folder, "user.test", b"")
        return kernel_version() >= (6, 7) and landlock.abi() > 0
    return False


def kernel_version():
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))


@pytest.fixture(params=["overlay", "copy"])
def mechanism(request, sh, project):
    """The kernel makes no overlay of a folder that has a mount in it."""
    if request.param == "copy":
        kernel.mount(project / "src", project / "src", flags=kernel.MS_BIND)
    yield request.param if can_overlay(project) else "copy"
    if request.param == "copy":
        kernel.unmount(project / "src")


def test_everyday_work_succeeds_and_stays_in_the_draft(in_draft, project, mechanism, work):
    before = snapshot(project)
    done = in_draft(
        """cat node_modules/lib/7; stat -f -c %T .
        echo new > c; git stash -qu; git stash pop -q; git clean -qfd; git mv src lib
        git commit -qm Move; git switch -qc other; git config my.key 1; git remote add o /nowhere
        git worktree add -q inner; mkdir .idea .vscode; echo true > .git/hooks/pre-push
        echo 8 > node_modules/lib/7; rm -r node_modules; mkdir node_modules; ls node_modules
        git gc -q; git fsck; fails touch ~/outside"""
    )
    assert done.stdout.startswith("7\n")
    assert ("overlay" in done.stdout) == (mechanism == "overlay")
    assert snapshot(project) == before
    assert "the project is unchanged, and its draft has" in done.stderr


def test_a_draft_with_no_change_goes_with_its_jail(in_draft, work):
    done = in_draft("git status --short; mkdir __pycache__ && touch __pycache__/x.log")
    assert (done.stdout, done.stderr, stored(work)) == ("", "", [])


def test_the_next_run_continues_and_says_so(in_draft, sh, netjail):
    in_draft("echo mine > c; rm src/b")
    sh("echo later > d; echo later > src/a")
    done = in_draft("cat c src/*; ls")
    assert done.stdout.split() == ["mine", "one", "c", "node_modules", "src"]
    assert "continuing the draft, which has 2 changed files" in done.stderr
    netjail("apply")
    done = in_draft("cat c d src/*")
    assert (done.stdout.split(), done.stderr) == (["mine", "later", "later"], "")


def test_work_survives_a_killed_netjail(jail, project, netjail):
    running = paused(jail, f"echo mine > c; {PAUSE}", policy=DRAFT, cwd=project)
    assert "is in use" in netjail("apply", status=125)
    assert "+mine" in netjail("diff")
    running.process.send_signal(signal.SIGKILL)
    running.finish()
    netjail("apply")
    assert (project / "c").read_text() == "mine\n"


def test_a_copy_that_a_crash_has_emptied_does_not_cross(in_draft, netjail, project, work):
    in_draft("touch c")
    copy = Path(f"{stored(work)[0]}/files{project}/src/a")
    times = copy.stat().st_atime_ns, copy.stat().st_mtime_ns
    copy.write_text("")
    os.utime(copy, ns=times)
    assert "a crash has emptied" in netjail("apply")
    assert (project / "src/a").read_text() == "one\n"


def test_two_named_drafts_run_at_once(jail, project, netjail):
    def start(name):
        script = f"echo {name} > {name}; {PAUSE}; ls"
        return paused(jail, script, policy=DRAFT, cwd=project, options=["--name", name])

    first, second = start("x"), start("y")
    again = jail.run("true", policy=DRAFT, cwd=project, options=["--name", "x"])
    assert (again.returncode, "is in use" in again.stderr) == (125, True)
    assert first.finish("\n").stdout.split() == ["node_modules", "src", "x"]
    assert second.finish("\n").stdout.split() == ["node_modules", "src", "y"]
    assert "several drafts; name one of x, y" in netjail("diff", status=125)
    assert [x.split()[0] for x in netjail("drafts").splitlines()] == ["DRAFT", "x", "y"]
    netjail("apply", "y")
    netjail("discard")
    assert [(project / x).exists() for x in "xy"] == [False, True]


def test_changes_outside_do_not_end_the_run(jail, project, sh):
    running = paused(
        jail, f"{PAUSE}; cat .env src/a; git log --format=%s", policy=DRAFT, cwd=project
    )
    sh(f"mkdir .idea; git worktree add -q ../other; echo {SECRET} > new; mv new .env")
    sh("echo 1 > src/a; git commit -qam Second; git gc -q")
    done = running.finish("\n")
    assert (done.returncode, done.stdout) == (0, "one\nFirst\n"), done.stderr


def test_a_commit_from_a_subfolder_crosses(in_draft, sh, netjail, project):
    done = in_draft("echo 1 > a; git commit -qam Change; ls -A ..", cwd=project / "src")
    assert ".env" not in done.stdout.split()
    netjail("apply", cwd=project / "src")
    assert sh("git log --format=%s; git status --short") == "Change\nFirst\n"


def test_a_commit_in_a_worktree_crosses(in_draft, sh, netjail, work):
    sh("git worktree add -q ../side")
    in_draft("echo 1 > src/a; git commit -qam Change", cwd=work / "side")
    netjail("apply", cwd=work / "side")
    assert sh("git log --format=%s; git status --short", cwd=work / "side") == "Change\nFirst\n"
    assert sh("git log --format=%s; git status --short") == "First\n"


@pytest.mark.parametrize("start", [".", "lib"])
def test_a_commit_in_a_submodule_crosses(in_draft, sh, netjail, project, start):
    sh(SUBMODULE)
    commit = "echo 1 > x; git add x; git commit -qm Inner"
    around = f"git submodule -q update; cd lib; {commit}; cd ..; git commit -qam Outer"
    in_draft(around if start == "." else commit, cwd=project / start)
    netjail("apply", cwd=project / start)
    assert sh("git -C lib log --format=%s; git -C lib status --short") == "Inner\nLib\n"
    assert sh("git status --short") == ("" if start == "." else " M lib\n")


def test_a_planted_git_file_shows_no_other_repository(jail, sh, work):
    sh(f"mkdir ../copy; echo 'gitdir: {work}/project/.git' > ../copy/.git")
    done = jail.run("git log", policy=DRAFT, cwd=work / "copy")
    assert (done.returncode, "does not name this folder" in done.stderr) == (125, True)


def test_the_projects_own_settings_run_nothing_outside(in_draft, sh, netjail, work):
    sh(f"printf '#!/bin/sh\\ntouch {work}/ran\\n' > ../plant; chmod +x ../plant")
    for hook in "reference-transaction", "post-index-change":
        sh(f"cp ../plant .git/hooks/{hook}")
    sh(f"git config core.fsmonitor {work}/plant; git config filter.x.clean {work}/plant")
    sh("echo '* filter=x' > .git/info/attributes; mkdir bin; cp ../plant bin/git")
    path = {"PATH": f"{work}/project/bin:/usr/bin:/bin"}
    in_draft(
        "rm -r .git/hooks bin/git .git/config; echo 1 > src/a; git commit -qam Change", env=path
    )
    netjail("diff", env=path)
    netjail("apply", env=path)
    assert not (work / "ran").exists()
    sh("git status")
    assert (work / "ran").exists()


def test_credentials_in_gits_folder_stay_out(in_draft, sh):
    sh(f"""git remote add origin https://me:{SECRET}@git.example.com/a; git remote add s ssh://git@h/a
    git config http.extraHeader 'Authorization: {SECRET}'; git config github.token {SECRET}
    git update-ref -m 'pull https://{SECRET}@git.example.com/a' refs/heads/x HEAD""")
    done = in_draft(f"git remote get-url origin; git remote get-url s; fails grep -rl {SECRET} .")
    assert done.stdout == "https://git.example.com/a\nssh://git@h/a\n"


def test_a_wildcard_hides_what_git_does_not_have(in_draft, sh, mechanism):
    sh(f"echo {SECRET} | tee src/.env.local big.log; mkdir big; seq 300 | (cd big; xargs touch)")
    sh(f"echo big/ >> .git/info/exclude; echo {SECRET} > big/.env; rm big.log")
    done = in_draft(
        f"fails grep -rl {SECRET} .; echo more >> .env.example; cat .env.example; ls big/1"
    )
    assert done.stdout == "example\nmore\nbig/1\n"


@pytest.mark.parametrize("files", ["draft: [.]", "write: [.]"])
def test_a_tracked_match_is_seen_only_as_git_has_it(in_draft, sh, files):
    sh(f"echo {SECRET} >> .env.example; git add -fN .env")
    policy = f'files: {{{files}, hide: ["**/.env*"]}}'
    assert in_draft("cat .env .env.example", policy=policy).stdout == "example\n"


def test_a_hidden_file_that_comes_later_stays_out(jail, sh, project):
    sh("rm .env")
    script = f"touch .env; rm .env; {PAUSE}; cat .env"
    running = paused(jail, script, policy=DRAFT, cwd=project)
    sh(f"echo {SECRET} > .env")
    assert running.finish("\n").stdout == ""


@pytest.mark.parametrize("can_follow", [True, False])
def test_a_jail_that_waits_for_a_later_file_cannot_read_it(jail, sh, project, can_follow):
    """The mask is always a moment late, and here it may never come."""
    tries = "cat .env.local; chmod 644 .env.local; ln .env.local other; cat other"
    running = paused(jail, f"{PAUSE}; {tries}; cat node_modules/lib/7", policy=DRAFT, cwd=project)
    masks = [*stored(project.parent)[0].glob("overlay/*/mask")]
    for mask in masks if not can_follow else ():
        mask.chmod(0o500)
    sh(f"echo {SECRET} > .env.local")
    assert running.finish("\n").stdout == "7\n"


def test_a_file_that_the_user_makes_meanwhile_is_not_in_the_way(jail, sh, project):
    script = f"{PAUSE}; git add -A; git status --short; echo mine > notes; cat notes"
    running = paused(jail, script, policy=DRAFT, cwd=project)
    sh("echo later > notes")
    masks = [*stored(project.parent)[0].glob("overlay/*/mask")]
    wait_until(lambda: all((mask / "notes").exists() for mask in masks), "the whiteout")
    assert running.finish("\n").stdout == "mine\n"


@pytest.mark.parametrize("clone", ["node_modules/lib/clone", "small.log", "--bare small.log"])
def test_credentials_in_an_ignored_clone_stay_out(in_draft, sh, clone, mechanism):
    url, folder = f"https://me:{SECRET}@git.example.com/a", clone.split()[-1]
    sh(f"""git clone -q --no-hardlinks . {clone}; cd {folder}; git remote set-url origin {url}
    git update-ref --create-reflog -m 'clone: from {url}' refs/heads/x HEAD""")
    done = in_draft(f"fails grep -rl {SECRET} .; cd {folder}; git remote get-url origin; git fsck")
    assert done.stdout == "https://git.example.com/a\n"


def test_commits_on_a_shallow_fetch_name_their_fix(in_draft, sh, netjail, work):
    sh("git init -q ../far; for n in 1 2; do git -C ../far commit -q --allow-empty -m $n; done")
    done = in_draft(f"git fetch -q --depth 1 file://{work}/far main:far")
    assert "git fetch --unshallow" in done.stderr
    in_draft(f"git fetch -q --unshallow file://{work}/far main")
    netjail("apply")
    assert sh("git log --format=%s far") == "2\n1\n"


def test_a_continued_draft_follows_a_policy_that_hides_more(in_draft):
    assert in_draft("touch c; cat .env", policy="files: {draft: [.]}").stdout == f"{SECRET}\n"
    in_draft("fails cat .env")


def test_a_secrets_file_has_its_placeholder(in_draft):
    policy = "files: {draft: [.]}\nsecrets: {KEY: {hosts: [a.example.com], from_file: .env}}"
    done = in_draft("cat .env", policy=policy)
    assert (done.stdout.startswith("netjail_"), done.stderr) == (True, "")


def test_no_jail_sees_the_drafts_or_changes_netjails_settings(in_draft, jail, work):
    in_draft("touch c")
    done = jail.run("ls -A ~/.local/state/netjail; touch ~/.config/netjail/x || mv ~/.config ~/c")
    assert (done.stdout, done.returncode) == ("", 1)
    assert os.listdir(work / ".config/netjail") == []


@pytest.mark.parametrize(
    ("ceiling", "status"),
    [("{write: [.]}", 0), ("{draft: [.]}", 0), ("{write: [src]}", 125), ("{write: []}", 125)],
)
def test_a_ceiling_bounds_a_draft(jail, direct, project, ceiling, status):
    text = f"files: {ceiling[:-1]}, hide: [.env, node_modules/lib/7]}}"
    options = ["--ceiling", direct.write("ceiling.yaml", text)]
    script = "touch c; cat .env node_modules/lib/[67]; true"
    done = jail.run(script, policy="files: {draft: [.]}", options=options, cwd=project)
    assert (done.returncode, done.stdout) == (status, "" if status else "6\n"), done.stderr
    assert not (project / "c").exists()


def test_a_ceilings_draft_holds_for_any_policy(jail, direct, project):
    options = ["--ceiling", direct.write("ceiling.yaml", "files: {draft: [.]}")]
    assert jail.run("touch c", options=options, cwd=project).returncode == 0
    assert jail.run("touch c", options=[*options, "--write", "."], cwd=project).returncode == 125
    assert not (project / "c").exists()


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ('{draft: ["~"]}', "cannot be made of your home"),
        ("{draft: [missing]}", "is no folder"),
        ("{draft: [.], write: [src]}", "lies in a draft"),
        ("{draft: [link]}", "is a symbolic link"),
    ],
)
def test_what_cannot_be_drafted_stops_the_run(jail, sh, project, files, cause):
    sh("ln -s src link")
    done = jail.run("true", policy=f"files: {files}", cwd=project)
    assert (done.returncode, cause in done.stderr) == (125, True), done.stderr


def test_a_newer_format_is_left_alone(in_draft, jail, netjail, project, work):
    in_draft("touch c")
    record = stored(work)[0] / "draft.json"
    fields = json.loads(record.read_text())
    assert fields["version"] == 1
    record.write_text(json.dumps(fields | {"version": 2}))
    assert "a newer netjail" in netjail("apply", status=125)
    assert jail.run("true", policy=DRAFT, cwd=project).returncode == 125
    assert record.exists()


@pytest.mark.usefixtures("root")
def test_root_leaves_a_users_files_theirs(in_draft, netjail, project):
    in_draft("echo 1 > src/a; mkdir new; touch new/c; cat node_modules/lib/1", as_root=True)
    netjail("apply", as_root=True)
    owners = {(project / x).stat().st_uid for x in (".", "src/a", "new", "new/c")}
    assert len(owners) == 1


def test_a_credential_store_in_gits_folder_stays_out(in_draft, sh):
    sh("git config credential.helper 'store --file .git/credentials'")
    sh(f"echo url=https://me:{SECRET}@git.example.com | git credential approve")
    assert in_draft(f"grep -rl {SECRET} . || true", WORKSPACE).stdout == ""


def test_another_tools_file_in_gits_folder_can_be_listed(in_draft, sh):
    sh("mkdir .git/tool; echo key > .git/tool/key")
    policy = "files: {draft: [.], read_only: [.git/tool]}"
    assert in_draft("cat .git/tool/key", policy).stdout == "key\n"


def test_a_work_tree_within_its_git_folder_is_refused(jail, sh, work):
    sh("git clone -q --bare . ../bare; git -C ../bare worktree add -q main")
    done = jail.run("true", policy=DRAFT, cwd=work / "bare/main")
    assert (done.returncode, "git worktree move" in done.stderr) == (125, True), done.stderr


def test_any_package_can_be_moved_beside_many_small_ignored_folders(in_draft, sh):
    sh("""echo __pycache__/ >> .gitignore
    for p in $(seq 60); do mkdir -p p$p/__pycache__; touch p$p/m.py
    (cd p$p/__pycache__; seq 99 | xargs touch); done; git add .; git commit -qm More""")
    in_draft("for p in $(seq 60); do git mv p$p q$p; done")


@pytest.mark.parametrize("clone", ["small.log", "node_modules/clone"])
def test_an_ignored_clone_has_only_gits_own_names(in_draft, sh, clone):
    sh(f"git init -q {clone}; echo https://me:{SECRET}@example.com > {clone}/.git/credentials")
    assert SECRET not in in_draft(f"cat {clone}/.git/credentials || true", WORKSPACE).stdout


def test_a_clean_project_is_clean_to_gits_plumbing(in_draft, sh):
    sh("sleep 1; git status -s; git diff-index --quiet HEAD")
    in_draft("git diff-index --quiet HEAD")
