"""The way to a protected file is held, wherever it leads and whatever lies at its end."""

import pytest

from tests.integration.containment.tools import (
    FILES,
    PAUSE,
    SECRET,
    file_events,
    paused,
    until_asleep,
)
from tests.lab import wait_until

HOOK = ".git/hooks/pre-commit"
PLANT = "mkdir -p mine/inner; echo planted | tee evil mine/script > /dev/null"


@pytest.mark.parametrize(
    ("layout", "swap"),
    [
        (f"ln -s ../../step {HOOK}; ln -s {end} step", "ln -sfn evil step")
        for end in ("/dev/null", ".git/config", "/proc/version", ".", "step", "/tmp", ".env/x")
    ]
    + [
        (f"mkdir s; touch script; ln -s ../../s/../script {HOOK}", "rm -r s && ln -s mine/inner s"),
        (f"mkfifo pipe; ln -s ../../pipe {HOOK}", "rm pipe && cp evil pipe"),
        (
            f"touch script; ln -s script step; ln -s $PWD/step ~/.aws/l; ln -s ~/.aws/l {HOOK}",
            "ln -sfn evil step",
        ),
        (f"ln -s ~/.cache/later {HOOK}", "cp evil ~/.cache/later"),
    ],
)
def test_a_read_only_link_cannot_be_led_elsewhere(run, direct, project, layout, swap):
    direct.run(f"set -e; {layout}", cwd=project).check_returncode()
    read = f"test -f {HOOK} && cat {HOOK}"
    assert run(f"{PLANT}; echo ran; {swap}").stdout == "ran\n"
    assert "planted" not in direct.run(read, cwd=project).stdout
    assert "planted" in direct.run(f"{swap}; {read}", cwd=project).stdout


def test_a_link_in_a_folder_that_a_read_only_link_leads_to_counts_too(run, direct, project):
    layout = "mkdir ~/lib; touch script; ln -s $PWD/script ~/lib/run; ln -s ~/lib .git/hooks/lib"
    direct.run(layout, cwd=project).check_returncode()
    done = run("echo planted > script")
    assert (done.returncode, (project / "script").read_text()) == (2, "")


def test_a_link_that_comes_back_out_of_proc_stops_the_run(run, direct, project):
    direct.run(f"ln -s /proc/self/cwd/script {HOOK}", cwd=project).check_returncode()
    done = run("echo ran")
    assert (done.returncode, done.stdout, "leads through /proc" in done.stderr) == (125, "", True)


@pytest.mark.parametrize(
    ("name", "end"), [(".envrc", "/dev/null"), (".env", "/dev/null"), (".env", "/tmp")]
)
def test_a_listed_link_to_what_the_jail_keeps_cannot_be_replaced(run, direct, project, name, end):
    direct.run(f"ln -sfn {end} {name}", cwd=project).check_returncode()
    done = run(f"rm {name}; echo > /dev/null && echo > /tmp/file")
    assert (done.returncode, (project / name).is_symlink()) == (0, True)


def test_a_file_that_takes_the_place_of_such_a_link_is_hidden(agent, direct, project):
    direct.run("ln -sf /dev/null .env", cwd=project).check_returncode()
    agent = agent()
    until_asleep(agent.running)
    direct.run(f"sleep 1.2; echo {SECRET} > new; mv new .env", cwd=project).check_returncode()
    wait_until(lambda: file_events(agent.running), "a cover")
    assert agent.run("cat .env") == (0, "")


def test_a_link_that_the_host_makes_anew_is_held_again(agent, direct, project):
    direct.run("touch script; ln -s script .envrc", cwd=project).check_returncode()
    agent = agent()
    direct.run("ln -s script new; mv new .envrc; sleep 0.3", cwd=project).check_returncode()
    assert agent.run("rm .envrc")[0] == 1
    assert (project / ".envrc").is_symlink()


def test_a_hidden_file_that_the_host_turns_into_a_link_stays_hidden(jail, direct, project):
    direct.run(f"mkdir dots; echo {SECRET} > .token").check_returncode()
    policy = FILES.replace("~/.aws", "~/.token")
    running = paused(jail, f"{PAUSE}; cat ~/.token ~/dots/token", policy=policy, cwd=project)
    direct.run("mv .token dots/token; ln -s dots/token .token").check_returncode()
    wait_until(lambda: file_events(running), "a verdict")
    assert running.finish("\n").stdout == ""


def test_a_hidden_path_beneath_a_file_is_only_watched(run):
    assert run("true", policy="files: {hide: [.git/config/x]}").returncode == 0


def test_a_save_in_a_workspace_that_the_host_has_moved_is_covered(jail, direct, project):
    running = paused(jail, f"{PAUSE}; cat .env", policy=FILES, cwd=project)
    direct.run("mv project moved; sed -i s/x/y/ moved/.env").check_returncode()
    wait_until(lambda: file_events(running), "a verdict")
    assert running.finish("\n").stdout == ""
