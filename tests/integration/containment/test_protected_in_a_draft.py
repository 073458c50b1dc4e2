"""`apply` changes nothing that the policy protects, or that git runs."""

import pytest

from tests.integration.containment.tools import REPOSITORY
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
