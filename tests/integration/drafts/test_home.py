"""A home of the jail's own: it simply works, and shows nothing of the real one unless listed."""

import json
import os
import signal

import pytest

from tests.integration.containment.conftest import bind_mount, cleanup, run_folder  # noqa: F401
from tests.integration.containment.tools import PAUSE, paused, save_unseen
from tests.integration.drafts.tools import SECRET, WORKSPACE, stored
from tests.lab import require


def policy(home="kept", more="write: [.]"):
    return f"files: {{home: {home}, {more}}}"


@pytest.fixture
def run(in_draft, direct):
    """Always under one policy file, since a kept home belongs to that."""

    def run(script, text=None, **options):
        return in_draft(script, direct.write("p.yaml", text or policy()), **options).stdout

    return run


@pytest.mark.parametrize("more", ["write: [.]", "draft: [.]", "hide: [~/.ssh, ~/.netrc]"])
def test_nothing_of_the_real_home_is_seen(run, sh, work, more):
    sh(f"mkdir -p ../.ssh ../snap ../.config/mozilla; echo {SECRET} | tee ../.ssh/key ../snap/x")
    script = "mkdir ~/.ssh; touch ~/.bashrc ~/.netrc ~/.ssh/key c; sleep 0.3"
    script += "; ls ~ ~/.config; git config user.name"
    assert run(script, policy(more=more)).split() == [
        f"{work}:",
        "project",
        f"{work}/.config:",
        "git",
        "Tester",
    ]
    assert not (work / ".bashrc").exists()


def test_nor_through_a_second_mount(run, work, project, bind_mount, lab):  # noqa: F811
    (work / "key").write_text(SECRET)
    second = bind_mount(work, work.parent / f"{work.name}-second")
    assert run(f"ls -A {second}", "files: {home: temporary}") == ""


def test_a_kept_home_belongs_to_one_policy_and_one_project(run, in_draft, sh, work, project):
    run("echo mine > ~/state")
    assert run("cat ~/state", policy(more="write: [.], hide: [x]"), cwd=project / "src") == "mine\n"
    sh("mkdir ../other")
    run("test ! -e ~/state", cwd=work / "other")
    in_draft("test ! -e ~/state", policy=policy())
    assert {
        json.loads((x / "home.json").read_text())["version"] for x in stored(work, "homes")
    } == {1}


def test_a_temporary_home_goes_with_its_jail_or_at_the_next_launch(run, jail, project, work):
    running = paused(jail, f"touch ~/state; {PAUSE}", policy=policy("temporary"), cwd=project)
    run("test ! -e ~/state", policy("temporary"))
    assert len(stored(work, "homes")) == 1
    running.process.send_signal(signal.SIGKILL)
    running.finish()
    run("true", policy("temporary"))
    assert stored(work, "homes") == []


def test_a_listed_toolchain_is_read_only_and_a_missing_one_is_no_obstacle(run, sh):
    sh("mkdir -p ../.nvm/bin; echo tool > ../.nvm/bin/node; ln ../.nvm/bin/node ../cache")
    tools = "[{path: ~/.nvm, optional: true}, {path: ~/.pyenv/, optional: true}]"
    text = policy(more=f"draft: [.], read_only: {tools}")
    assert (
        run("cat ~/.nvm/bin/node; fails touch ~/.nvm/x; mkdir ~/.pyenv; sleep 0.3", text)
        == "tool\n"
    )
    sh("rm -r ../.nvm")
    run("test ! -e ~/.nvm", text)


def test_a_link_that_a_jail_leaves_in_its_home_leads_netjail_nowhere(run, sh, work):
    sh("mkdir -p ../.tool/bin ../outside; echo mine > ../.tool/rc")
    run(
        "rm -r ~/.config; ln -s ~/outside ~/.tool; ln -s ~/outside ~/.config; chmod 0 ~",
        policy(more="write: []"),
    )
    text = policy(more="write: [.], read_only: [~/.tool/bin], copy_in: [~/.tool/rc]")
    assert run("cat ~/.tool/rc; git config user.name", text) == "mine\nTester\n"
    assert os.listdir(work / "outside") == []


