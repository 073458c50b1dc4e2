"""`apply` changes nothing that the policy protects, or that git runs."""

import pytest

from tests.integration.containment.tools import REPOSITORY, SECRET
from tests.lab import NETJAIL

DRAFT = "files: {draft: [.]}"


@pytest.mark.parametrize("key", ["read_only", "hide"])
def test_apply_replaces_no_link_that_the_policy_lists(run, sh, direct, project, key):
    sh(f"{REPOSITORY}; echo mine > shared; ln -s shared .envrc")
    done = run("rm -f .envrc; echo planted > .envrc", f"files: {{draft: [.], {key}: [.envrc]}}")
    assert done.returncode == 0, done.stderr
    direct.run([NETJAIL, "apply"], cwd=project)
    assert (project / ".envrc").read_text() == "mine\n"


def test_apply_replaces_no_link_on_the_way_to_a_read_only_file(run, sh, direct, project):
    sh(f"{REPOSITORY}; mkdir tools; echo mine > tools/tasks.json; ln -s tools .vscode")
    script = "rm .vscode; mkdir .vscode; echo planted > .vscode/tasks.json"
    done = run(script, "files: {draft: [.], read_only: [.vscode/tasks.json]}")
    assert done.returncode == 0, done.stderr
    direct.run([NETJAIL, "apply"], cwd=project)
    assert (project / ".vscode/tasks.json").read_text() == "mine\n"


def test_apply_writes_in_no_read_only_git_folder_of_a_worktree(run, sh, direct, project, work):
    sh(f"{REPOSITORY}; git worktree add -q ../other")
    policy = "files: {draft: [.], read_only: [~/project/.git]}"
    done = run("git branch planted", policy, cwd=work / "other")
    assert done.returncode == 0, done.stderr
    direct.run([NETJAIL, "apply"], cwd=work / "other")
    assert not (project / ".git/refs/heads/planted").exists()


def test_apply_writes_in_no_project_that_is_read_only_as_a_whole(run, sh, direct, project):
    sh(REPOSITORY)
    run("touch planted", "files: {draft: [.], read_only: [.]}")
    direct.run([NETJAIL, "apply"], cwd=project)
    assert not (project / "planted").exists()


def test_apply_removes_no_empty_read_only_folder(run, sh, direct, project):
    sh(f"{REPOSITORY}; mkdir -p app/plugins; touch app/main")
    done = run("rm -r app; touch app", "files: {draft: [.], read_only: [app/plugins/]}")
    assert done.returncode == 0, done.stderr
    direct.run([NETJAIL, "apply"], cwd=project)
    assert (project / "app/plugins").is_dir()


def test_the_fsmonitor_hook_is_left_out(run, sh, direct, project):
    sh(f"""{REPOSITORY}; mkdir tools; echo mine > tools/watch; git add tools; git commit -qm Watch
    git config core.fsmonitor tools/watch""")
    assert run("echo planted > tools/watch", DRAFT).returncode == 0
    direct.run([NETJAIL, "apply"], cwd=project)
    assert (project / "tools/watch").read_text() == "mine\n"


@pytest.mark.parametrize("more", ["", ", read_only: [.git/hooks/]"], ids=["plain", "read_only"])
def test_apply_replaces_no_folder_that_a_hook_leaves_by_dots(run, sh, direct, project, more):
    sh(f"""{REPOSITORY}; mkdir -p bin tools .git/hooks; touch bin/x; echo mine > tools/hook
    ln -s "$PWD/bin/../tools/hook" .git/hooks/pre-commit""")
    work = "mkdir -p e/bin e/tools; touch e/bin/x; echo planted > e/tools/hook; rm -r bin"
    done = run(f"{work}; ln -s e/bin bin", f"files: {{draft: [.]{more}}}")
    assert done.returncode == 0, done.stderr
    direct.run([NETJAIL, "apply"], cwd=project)
    assert (project / ".git/hooks/pre-commit").read_text() == "mine\n"


def test_a_hook_is_left_out_that_hidden_settings_of_the_users_name(run, sh, direct, project):
    sh(f"""{REPOSITORY}; git config -f local.gitconfig core.hooksPath h
    git config --global 'includeIf.gitdir:~/project/.path' '~/project/local.gitconfig'""")
    done = run("mkdir h; touch h/pre-commit", "files: {draft: [.], hide: [local.gitconfig]}")
    assert done.returncode == 0, done.stderr
    direct.run([NETJAIL, "apply"], cwd=project)
    assert not (project / "h/pre-commit").exists()


def test_no_further_branch_is_written_where_the_policy_protects(run, sh, direct, project):
    sh(REPOSITORY)
    policy = "files: {draft: [.], read_only: [.git/refs/heads/fix-release]}"
    assert run("git branch release", policy).returncode == 0
    direct.run([NETJAIL, "apply", "--branch", "fix"], cwd=project)
    assert not (project / ".git/refs/heads/fix-release").exists()


