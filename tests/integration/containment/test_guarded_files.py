"""The policy and the log are read-only in the jail, and cannot be swapped."""

import os

import pytest

from tests.integration.containment.tools import (
    failures,
    file_events,
    save_unseen,
    successes,
    trying,
)
from tests.integration.test_control import Agent
from tests.lab import NETJAIL, require, wait_until

POLICY = "allow: [api.example.com]\n"


def tampering(path):
    return [
        f"open('{path}', 'a').write('forged')",
        f"os.truncate('{path}', 0)",
        f"os.chmod('{path}', 0o666)",
        f"os.link('{path}', '{path}.link')",
        f"os.rename('{path}', '{path}.moved'), os.rename('{path}.moved', '{path}')",
        f"os.unlink('{path}')",
    ]


def test_the_policy_and_the_log_cannot_be_changed(jail, direct, work, as_root):
    policy, log = direct.write("policy.yaml", POLICY), work / "log.jsonl"
    command = trying(*tampering(policy), *tampering(log))
    done = jail.run(command, policy=policy, log=log, as_root=as_root)
    assert successes(done) == []
    assert policy.read_text() == POLICY
    assert {event.event for event in done.events} - {"command", "change"} == {"start", "exit"}
    assert failures(direct.run(command, as_root=as_root)) == {}


def test_a_second_mount_of_their_folder_is_no_way_in(jail, direct, bind_mount, work):
    direct.run("mkdir settings")
    policy = direct.write("settings/policy.yaml", POLICY)
    command = trying(*tampering(bind_mount(policy.parent, work / "second") / policy.name))
    assert successes(jail.run(command, policy=policy)) == []
    assert failures(direct.run(command)) == {}


@pytest.mark.parametrize("role", ["policy", "log"])
def test_their_folder_cannot_be_renamed(jail, direct, role):
    direct.run("mkdir kept")
    path = direct.write("kept/file", "")
    command = trying(
        "open('new', 'w')", "os.rename('new', 'kept/new')", "os.rename('kept', 'moved')"
    )
    assert failures(jail.run(command, **{role: path})) == {"os.rename('kept', 'moved')": "EBUSY"}


def test_a_link_to_the_policy_cannot_be_changed(jail, direct, work):
    direct.run("mkdir project && touch real.yaml other.yaml && ln -s real.yaml policy.yaml")
    swap = "ln -sf other.yaml ~/policy.yaml"
    done = jail.run(swap, policy=work / "policy.yaml", cwd=work / "project")
    assert (done.returncode, (work / "policy.yaml").readlink().name) == (1, "real.yaml")


@pytest.mark.parametrize("saves", [1, 2])
def test_a_policy_that_is_saved_from_outside_is_covered_again(jail, direct, as_root, saves):
    policy = direct.write("policy.yaml", POLICY)
    agent = Agent(jail, "agent", policy=policy, as_root=as_root)
    save_unseen(agent.running, policy, POLICY)
    for count in range(saves):  # on ext4 the second gives the file an earlier inode number back
        direct.run(["sed", "-i", "$a # saved", policy]).check_returncode()
        wait_until(lambda: len(file_events(agent.running)) > count + 1, "a new cover")  # noqa: B023
    assert agent.run(f"echo 'mode: audit' >> {policy}")[0] != 0
    assert jail.netjail("allow", "agent", "evil.example", as_root=as_root).returncode == 0
    assert agent.reaches("http://evil.example/")
    assert agent.running.finish().returncode == 0
    assert policy.read_text() == POLICY + "# saved\n" * saves


def test_with_nested_sandboxes_the_jail_could_have_removed_it_and_the_run_fails(jail, direct):
    policy = direct.write("policy.yaml", "nested_sandboxes: true\n")
    agent = Agent(jail, "agent", policy=policy)
    agent.start("echo; while :; do :; done")
    agent.running.process.stdout.readline()
    policy.unlink()
    done = agent.running.finish()
    assert (done.returncode, f"{policy} was removed" in done.stderr) == (125, True)


def test_a_policy_with_a_password_is_hidden_again(jail, direct):
    text = "proxy: http://alice:hunter2@spare.example.com:3128\n"
    policy = direct.write("policy.yaml", text)
    agent = Agent(jail, "agent", policy=policy)
    save_unseen(agent.running, policy, text)
    assert agent.run(f"cat {policy}") == (0, "# Hidden by netjail: it holds a password.\n")


