"""The root that netjail's git runs in has no more than the jail saw, and all that git needs."""

import os

import pytest

from netjail.linux import calls
from tests.integration.containment.tools import REPOSITORY, SECRET
from tests.lab import NETJAIL

DRAFT = "files: {draft: [.]}"
HIDING = "files: {draft: [.], hide: [~/.aws]}"
IN_OPEN = 0x20
QUOTED = f"printf '[core]\\nbare = {SECRET}\\n'"


def plant(run, script, more):
    done = run(f"set -e; {script}", f"files: {{write: [.], {more}}}")
    assert done.returncode == 0, done.stderr


# ---- Ways round ----


def test_a_planted_store_uncovers_no_hidden_folder(run, sh):
    sh(f"{REPOSITORY}; {QUOTED} > ~/.aws/settings")
    script = "echo ~/.aws > .git/objects/info/alternates; git config include.path ~/.aws/settings"
    plant(run, script, "hide: [~/.aws]")
    assert SECRET not in run("true", "files: {draft: [.], hide: [~/.aws]}").stderr


def test_a_planted_commondir_uncovers_no_hidden_clone(run, sh):
    sh(f"{REPOSITORY}; git init -q private; echo {SECRET} > private/.git/packed-refs")
    plant(run, "echo ../private/.git > .git/commondir", "hide: [private]")
    assert SECRET not in run("true", "files: {draft: [.], hide: [private]}").stderr


@pytest.mark.parametrize("key", ["hide", "read_only"])
def test_apply_writes_in_no_protected_folder_that_is_named_like_gits(run, sh, direct, project, key):
    sh(f"{REPOSITORY}; mkdir -p app/logs")
    more = f"{key}: [app/logs]"
    plant(run, "rm -r .git/logs; mv .git/* app; rm -r .git; echo 'gitdir: app' > .git", more)
    work = "git -c core.logAllRefUpdates=false branch planted"
    done = run(work, f"files: {{draft: [.], {more}}}")
    assert done.returncode == 0, done.stderr
    direct.run([NETJAIL, "apply"], cwd=project)
    assert not list((project / "app/logs").rglob("*"))


def test_apply_moves_no_read_only_branch(run, sh, direct, project):
    sh(REPOSITORY)
    before = (ref := project / ".git/refs/heads/main").read_text()
    policy = "files: {draft: [.], read_only: [.git/refs/heads/main]}"
    assert run("git commit -q --allow-empty -m Work", policy).returncode == 0
    direct.run([NETJAIL, "apply"], cwd=project)
    assert ref.read_text() == before


def test_apply_takes_a_branch_beside_a_read_only_one(run, sh, direct, project):
    sh(REPOSITORY)
    policy = "files: {draft: [.], read_only: [.git/refs/heads/main]}"
    assert run("git switch -qc work; git commit -q --allow-empty -m Work", policy).returncode == 0
    direct.run([NETJAIL, "apply"], cwd=project).check_returncode()
    assert direct.run("git log -1 --format=%s work", cwd=project).stdout == "Work\n"


def test_a_new_branch_is_not_written_where_the_policy_protects(run, sh, direct, project):
    sh(REPOSITORY)
    assert run("touch new", "files: {draft: [.], read_only: [.git/refs]}").returncode == 0
    done = direct.run([NETJAIL, "apply", "--branch", "work"], cwd=project)
    assert "the policy makes it read-only" in done.stderr
    assert not (project / ".git/refs/heads/work").exists()


@pytest.mark.parametrize("password", ["b-token", "c-token"])
def test_a_jail_cannot_spell_out_a_password_in_hidden_settings(run, sh, direct, project, password):
    """Its own settings ask about the hidden ones. A probe that is ignored would not cross."""
    sh(f"{REPOSITORY}; git remote add origin https://me:{password}@git.example/x")
    script = r"""mkdir mine; cp -r .git/HEAD .git/objects .git/refs mine
    echo ../mine > .git/commondir
    printf '[core]\nrepositoryformatversion = 0\n[include]\npath = ../.git/config\n' > mine/config
    for x in a b c d; do
        echo probe-$x > rules-$x; printf '[core]\nexcludesFile = %s\n' $PWD/rules-$x > if-$x
        printf '[includeIf "hasconfig:remote.*.url:https://me:%s*/**"]\npath = ../if-%s\n' \
            $x $x >> mine/config
    done"""
    plant(run, script, "hide: [.git/config]")
    done = run("touch probe-b probe-c", "files: {draft: [.], hide: [.git/config]}")
    assert done.returncode == 0, done.stderr
    direct.run([NETJAIL, "apply"], cwd=project).check_returncode()
    assert sorted(x.name for x in project.glob("probe-*")) == ["probe-b", "probe-c"]