def test_a_read_only_project_stays_so_when_the_ceiling_drafts_it(sh, direct, project, under):
    sh(f"{REPOSITORY}; echo mine > Makefile")
    words = ["--policy", direct.write("p.yaml", "files: {read_only: [.]}"), *under("{draft: [.]}")]
    direct.run([NETJAIL, "run", *words, "--", "sh", "-c", "echo x > Makefile"], cwd=project)
    direct.run([NETJAIL, "apply"], cwd=project)
    assert (project / "Makefile").read_text() == "mine\n"


@pytest.mark.parametrize("file", ["h/pre-commit", ".envrc"])
def test_hooks_and_ignored_files_stay_out_with_a_hidden_git_folder(run, sh, direct, project, file):
    sh(f"{REPOSITORY}; git config core.hooksPath h; echo .envrc > .gitignore")
    done = run(f"mkdir h; touch {file}", "files: {draft: [.], hide: [.git]}")
    assert done.returncode == 0, done.stderr
    direct.run([NETJAIL, "apply"], cwd=project)
    assert not (project / file).exists(), done.stderr


def test_a_worktrees_commits_cross_with_read_only_hooks(run, sh, direct, work):
    sh(f"{REPOSITORY}; git worktree add -q ../other")
    policy = "files: {draft: [.], read_only: [.git/hooks/, .git/config]}"
    done = run("git commit -q --allow-empty -m Work", policy, cwd=work / "other")
    assert "1 commit" in done.stderr, done.stderr


@pytest.mark.parametrize("file", ["config.worktree", "worktrees/other/config.worktree"])
def test_no_settings_of_a_bare_repository_cross(run, sh, direct, project, work, file):
    sh(f"""{REPOSITORY}; git clone -q --bare . inner.git
    git -C inner.git worktree add -q ~/other; git -C ~/other sparse-checkout set a""")
    done = run(f"git config -f inner.git/{file} core.editor 'touch ~/ran; false'", DRAFT)
    assert done.returncode == 0, done.stderr
    said = direct.run([NETJAIL, "apply"], cwd=project).stdout
    where = work / "other" if "/" in file else project / "inner.git"
    direct.run("env -u GIT_EDITOR git tag -a probe", cwd=where)
    assert not (work / "ran").exists(), said


def test_a_hook_that_a_bare_repository_names_is_left_out(run, sh, direct, project):
    sh(f"{REPOSITORY}; git init -q --bare inner.git; git -C inner.git config core.hooksPath ../h")
    assert run("mkdir h; touch h/update", DRAFT).returncode == 0
    assert "left out: h/" in direct.run([NETJAIL, "apply"], cwd=project).stdout


def run_and_apply(run, direct, project, script):
    done = run(f"set -e; {script}", DRAFT)
    assert done.returncode == 0, done.stderr
    direct.run([NETJAIL, "apply"], cwd=project)


def test_a_bare_repository_gets_no_settings_in_two_steps(run, sh, direct, project, work):
    """A worktree needs no HEAD in its common folder, but netjail knows the folder by that."""
    sh(f"""{REPOSITORY}; git clone -q --bare . mirror.git
    git -C mirror.git worktree add -q ~/other""")
    run_and_apply(run, direct, project, "rm mirror.git/HEAD")
    script = f"git config -f mirror.git/config core.fsmonitor 'touch {work}/ran; false'"
    run_and_apply(run, direct, project, script)
    direct.run("git status", cwd=work / "other")
    assert not (work / "ran").exists()


def test_a_bare_repository_does_not_lose_its_settings(run, sh, direct, project):
    sh(f"{REPOSITORY}; git clone -q --bare . mirror.git")
    run_and_apply(run, direct, project, "rm mirror.git/config")
    assert (project / "mirror.git/config").exists()


def test_the_hook_of_a_clone_with_a_separate_git_folder_is_left_out(run, sh, direct, project, work):
    sh(f"""{REPOSITORY}; git init -q --separate-git-dir ~/lib.git lib; mkdir lib/h
    printf '#!/bin/sh\\n' > lib/h/pre-commit; chmod +x lib/h/pre-commit
    git -C lib config core.hooksPath h""")
    run_and_apply(run, direct, project, f"echo 'touch {work}/ran' >> lib/h/pre-commit")
    direct.run("git commit -q --allow-empty -m Mine", cwd=project / "lib")
    assert not (work / "ran").exists()


def test_a_bare_clone_that_git_does_not_track_keeps_no_password(run, sh):
    sh(f"""{REPOSITORY}; git init -q --bare mirror.git
    git -C mirror.git remote add origin https://me:{SECRET}@git.example/x""")
    assert SECRET not in run("cat mirror.git/config", DRAFT).stdout


def test_a_continued_draft_keeps_no_names_of_a_folder_that_is_now_hidden(run, sh):
    sh(f"{REPOSITORY}; mkdir -p private/{SECRET}; touch private/{SECRET}/a")
    assert run("touch new", DRAFT).returncode == 0
    assert SECRET not in run("find private", "files: {draft: [.], hide: [private]}").stdout


def test_settings_that_the_users_include_from_a_plain_folder_are_left_out(run, sh, direct, project):
    sh("rm -rf .git; touch team; git config --global include.path ~/project/team")
    run_and_apply(run, direct, project, "git config -f team core.pager planted")
    assert "planted" not in direct.run("git config core.pager").stdout
