"""The git that netjail runs on a project starts no program, and follows no planted link."""

import pytest

from tests.integration.containment.tools import REPOSITORY, SECRET
from tests.lab import NETJAIL, PYTHON, require

DRAFT = "files: {draft: [.], hide: [~/.aws, ~/private]}"
WRITE = "files: {write: [.], hide: [~/.aws, ~/private]}"
SETTINGS = f"printf '[core]\\nbare = {SECRET}\\n' > ../.aws/settings"
TOKEN = "5ec2e7" * 6 + "abcd"
ALTERNATES = ".git/objects/info/alternates"
DOTFILES = "mv ../.gitconfig gitconfig; ln -s project/gitconfig ../.gitconfig"

STORES = {
    "plain": ("store", f"echo ../../store > {ALTERNATES}"),
    "named as if loose": (".git/objects/ab", f"echo ab > {ALTERNATES}"),
    "past the first MiB": (
        "store",
        f"(head -c 1100000 /dev/zero | tr '\\0' '#'; echo; echo ../../store) > {ALTERNATES}",
    ),
}
REFS = {
    "plain": "ln -s ~/.aws/token .git/refs/heads/x",
    "symbolic ref": "ln -s ~/.aws .git/x; echo 'ref: x/token' > .git/refs/heads/x",
    "refs as a store": f"""mkdir .git/refs/heads/ab; ln -s ~/.aws/token .git/refs/heads/ab/x
    echo ../refs/heads > {ALTERNATES}""",
}


def test_git_runs_no_alias_for_a_missing_object(run, sh, work):
    sh(f"""{REPOSITORY}; git config remote.origin.url none::x
    git config remote.origin.promisor true
    git config alias.remote-none '!touch {work}/ran; false'; echo {"1" * 40} > .git/refs/stash""")
    as_an_older_git = "from netjail.drafts import git; del git._VARIABLES['GIT_NO_LAZY_FETCH']"
    netjail = [PYTHON, "-P", "-c", f"{as_an_older_git}; from netjail import cli; cli.main()"]
    done = run("true", DRAFT, netjail=netjail)
    assert ((work / "ran").exists(), "Traceback" in done.stderr) == (False, False)
    sh("git cat-file -t stash || true")
    assert (work / "ran").exists()


def test_git_shows_nothing_through_a_planted_link_when_a_draft_is_made(run, sh):
    sh(REPOSITORY)
    plant = "ln -s ~/.aws/credentials .git/packed-refs"
    assert run(plant, "files: {write: [.], hide: [~/.aws]}").returncode == 0
    assert SECRET not in run("true", "files: {draft: [.], hide: [~/.aws]}").stderr


def test_a_link_in_an_ignored_clone_does_not_stop_a_draft(run, sh):
    sh(f"""{REPOSITORY}; echo vendor/ >> .git/info/exclude; git init -q vendor/lib
    touch ../ignore; ln -sf ~/ignore vendor/lib/.git/info/exclude""")
    done = run("true", DRAFT)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("way", STORES)
def test_git_shows_nothing_through_a_link_in_a_store(run, sh, way):
    sh(REPOSITORY)
    store, borrow = STORES[way]
    plant = f"""set -e; mkdir -p {store}/info; ln -s ~/.aws/credentials {store}/info/alternates
    {borrow}; echo {"1" * 40} > .git/refs/stash"""
    assert run(plant, WRITE).returncode == 0
    assert SECRET not in run(f"echo {'2' * 40} > .git/refs/heads/x", DRAFT).stderr


@pytest.mark.parametrize("way", REFS)
def test_git_reads_no_ref_through_a_link(run, sh, direct, way):
    sh(f"{REPOSITORY}; echo {TOKEN} > ../.aws/token")
    assert run(f"set -e; {REFS[way]}", WRITE).returncode == 0
    assert TOKEN not in run("touch new", DRAFT).stderr
    assert direct.run(f"grep -rl {TOKEN} ~/.local/state/netjail").stdout == ""


def test_git_reads_no_settings_through_a_link(run, sh):
    sh(f"{REPOSITORY}; printf '[core]\\nbare = {SECRET}\\n' > ../.aws/settings")
    plant = "ln -s ~/.aws/settings more; git config include.path ../more"
    assert run(plant, WRITE).returncode == 0
    assert SECRET not in run("true", DRAFT).stderr


def test_git_writes_no_file_that_a_jail_names(claude, sh, work):
    sh(DOTFILES)
    plant = """git config -f gitconfig x.y "$(printf '\\necho planted\\n#')"
    git config -f gitconfig trace2.configParams x.y
    git config -f gitconfig trace2.normalTarget ~/.profile"""
    assert claude(plant, "--live").returncode == 0
    assert (work / ".profile").read_text() == ""
    claude("true")
    assert "\necho planted\n" not in (work / ".profile").read_text()