def test_git_quotes_no_hidden_file_among_the_hooks(run, sh):
    sh(f"{REPOSITORY}; mkdir -p .git/hooks; {QUOTED} > .git/hooks/deploy.ini")
    plant(run, "git config include.path hooks/deploy.ini", "hide: [.git/hooks]")
    assert SECRET not in run("true", "files: {draft: [.], hide: [.git/hooks]}").stderr


def test_settings_in_the_project_that_the_users_include_uncover_nothing(run, sh):
    sh(f"""{REPOSITORY}; {QUOTED} > ~/.aws/settings; touch team.gitconfig
    git config --global 'includeIf.gitdir:~/project/.path' '~/project/team.gitconfig'""")
    plant(run, "git config -f team.gitconfig include.path ~/.aws/settings", "hide: [~/.aws]")
    assert SECRET not in run("true", "files: {draft: [.], hide: [~/.aws]}").stderr


def test_the_main_work_trees_settings_uncover_nothing_for_a_worktree(run, sh, work):
    sh(f"""{REPOSITORY}; {QUOTED} > ~/.aws/settings; touch team.gitconfig
    git worktree add -q ../other
    git config --global 'includeIf.gitdir:~/project/.path' '~/project/team.gitconfig'""")
    plant(run, "git config -f team.gitconfig include.path ~/.aws/settings", "hide: [~/.aws]")
    assert SECRET not in run("true", HIDING, cwd=work / "other").stderr


def test_settings_in_the_project_uncover_nothing_when_commits_are_read(run, sh):
    sh(f"""{REPOSITORY}; {QUOTED} > ~/.aws/settings; touch team.gitconfig
    git config --global include.path '~/project/team.gitconfig'""")
    plant(run, "git config -f team.gitconfig include.path ~/.aws/settings", "hide: [~/.aws]")
    assert SECRET not in run("true", HIDING).stderr


def test_a_planted_store_tells_no_name_in_a_hidden_folder(run, sh):
    sh(f"{REPOSITORY}; mkdir ~/.aws/{SECRET}; ln -s {SECRET} ~/.aws/current")
    plant(run, "echo ~/.aws/current > .git/objects/info/alternates", "hide: [~/.aws]")
    assert SECRET not in run("true", HIDING).stderr


def test_a_planted_store_opens_no_terminal_of_the_hosts(run, sh, project):
    sh(REPOSITORY)
    keyboard, terminal = os.openpty()
    try:
        os.fchown(terminal, project.stat().st_uid, -1)  # as a terminal of the user is
        name = os.ttyname(terminal)
        assert run(f"test -e {name}", DRAFT).returncode == 1  # the jail has no such terminal
        script = f"echo /dev/pts > .git/objects/info/alternates; git config include.path {name}"
        plant(run, script, "hide: [~/.aws]")
        os.write(keyboard, f"[core]\nbare = {SECRET}\n\x04".encode() * 8)
        done = run("true", DRAFT)
    finally:
        os.close(keyboard)
        os.close(terminal)
    assert SECRET not in done.stderr, done.stderr


def test_apply_quotes_no_hidden_settings_of_the_users(run, sh, direct, project):
    sh(f"{REPOSITORY}; git config --global url.https://{SECRET}@git.example/.insteadOf ex:")
    script = """echo a > a; touch -d tomorrow a; git add a
    git -c user.name=J -c user.email=j@x.example commit -qm A
    git config core.attributesFile '~/.gitconfig'
    echo 'a working-tree-encoding' > .git/info/attributes"""
    plant(run, script, "hide: [~/.gitconfig]")
    work = """rm .git/info/attributes; echo b > b; git add b
    git -c user.name=J -c user.email=j@x.example commit -qm B"""
    done = run(work, "files: {draft: [.], hide: [~/.gitconfig]}")
    assert done.returncode == 0, done.stderr
    done = direct.run([NETJAIL, "apply"], cwd=project)
    assert SECRET not in done.stderr, done.stderr


