"""A home of the jail's own takes no guard away from the rest."""

import pytest

from tests.integration.containment.tools import PAUSE, REPOSITORY, SECRET, paused
from tests.lab import PYTHON

HOMES = pytest.mark.parametrize("home", ["", "home: temporary,"], ids=["twin", "own home"])


@HOMES
def test_the_way_of_a_read_only_hook_is_pinned(run, sh, project, home):
    sh("""mkdir ../tools; echo true > ../tools/check; ln -s ../tools scripts
    ln -s ../../scripts/check .git/hooks/pre-commit""")
    script = "rm scripts && mkdir scripts && echo planted > scripts/check; sleep 0.5"
    done = run(script, f"files: {{{home} write: [.], read_only: [.git/hooks]}}")
    hook = (project / ".git/hooks/pre-commit").read_text()
    assert hook == "true\n" or done.returncode == 125


@HOMES
def test_a_hidden_link_into_the_home_is_pinned(run, sh, project, home):
    sh("mv .env ../app.env; ln -s ../app.env .env")
    script = "rm .env && echo planted > .env; sleep 0.5"
    done = run(script, f"files: {{{home} write: [.], hide: [.env]}}")
    assert SECRET in (project / ".env").read_text() or done.returncode == 125


@HOMES
def test_a_read_only_link_to_a_writable_folder_is_covered(run, sh, project, home):
    sh("mkdir ../shared; rmdir .git/hooks; ln -s ~/shared .git/hooks")
    policy = f"files: {{{home} write: [., ~/shared], read_only: [.git/hooks]}}"
    done = run("echo planted > .git/hooks/pre-commit; sleep 0.5", policy)
    assert not (project / ".git/hooks/pre-commit").exists() or done.returncode == 125


@HOMES
def test_a_second_mount_of_a_read_only_tool_is_covered(run, sh, work, project, bind_mount, home):
    sh("mkdir ../.tool; echo mine > ../.tool/run")
    bind_mount(work / ".tool", project / "tool")
    run("echo planted > tool/run", f"files: {{{home} write: [.], read_only: [~/.tool]}}")
    assert (work / ".tool/run").read_text() == "mine\n"


def test_the_signing_key_is_not_read_through_a_planted_link(run, sh, work, daemon):
    sh("""git config --global gpg.format ssh; git config --global user.signingKey ~/project/me.pub
    ln -s ../.aws/credentials me.pub""")
    socket = {"SSH_AUTH_SOCK": str(daemon(work / "agent").path)}
    policy = "files: {home: temporary, write: [.], hide: [~/.aws]}\nunix_sockets: [$SSH_AUTH_SOCK]"
    assert SECRET not in run("cat ~/.config/git/config", policy, env=socket).stdout


@pytest.mark.parametrize(
    "script", ["chmod 0 ~/.config", "cd ~/.config/git; rm config; mkdir .config.netjail-new"]
)
def test_a_jail_cannot_spoil_its_kept_home(run, direct, script):
    policy = direct.write("p.yaml", "files: {home: kept, write: [.]}")
    assert run(script, policy).returncode == 0
    done = run("true", policy)
    assert done.returncode == 0, done.stderr


def test_a_jail_ends_if_its_workspace_is_taken_from_its_home(jail, sh, direct, project):
    sh("mkdir a b; echo old > a/.env")
    policy = direct.write("p.yaml", "files: {home: kept, write: [.], hide: [.env]}")
    running = paused(jail, f"{PAUSE}; cat .env", policy=policy, cwd=project / "a")
    sh("rmdir ~/.local/state/netjail/homes/*/files/project/a")
    running.process.wait(timeout=60)
    done = running.finish()
    assert (done.returncode, "was moved" in done.stderr) == (125, True), done.stderr


def test_a_jail_cannot_get_the_home_of_the_project_around_its_own(run, sh, project):
    sh("git init -q inner")
    assert (
        run("mv .git x", "files: {home: kept, write: [.]}", cwd=project / "inner").returncode == 1
    )
    assert (project / "inner/.git").is_dir()