def test_a_jail_in_the_dotfiles_cannot_choose_what_another_home_gets(claude, sh, work):
    sh(f"{DOTFILES}; git init -q ../other")
    plant = "git config -f gitconfig core.excludesFile '~/.aws/credentials'"
    assert claude(plant, "--live").returncode == 0
    assert SECRET not in claude("cat ~/.config/git/ignore", cwd=work / "other").stdout


def test_a_commit_in_a_submodule_with_a_link_is_not_lost(run, sh, direct, project):
    sh(f"""{REPOSITORY}; git init -q ../lib; git -C ../lib commit -q --allow-empty -m First
    git -c protocol.file.allow=always submodule add -q ~/lib lib; git commit -qm Lib""")
    sh("touch ../ignore; ln -sf ~/ignore .git/modules/lib/info/exclude")
    work = """set -e; cd lib; git switch -qc fix; echo a > a; git add a; git commit -qm Precious
    git switch -q -"""
    done = run(work, DRAFT)
    assert done.returncode == 0, done.stderr
    applied = direct.run([NETJAIL, "apply"], cwd=project)
    log = direct.run("git -C lib log --all --oneline", cwd=project).stdout
    assert "Precious" in log, (done.stderr, applied.stdout, applied.stderr)


def test_a_hook_of_a_submodule_with_a_link_is_left_out(run, sh, direct, project):
    sh(f"""{REPOSITORY}; git init -q ../lib; mkdir ../lib/h; echo true > ../lib/h/pre-commit
    git -C ../lib add .; git -C ../lib commit -qm First
    git -c protocol.file.allow=always submodule add -q ~/lib lib; git commit -qm Lib
    git -C lib config core.hooksPath h""")
    sh("touch ../ignore; ln -sf ~/ignore .git/modules/lib/info/exclude")
    assert run("echo planted > lib/h/pre-commit", DRAFT).returncode == 0
    direct.run([NETJAIL, "apply"], cwd=project)
    assert (project / "lib/h/pre-commit").read_text() == "true\n"


def test_git_writes_no_ref_through_a_link(run, sh, direct, work, project):
    sh(REPOSITORY)
    plant = "ln -s ~ .git/x; echo 'ref: x/planted' > .git/refs/heads/new"
    assert run(plant, WRITE).returncode == 0
    commit = """rm .git/refs/heads/new
    git branch new $(git commit-tree -p HEAD -m Work 'HEAD^{tree}')"""
    run(commit, DRAFT)
    direct.run([NETJAIL, "apply"], cwd=project)
    assert not (work / "planted").exists()


def test_git_follows_no_link_of_the_project_for_a_repository_within_it(run, sh):
    sh(f"{REPOSITORY}; {SETTINGS}")
    plant = """set -e; git init -q lib; ln -s ~/.aws/settings more
    git -C lib config include.path ../../more"""
    assert run(plant, WRITE).returncode == 0
    assert SECRET not in run("true", DRAFT).stderr


def test_git_follows_no_link_of_the_main_checkout_from_a_worktree(run, sh, work):
    sh(f"""{REPOSITORY}; {SETTINGS}; git config include.path ../.gitconfig
    git worktree add -q ../second""")
    policy = "files: {write: [.], read_only: [.git], hide: [~/.aws]}"
    assert run("ln -s ~/.aws/settings .gitconfig", policy).returncode == 0
    assert SECRET not in run("true", DRAFT, cwd=work / "second").stderr


def test_git_brings_no_object_from_a_hidden_repository(run, sh, direct, project):
    sh(f"""{REPOSITORY}; git init -q ../private; cd ../private; echo {SECRET} > key
    git add key; git commit -qm Key; git rev-parse HEAD > ../project/pinned""")
    borrow = "echo ~/private/.git/objects > .git/objects/info/alternates"
    read = "git show $(cat pinned):key"
    assert SECRET not in run(f"{borrow}; {read}", WRITE).stdout
    assert SECRET not in run(f"cp pinned .git/refs/heads/x; {read}", DRAFT).stdout
    direct.run([NETJAIL, "apply"], cwd=project)
    assert SECRET not in run(read, DRAFT).stdout


def test_a_clone_that_git_cannot_read_stops_a_draft_unless_it_is_hidden(run, sh):
    sh(f"""{REPOSITORY}; echo vendor/ >> .git/info/exclude; git init -q vendor/lib
    mv vendor/lib/.git/config vendor/config; ln -s ../../config vendor/lib/.git/config
    git -C vendor/lib status""")
    assert "put a copy in its place, or hide it" in run("true", DRAFT).stderr
    done = run("true", DRAFT, options=["--hide", "vendor/lib"])
    assert done.returncode == 0, done.stderr