def test_a_jail_cannot_test_guesses_at_hidden_settings_of_the_users(run, sh, direct, project):
    """Were their lines taken for ignore rules, the right guess would not cross."""
    sh(f"{REPOSITORY}; git config --global sendemail.smtpPass b-token")
    plant(run, "git config core.excludesFile '~/.gitconfig'", "hide: [~/.gitconfig]")
    guesses = r"""for x in a b c; do touch "$(printf '\tsmtpPass = %s-token' $x)"; done"""
    assert run(guesses, "files: {draft: [.], hide: [~/.gitconfig]}").returncode == 0
    direct.run([NETJAIL, "apply"], cwd=project).check_returncode()
    assert len(list(project.glob("*-token"))) == 3


@pytest.mark.parametrize(
    "script",
    [
        "echo ~/.ssh/folder > .git/objects/info/alternates",
        "git config include.path '~/.ssh/id_ed25519'",
        "echo ~/.ssh/folder > .git/commondir",
    ],
    ids=["store", "include", "commondir"],
)
def test_a_pointer_tells_no_name_behind_a_trusted_link_that_is_hidden(run, sh, script):
    sh(f"""{REPOSITORY}; mkdir -p ~/.ssh/{SECRET}; touch ~/.ssh/{SECRET}/key
    ln -s {SECRET} ~/.ssh/folder; ln -s {SECRET}/key ~/.ssh/id_ed25519""")
    plant(run, script, "hide: [~/.ssh]")
    done = run("true", "files: {draft: [.], hide: [~/.ssh]}")
    assert SECRET not in done.stderr, done.stderr


def test_settings_in_the_project_uncover_nothing_once_its_git_is_moved(run, sh):
    sh(f"""{REPOSITORY}; git config -f ~/private user.name {SECRET}; touch team.gitconfig
    git config --global include.path '~/project/team.gitconfig'""")
    policy = "files: {write: [.], home: temporary}"
    run("git config -f team.gitconfig include.path '~/private'", policy)
    assert SECRET not in run("git config user.name; mv .git old", policy).stdout
    done = run("git config user.name", policy)
    assert SECRET not in done.stdout, done.stdout


def test_a_planted_include_tells_not_which_hidden_files_exist(run, sh):
    sh(REPOSITORY)
    script = "for x in credentials missing; do git config --add include.path ~/.aws/$x; done"
    plant(run, script, "hide: [~/.aws]")
    said = run("true", HIDING).stderr
    assert (".aws/credentials" in said) == (".aws/missing" in said), said


def test_a_draft_lists_no_folder_through_an_ignored_link(run, sh, work):
    """Past 5,000 ignored names, a link is shared as a large folder would be."""
    sh(f"{REPOSITORY}; mkdir ~/.aws/inner")
    script = """printf 'junk*\nlink*\n' > .gitignore
    for x in $(seq 60); do
        mkdir junk$x; (cd junk$x; touch $(seq 190)); ln -s ~/.aws/inner link$x
    done"""
    plant(run, script, "hide: [~/.aws]")
    # No `hide` here, since that would search the folder for links.
    inotify, place = calls.new_inotify(), os.open(work / ".aws/inner", os.O_PATH)
    try:
        calls.add_watch(inotify, place, IN_OPEN)
        done = run("true", DRAFT)
        assert done.returncode == 0, done.stderr
        with pytest.raises(BlockingIOError):
            os.read(inotify, 4096)
    finally:
        os.close(inotify)
        os.close(place)


# ---- Ordinary setups ----


def test_settings_behind_a_planted_link_stop_a_draft(run, sh):
    sh(f"""{REPOSITORY}; mkdir ~/team; git config -f ~/team/v2 core.hooksPath h
    ln -s v2 ~/team/settings; git config include.path ~/team/settings""")
    done = run("true", DRAFT)
    assert done.returncode == 125 and "team/settings is a symbolic link" in done.stderr