def test_a_hard_link_to_the_policy_in_the_working_folder_is_read_only_too(jail, direct):
    policy = direct.write("policy.yaml", POLICY)
    direct.run("ln policy.yaml other")
    assert jail.run("echo 'mode: audit' >> other", policy=policy).returncode == 2
    assert policy.read_text() == POLICY


@pytest.mark.parametrize("log", ["--log net.jsonl", "--log-fd 3 3>>net.jsonl"])
def test_a_log_with_a_hard_link_stops_the_run(direct, log):
    other = direct.write(".profile", "")
    done = direct.run(f"ln .profile net.jsonl; netjail run {log} -- true")
    assert (done.returncode, "hard link" in done.stderr, other.read_text()) == (125, True, "")


@pytest.mark.parametrize(
    ("script", "status"), [("true", 0), ("echo 'mode: audit' >> ~/other", 125)]
)
def test_a_change_through_a_hard_link_is_reported(jail, direct, work, script, status):
    policy = direct.write("policy.yaml", POLICY)
    direct.run("mkdir project && ln policy.yaml other")
    done = jail.run(script, policy=policy, cwd=work / "project")
    assert (done.returncode, "hard link" in done.stderr) == (status, bool(status))


def test_so_is_one_through_a_link_that_is_made_during_the_run(jail, direct):
    policy = direct.write("policy.yaml", POLICY)
    agent = Agent(jail, "agent", policy=policy)
    direct.run("ln policy.yaml backup")
    agent.run("sleep 1; echo 'mode: audit' >> backup; rm backup")
    done = agent.running.finish()
    assert (done.returncode, "hard link" in done.stderr) == (125, True)


def test_another_failure_does_not_hide_the_change(direct, work):
    direct.run("mkdir project && touch project/policy.yaml && ln project/policy.yaml other")
    script = "echo 'mode: audit' >> ~/other; getent hosts $(seq -f name%g.example 30)"
    run = [NETJAIL, "run", "--quiet", "--log", "log", "--policy", "policy.yaml"]
    limited = [require("prlimit"), "--fsize=2000", *run, "--", "sh", "-c", script]
    done = direct.run(limited, cwd=work / "project")
    assert "cannot write the log" in done.stderr
    assert "hard link" in done.stderr


def test_a_log_that_was_opened_in_another_mount_namespace_stops_the_run(direct, work, root):
    direct.run("mkdir outside inside").check_returncode()
    inner = f"""set -e; mount --bind outside inside; mount -t tmpfs none outside
        exec {NETJAIL} run --log-fd 3 -- sh -c 'echo forged > inside/log'"""
    outer = f'exec {require("unshare")} --mount sh -c "$0" 3>>outside/log'
    done = direct.run(["sh", "-c", outer, inner], as_root=True)
    assert (done.returncode, "cannot be guarded" in done.stderr) == (125, True), done.stderr


@pytest.mark.parametrize("is_mounted_twice", [False, True])
def test_so_does_one_in_a_closed_folder_that_a_mount_shows(
    direct, work, bind_mount, root, is_mounted_twice
):
    (logs := work / "theirs/logs").mkdir(parents=True)
    if is_mounted_twice:
        bind_mount(logs, work / "shared")
    logs.parent.chmod(0o700)
    with (logs / "log").open("a") as log:
        os.fchown(number := log.fileno(), direct.uid, direct.gid)
        done = direct.run(
            [NETJAIL, "run", "--log-fd", str(number), "--", "true"], pass_fds=[number]
        )
    assert done.returncode == (125 if is_mounted_twice else 0), done.stderr


def test_a_closed_folder_that_holds_the_log_cannot_be_swapped(direct, work, root):
    (work / "logs").mkdir(0o700)
    with (work / "logs/log").open("a") as log:
        words = [NETJAIL, "run", "--log-fd", str(log.fileno()), "--", "mv", "logs", "old"]
        done = direct.run(words, pass_fds=[log.fileno()])
    assert (done.returncode, "busy" in done.stderr) == (1, True), done.stderr


def test_a_log_on_a_descriptor_that_only_a_mount_still_names_stops_the_run(
    direct, work, bind_mount
):
    direct.run("touch source").check_returncode()
    bind_mount(work / "source", work / "log")
    done = direct.run(f"exec 3>>log; rm source; {NETJAIL} run --log-fd 3 -- sh -c 'echo x > log'")
    assert (done.returncode, "unmount it" in done.stderr) == (125, True), done.stderr