def test_a_copy_is_the_jails_until_the_users_file_changes(run, sh):
    text = policy(more="write: [.], copy_in: [~/.rc, ~/.missing, ~/.hidden], hide: [~/.hidden]")
    text += "\nsecrets: {KEY: {hosts: [a.example.com]}}"
    key = {"env": {"KEY": SECRET}}
    sh(f"echo {SECRET} > ../.rc; touch ../.hidden")
    assert run("test ! -e ~/.hidden; cat ~/.rc; echo jail > ~/.rc", text, **key).startswith(
        "netjail_"
    )
    assert run("cat ~/.rc", text, **key) == "jail\n"
    sh("echo user > ../.rc")
    assert run("cat ~/.rc", text, **key) == "user\n"


def test_a_file_in_the_project_stays_guarded(jail, sh, work):
    sh(f"mkdir -p ../code/p; echo {SECRET} > ../code/p/.env")
    script = f"mv ~/code ~/moved; {PAUSE}; cat .env; pwd -P"
    running = paused(
        jail, script, policy=policy(more="write: [.], hide: [.env]"), cwd=work / "code/p"
    )
    save_unseen(running, work / "code/p/.env", SECRET)
    assert running.finish("\n").stdout == f"{work}/code/p\n"


def test_with_an_ssh_agent_a_commit_is_signed_and_the_key_stays_out(run, direct, sh, work):
    sh(f"""mkdir ../.ssh; {require("ssh-keygen")} -qN '' -t ed25519 -f ../.ssh/id
    git config --global gpg.format ssh; git config --global commit.gpgSign true
    git config --global user.signingKey '~/.ssh/id.pub'""")
    commit = "git commit -q --allow-empty -m A; test ! -e ~/.ssh/id; git cat-file commit HEAD"
    assert "gpgsig" not in run(commit)
    socket = {"SSH_AUTH_SOCK": str(work / "agent")}
    direct.popen([require("ssh-agent"), "-Da", work / "agent"]).stdout.readline()
    direct.run("ssh-add .ssh/id", env=socket).check_returncode()
    text = policy() + "\nenv: {keep: []}\nunix_sockets: [$SSH_AUTH_SOCK]"
    assert "gpgsig -----BEGIN SSH SIGNATURE" in run(commit, text, env=socket)


def test_a_ceiling_bounds_a_home(jail, direct, sh, project):
    sh(f"mkdir ../.aws; echo {SECRET} | tee ../.aws/key ../.netrc")

    def under(ceiling, text):
        options = ["--ceiling", direct.write("ceiling.yaml", f"files: {ceiling}")]
        done = jail.run(
            "cat ~/.aws/key ~/.netrc; touch ~/x", policy=text, options=options, cwd=project
        )
        return done.returncode, done.stdout

    greedy = "write: [.], copy_in: [~/.aws/key, ~/.netrc], read_only: [~/.aws]"
    assert under("{write: [.], hide: [~/.aws, ~/.netrc]}", policy("temporary", greedy)) == (0, "")
    assert under("{write: [.], home: kept}", policy("kept", greedy)) == (0, "")
    assert under("{write: [.], home: kept}", "") == (0, "")
    assert under("{write: [.]}", policy("kept")) == (125, "")


def test_a_missing_path_in_the_project_is_watched_without_write_too(jail, project):
    done = jail.run("touch .envrc", policy=policy(more="read_only: [.envrc]"), cwd=project)
    assert (done.returncode, (project / ".envrc").exists()) == (125, False)


def test_the_users_own_ignore_file_holds_in_the_jail(in_draft, sh, netjail):
    sh("git config --global core.excludesFile '~/.gitignore_global'")
    sh("echo notes.txt > ~/.gitignore_global; echo private > notes.txt")
    in_draft("echo 1 > src/a; git add -A; git commit -qm Work", WORKSPACE)
    netjail("apply")
    assert sh("git show --name-only --format=") == "src/a\n"


def test_the_users_own_filter_holds_in_the_jail(in_draft, sh):
    """`git lfs install` sets its filter up like this."""
    sh("git config --global filter.big.clean sha256sum; echo '*.bin filter=big' > .gitattributes")
    sh("echo content > x.bin; git add .; git commit -qm Big; sleep 1.1; git status")
    assert in_draft("git status --short", WORKSPACE).stdout == ""