@pytest.mark.parametrize("folder", ["disk", "src"])
def test_a_shared_clone_borrows_through_a_link_in_the_home(run, sh, folder):
    sh(f"""mkdir ~/disk; ln -s disk ~/src; git init -q ~/disk/main
    git -C ~/disk/main commit -q --allow-empty -m First; rm -r .git .env
    git clone -q --shared ~/{folder}/main .""")
    done = run("git commit -q --allow-empty -m Work", DRAFT)
    assert done.returncode == 0 and "1 commit" in done.stderr, done.stderr


@pytest.mark.parametrize("start", ["project", "."])
def test_linked_dotfiles_hold_wherever_apply_is_started(run, sh, direct, project, work, start):
    sh(f"""{REPOSITORY}; mkdir ~/dotfiles; echo .envrc > ~/dotfiles/ignore
    git config --global core.excludesFile '~/dotfiles/ignore'
    mv ~/.gitconfig ~/dotfiles/gitconfig; ln -s dotfiles/gitconfig ~/.gitconfig""")
    assert run("touch .envrc new", DRAFT).returncode == 0
    name = direct.run("ls ~/.local/state/netjail/drafts").stdout.strip().rpartition("-")[0]
    done = direct.run([NETJAIL, "apply", name], cwd=work / start)
    assert (project / "new").exists(), done.stderr
    assert not (project / ".envrc").exists(), done.stderr


def test_settings_that_only_the_project_names_are_said_not_to_hold(run, sh):
    sh(f"{REPOSITORY}; git config -f ~/job user.name Job; git config include.path ~/job")
    assert "/job, which lies outside it" in run("true", DRAFT).stderr
    sh("git config --global 'includeIf.gitdir:~/project/.path' job")
    assert "outside" not in run("true", DRAFT).stderr


@pytest.mark.parametrize("kind", ["worktree", "submodule", "condition"])
def test_an_ordinary_setup_still_works(run, sh, direct, project, work, kind):
    script, top = {
        "worktree": ("git worktree add -q ../other", work / "other"),
        "submodule": (
            """git init -q lib; git -C lib commit -q --allow-empty -m First
            git submodule add -q ./lib lib; git commit -qm Lib; git submodule absorbgitdirs""",
            project / "lib",
        ),
        "condition": (
            """git config -f ~/job user.email me@job.example
            git config --global 'includeIf.gitdir:~/project/.path' job""",
            project,
        ),
    }[kind]
    sh(f"{REPOSITORY}; {script}")
    policy = "files: {draft: [.], home: kept}"
    done = run("git commit -q --allow-empty -m Work", policy, cwd=top)
    assert done.returncode == 0, done.stderr
    assert direct.run([NETJAIL, "apply"], cwd=top).returncode == 0
    email = direct.run("git config user.email", cwd=top).stdout
    assert direct.run("git log -1 --format='%s %ae'", cwd=top).stdout == f"Work {email}"


def test_the_users_settings_hold_with_a_home_behind_a_link(
    run, sh, direct, project, work, run_folder
):
    sh(f"""{REPOSITORY}; git config -f ~/job user.email me@job.example
    git config --global 'includeIf.gitdir:~/project/.path' job""")
    (home := run_folder / "home").symlink_to(work)
    assert run("touch new", DRAFT).returncode == 0
    done = direct.run(["env", f"HOME={home}", NETJAIL, "apply", "--branch", "w"], cwd=project)
    assert done.returncode == 0, done.stderr
    assert direct.run("git log -1 --format=%ae w", cwd=project).stdout == "me@job.example\n"


@pytest.mark.parametrize("files", ["draft: [.]", "write: [.], home: kept"], ids=["draft", "home"])
def test_linked_settings_for_other_projects_are_no_obstacle(run, sh, files):
    sh(f"""{REPOSITORY}; mkdir ~/job ~/dotfiles; git config -f ~/dotfiles/job user.name Job
    ln -s ../dotfiles/job ~/job/.gitconfig
    git config --global 'includeIf.gitdir:~/job/.path' '~/job/.gitconfig'""")
    done = run("git config user.email", f"files: {{{files}}}")
    assert done.returncode == 0, done.stderr


