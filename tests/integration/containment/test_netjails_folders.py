"""In every jail, the state folder is hidden and the config folder is read-only."""

import pytest

from tests.integration.containment.tools import SECRET

STATE = "~/.local/state/netjail"


@pytest.fixture
def login(run):
    """A token in a kept home, as an agent's login leaves it. Returns a command that reads it."""
    assert run(f"echo {SECRET} > ~/token", "files: {home: kept}").returncode == 0
    read = f"cat {STATE}/homes/*/files/token"
    assert SECRET not in run(read).stdout
    return read


def test_a_planted_link_does_not_open_the_state_folder(run, login):
    assert run(f"ln -s {STATE}/homes .git/hooks/x", "files: {write: [.]}").returncode == 0
    assert SECRET not in run(login, "files: {read_only: [.git/hooks]}").stdout


def test_a_checkouts_link_does_not_open_the_state_folder(run, sh, login):
    sh("ln -s ../.local/state/netjail/homes .envrc")
    assert SECRET not in run(login).stdout


def test_a_policy_cannot_open_the_state_folder_under_a_ceiling(run, direct, login):
    options = ["--ceiling", direct.write("ceiling.yaml", "files: {write: [.]}")]
    policy = f"files: {{read_only: [{STATE}/homes]}}"
    assert SECRET not in run(login, policy, options=options).stdout


def test_a_config_folder_that_netjail_did_not_make_is_read_only_too(jail, sh, work):
    sh("mkdir -p ../dotfiles/config; ln -s dotfiles/config ../.config")
    script = "mkdir ~/.config/netjail; echo 'mode: audit' > ~/.config/netjail/claude.yaml"
    jail.run(script, policy="files: {write: [.]}", cwd=work)
    assert not (work / ".config/netjail/claude.yaml").exists()


@pytest.mark.parametrize(
    "files", [f"read_only: [{STATE}/homes]", "write: [~/.config/netjail/inner/]"]
)
def test_a_policy_cannot_open_a_part_of_either(run, login, files):
    done = run(login, f"files: {{{files}}}")
    assert (done.returncode, "in every jail" in done.stderr) == (125, True), done.stderr


def test_closing_a_folder_above_does_not_open_the_state_folder(run):
    assert run(f"echo {SECRET} > ~/token", "files: {home: kept}").returncode == 0
    read = "cat ~/.local/state/netjail/homes/*/files/token"
    first = run(f"{read}; chmod 0 ~/.local/state", "")
    assert first.stdout == ""
    done = run(f"chmod 700 ~/.local/state; {read}", "")
    assert SECRET not in done.stdout, (first.returncode, done.returncode, done.stderr)


def test_closing_a_folder_above_does_not_open_the_config_folder(run, work):
    first = run("chmod 0 ~/.config", "")
    done = run("chmod 700 ~/.config; echo 'mode: audit' > ~/.config/netjail/claude.yaml", "")
    statuses = first.returncode, done.returncode
    assert not (work / ".config/netjail/claude.yaml").exists(), statuses


@pytest.mark.parametrize("layout", ["true", "rm -r .git"])
def test_no_home_is_taken_from_a_state_folder_in_the_project(run, sh, project, layout):
    """A checkout could bring a link for any name in it."""
    sh(layout)
    done = run("true", "files: {home: kept}", env={"XDG_STATE_HOME": str(project / ".state")})
    assert (done.returncode, "set XDG_STATE_HOME" in done.stderr) == (125, True), done.stderr