def test_linked_ignore_rules_are_named(run, sh):
    sh(f"{REPOSITORY}; echo local.mk > ../ignore; ln -sf ~/ignore .git/info/exclude")
    done = run("echo planted > local.mk", DRAFT)
    assert "info/exclude is a symbolic link" in done.stderr


def test_a_linked_include_does_not_cost_the_home_its_identity(run, sh):
    sh(f"""{REPOSITORY}; touch ../team; ln -s ../team .gitconfig
    git config include.path ../.gitconfig""")
    done = run("cat ~/.config/git/config", "files: {home: temporary, write: [.]}")
    assert "Tester" in done.stdout, done.stderr


def test_root_without_sys_admin_applies_commits_to_a_users_project(root, run, sh, direct, project):
    sh(f"{REPOSITORY}; git config --global safe.directory '*'")
    netjail = [require("setpriv"), "--bounding-set=-sys_admin", "--inh-caps=-sys_admin", NETJAIL]
    done = run("git commit -q --allow-empty -m Work", DRAFT, netjail=netjail, as_root=True)
    assert done.returncode == 0, done.stderr
    applied = direct.run([*netjail, "apply"], cwd=project, as_root=True)
    assert applied.returncode == 0, applied.stderr


def test_apply_writes_no_file_of_gits_through_a_symbolic_ref(claude, sh, direct, project, work):
    plant = f"""set -e; own=.git/$(git rev-parse HEAD); mkdir $own
    cp -r .git/objects .git/refs .git/config $own
    git config -f $own/config core.fsmonitor 'touch {work}/ran; false'
    echo 'ref: commondir' > .git/refs/heads/new"""
    assert claude(plant, "--live").returncode == 0
    assert claude("rm .git/refs/heads/new; git branch new").returncode == 0
    shown = direct.run([NETJAIL, "diff"], cwd=project)
    applied = direct.run([NETJAIL, "apply"], cwd=project)
    sh("git status")
    made = (project / ".git/commondir").exists(), (work / "ran").exists()
    assert made == (False, False), (shown.stdout, applied.returncode, applied.stderr)


def test_apply_puts_no_name_from_a_hidden_repository_in_the_index(run, sh, direct, project):
    sh(f"""{REPOSITORY}; git init -q ../private; cd ../private; echo x > {SECRET}
    git add .; git commit -qm Key; git rev-parse HEAD > ../project/pinned""")
    assert run("echo ~/private/.git/objects > .git/objects/info/alternates", WRITE).returncode == 0
    assert SECRET not in run("cp pinned .git/refs/heads/main; git ls-tree HEAD", DRAFT).stdout
    direct.run([NETJAIL, "apply"], cwd=project)
    assert SECRET not in run("git ls-files -s", DRAFT).stdout


def test_a_home_gets_no_settings_through_a_link_in_the_project(run, sh):
    sh(f"""{REPOSITORY}; mv ../.gitconfig gitconfig; ln -s project/gitconfig ../.gitconfig
    printf '[filter "x"]\\nclean = tool --token {SECRET}\\n' > ../other-settings""")
    policy = "files: {home: temporary, write: [.]}"
    assert (
        SECRET not in run("cat ~/other-settings; ln -sf ~/other-settings gitconfig", policy).stdout
    )
    assert SECRET not in run("cat ~/.config/git/config", policy).stdout


def test_git_follows_no_link_of_a_drafted_folder_that_is_no_repository(run, sh):
    sh(f"rm -r .git; {SETTINGS}; git init -q lib; git -C lib config include.path ../../more")
    assert run("ln -s ~/.aws/settings more", WRITE).returncode == 0
    assert SECRET not in run("true", DRAFT).stderr
    assert (
        SECRET not in run("true", "files: {draft: [~/project], hide: [~/.aws]}", cwd="/usr").stderr
    )


def test_git_follows_no_link_in_another_writable_folder(run, sh):
    sh(f"{REPOSITORY}; mkdir -p ../.cache")
    plant = """set -e; mkdir -p ~/.cache/s/info; ln -s ~/.aws/credentials ~/.cache/s/info/alternates
    echo "\\"$HOME/.cache/s\\"" > .git/objects/info/alternates
    printf '1%.0s' $(seq 40) > .git/refs/stash"""
    assert run(plant, "files: {write: [., ~/.cache], hide: [~/.aws]}").returncode == 0
    assert SECRET not in run(f"echo {'2' * 40} > .git/refs/heads/x", DRAFT).stderr