def test_a_second_launch_leaves_a_running_jail_its_mounts(jail, run, sh, direct, project):
    sh("mkdir ../data; echo here > ../data/file")
    policy = direct.write("p.yaml", "files: {home: kept, write: [.]}")
    options = ["--read-only", "~/data"]
    running = paused(jail, f"{PAUSE}; cat ~/data/file", policy=policy, cwd=project, options=options)
    assert run("true", policy).returncode == 0
    done = running.finish("\n")
    assert (done.returncode, done.stdout) == (0, "here\n"), done.stderr


def test_git_knows_the_user_if_config_is_a_link(run, sh):
    sh("mkdir -p ../dotfiles/config/nvim; ln -s dotfiles/config ../.config")
    done = run("git config user.name", "files: {home: kept, read_only: [~/.config/nvim]}")
    assert done.stdout == "Tester\n", done.stderr


def test_a_pipe_in_the_projects_settings_does_not_hang_the_launch(run, sh, direct, project):
    sh(f"{REPOSITORY}; mkfifo .git/p; git config include.path p")
    hasty = "from netjail import cli; from netjail.drafts import git; git.SETTINGS_SECONDS = 1"
    netjail = [PYTHON, "-P", "-c", f"{hasty}; cli.main()"]
    assert run("true", "files: {home: temporary, write: [.]}", netjail=netjail).returncode == 0


def test_a_project_named_temporary_keeps_its_home(run, sh, direct, work):
    sh("mkdir ../temporary")
    policy = direct.write("p.yaml", "files: {home: kept}")
    assert run("echo kept > ~/token", policy, cwd=work / "temporary").returncode == 0
    assert run("cat ~/token", policy, cwd=work / "temporary").stdout == "kept\n"


def test_a_home_gets_nothing_of_settings_that_the_ceiling_hides(run, sh, under):
    sh(f"git config --global filter.crypt.clean 'encrypt --password {SECRET}'")
    read, options = "git config -l", under("{write: [.], hide: [~/.gitconfig]}")
    assert SECRET not in run(read, "", options=options).stdout
    assert SECRET not in run(read, "files: {home: temporary}", options=options).stdout


def test_a_jail_that_could_move_anothers_workspace_does_not_get_its_home(
    jail, run, sh, direct, project
):
    sh("mkdir a b; mv .env a")
    policy = direct.write("p.yaml", "files: {home: kept, write: [.], hide: [.env]}")
    running = paused(jail, PAUSE, policy=policy, cwd=project / "a")
    other, alike = (run("true", policy, cwd=project / x) for x in "ba")
    assert (other.returncode, "another jail has this kept home" in other.stderr) == (125, True)
    assert (alike.returncode, running.finish("\n").returncode) == (0, 0)
    assert run("true", policy, cwd=project / "b").returncode == 0


def test_a_jail_cannot_move_the_way_to_a_mount_in_its_home(run, sh):
    sh("mkdir -p ../.local/tool")
    done = run("mv ~/.local ~/x", "files: {home: kept, write: [], read_only: [~/.local/tool]}")
    assert (done.returncode, "busy" in done.stderr) == (1, True), done.stderr


def test_a_jail_in_the_dotfiles_cannot_choose_what_its_home_gets(claude, sh):
    sh("mv ../.gitconfig gitconfig; ln -s project/gitconfig ../.gitconfig")
    plant = "git config -f gitconfig core.excludesFile '~/.aws/credentials'"
    first = claude(f"cat ~/.aws/credentials; {plant}", "--live")
    assert (first.returncode, SECRET in first.stdout) == (0, False), first.stderr
    assert SECRET not in claude("cat ~/.config/git/ignore").stdout


@pytest.mark.parametrize("folder", ["~/.config", ".config"])
def test_a_checkout_cannot_choose_what_its_home_gets(claude, sh, direct, folder):
    sh(f"""mkdir -p './{folder}/git'
    git config -f './{folder}/git/config' core.excludesFile '~/.aws/credentials'""")
    direct.environment["XDG_CONFIG_HOME"] = folder
    assert SECRET not in claude("cat ~/.config/git/ignore").stdout