def test_linked_settings_that_hold_for_this_project_stop_a_draft(run, sh):
    sh(f"""{REPOSITORY}; mkdir ~/job; git config -f ~/job/v2 core.hooksPath h
    ln -s v2 ~/job/settings; git config --global include.path job/settings""")
    done = run("true", DRAFT)
    assert done.returncode == 125 and "job/settings, which may be a planted" in done.stderr


def test_a_hook_that_hidden_settings_name_is_left_out(run, sh, direct, project):
    sh(f"{REPOSITORY}; git config core.hooksPath h")
    work = "mkdir h; touch h/pre-commit; git branch work"
    assert run(work, "files: {draft: [.], hide: [.git/config]}").returncode == 0
    assert "left out: h/" in direct.run([NETJAIL, "apply"], cwd=project).stdout
    assert (project / ".git/refs/heads/work").exists()


def test_a_sha256_repository_with_hidden_settings_stops_a_draft(run, sh):
    sh("""rm -r .git; git init -q --object-format=sha256 .; touch a; git add a
    git commit -qm First""")
    done = run("touch new", "files: {draft: [.], hide: [.git/config]}")
    assert "while its settings are hidden" in done.stderr, done.stderr


INCLUDED_DOTFILES = f"""{REPOSITORY}; git init -q ~/dotfiles; echo .envrc > ~/dotfiles/ignore
mv ~/.gitconfig ~/.gitconfig.local
git config -f ~/dotfiles/gitconfig core.excludesFile '~/dotfiles/ignore'
git config -f ~/dotfiles/gitconfig include.path '~/.gitconfig.local'
git config --global include.path '~/dotfiles/gitconfig'
git check-ignore -q .envrc; git config user.email"""


def test_included_dotfiles_keep_an_ignored_file_out(run, sh, direct, project):
    sh(INCLUDED_DOTFILES)
    said = run("touch .envrc new", DRAFT).stderr
    direct.run([NETJAIL, "apply"], cwd=project).check_returncode()
    assert not (project / ".envrc").exists(), said


def test_included_dotfiles_give_a_home_the_users_name(run, sh):
    sh(INCLUDED_DOTFILES)
    done = run("git config user.email", "files: {write: [.], home: temporary}")
    assert "@" in done.stdout, done.stderr


def test_settings_that_include_without_end_stop_a_draft(run, sh):
    sh(f"{REPOSITORY}; git config includeIf.onbranch:none.path ./config")
    assert "are past that; include less" in run("true", DRAFT).stderr


NAMED_BY_BOTH = f"""{REPOSITORY}; echo .envrc > ~/ignore
git config -f ~/job core.excludesFile '~/ignore'; git config -f ~/job user.email me@job.example
git config include.path ~/job; git config --global 'includeIf.gitdir:~/project/.path' job
git check-ignore -q .envrc"""


def test_settings_that_both_name_keep_an_ignored_file_out(run, sh, direct, project):
    """As they are once the user has done what netjail's warning says."""
    sh(NAMED_BY_BOTH)
    said = run("touch .envrc new", DRAFT).stderr
    direct.run([NETJAIL, "apply"], cwd=project).check_returncode()
    assert not (project / ".envrc").exists(), said


def test_settings_that_both_name_give_the_address(run, sh, direct, project):
    sh(NAMED_BY_BOTH)
    assert run("touch new", DRAFT).returncode == 0
    done = direct.run([NETJAIL, "apply", "--branch", "w"], cwd=project)
    assert done.returncode == 0, done.stderr
    assert direct.run("git log -1 --format=%ae w", cwd=project).stdout == "me@job.example\n"


def test_a_draft_of_the_dotfiles_keeps_an_ignored_file_out(run, sh, direct, project):
    sh(f"""{REPOSITORY}; echo .envrc > ignore; ln -s project/ignore ~/.gitignore
    git config --global core.excludesFile '~/.gitignore'
    mv ~/.gitconfig gitconfig; ln -s project/gitconfig ~/.gitconfig; git check-ignore -q .envrc""")
    said = run("touch .envrc new", DRAFT).stderr
    direct.run([NETJAIL, "apply"], cwd=project).check_returncode()
    assert not (project / ".envrc").exists(), said