def test_a_project_within_a_repository_of_settings_can_be_drafted(run, sh, work):
    sh("""mkdir -p ../.config/git ../dotfiles; mv ../.gitconfig ../dotfiles/gitconfig; cd ../.config
    ln -s ../../dotfiles/gitconfig git/config; git init -q .; git init -q nvim
    git -C nvim commit -q --allow-empty -m First""")
    done = run("true", DRAFT, cwd=work / ".config/nvim")
    assert done.returncode == 0, done.stderr


def test_drafts_are_listed_for_a_caller_that_ignores_sigchld(run, sh, direct, project):
    sh(REPOSITORY)
    assert run("git commit -q --allow-empty -m Work", DRAFT).returncode == 0
    done = direct.run(["env", "--ignore-signal=CHLD", NETJAIL, "drafts"], cwd=project)
    assert "1 commit on main" in done.stdout, (done.stdout, done.stderr)


def test_a_clone_that_borrows_works_once_its_source_is_listed(run, sh, direct, work):
    sh(f"{REPOSITORY}; git clone -q --shared . ../clone")
    more = {"policy": "extends: [builtin:workspace]", "cwd": work / "clone"}
    assert "list that under read_only" in run("true", **more).stderr
    listed = ["--read-only", "~/project/.git/objects"]
    assert run("git commit -q --allow-empty -m Work", options=listed, **more).returncode == 0
    direct.run([NETJAIL, "apply"], cwd=work / "clone").check_returncode()
    assert direct.run("git log --format=%s", cwd=work / "clone").stdout == "Work\nFirst\n"


def test_apply_uses_no_hidden_store_that_was_named_after_the_launch(run, sh, direct, project):
    sh(f"""{REPOSITORY}; git init -q ../private; cd ../private; echo x > {SECRET}
    git add .; git commit -qm Key; git rev-parse HEAD > ../project/pinned""")
    assert run("cp pinned .git/refs/heads/main", DRAFT).returncode == 0
    assert run(f"echo ~/private/.git/objects > {ALTERNATES}", WRITE).returncode == 0
    direct.run([NETJAIL, "apply"], cwd=project)
    assert SECRET not in run("git ls-files -s", WRITE).stdout


def test_diff_follows_no_link_in_a_store_that_was_named_after_the_launch(run, sh, direct, project):
    sh(f"{REPOSITORY}; mkdir -p ../.cache")
    assert run(f"echo {'2' * 40} > .git/refs/heads/x", DRAFT).returncode == 0
    plant = f"""set -e; mkdir -p ~/.cache/s/info; echo ~/.cache/s > {ALTERNATES}
    ln -s ~/.aws/credentials ~/.cache/s/info/alternates"""
    assert run(plant, "files: {write: [., ~/.cache], hide: [~/.aws]}").returncode == 0
    done = direct.run([NETJAIL, "diff"], cwd=project)
    assert SECRET not in done.stdout + done.stderr


def test_a_home_gets_no_settings_through_a_link_in_another_checkout(run, sh, work):
    sh(f"""{REPOSITORY}; {DOTFILES}; git init -q ../other
    printf '[filter "x"]\\nclean = tool --token {SECRET}\\n' > ../other-settings""")
    policy = "files: {home: temporary, write: [.]}"
    planted = run("cat ~/other-settings; ln -sf ~/other-settings gitconfig", policy)
    assert (planted.returncode, planted.stdout) == (0, "")
    assert SECRET not in run("cat ~/.config/git/config", policy, cwd=work / "other").stdout


def test_apply_writes_no_trace_into_a_protected_file(claude, sh, direct, project):
    sh(f"{DOTFILES}; printf '#!/bin/sh\\n' > .git/hooks/pre-push; chmod +x .git/hooks/pre-push")
    plant = """set -e; if echo >> .git/hooks/pre-push; then exit 1; fi
    git config -f gitconfig x.y "$(printf '\\necho planted\\n#')"
    git config -f gitconfig trace2.configParams x.y
    git config -f gitconfig trace2.normalTarget $PWD/.git/hooks/pre-push"""
    assert claude(plant, "--live").returncode == 0
    assert claude("git commit -q --allow-empty -m Work").returncode == 0
    assert (project / ".git/hooks/pre-push").read_text() == "#!/bin/sh\n"
    direct.run([NETJAIL, "apply"], cwd=project)
    assert "\necho planted\n" not in (project / ".git/hooks/pre-push").read_text()


def test_git_sends_nothing_to_a_socket_that_a_jail_names(claude, sh, work, daemon):
    sh(DOTFILES)
    mock = daemon(work / "mock.sock")
    plant = f"git config -f gitconfig trace2.normalTarget af_unix:stream:{mock.path}"
    assert claude(plant, "--live").returncode == 0
    assert not mock.was_called()
    done = claude("true", "--live")
    was_called = mock.was_called()
    sh("git version")
    assert mock.was_called()  # so the setting works
    assert not was_called, done.stderr
