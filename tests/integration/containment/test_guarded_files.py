"""The policy and the log are read-only in the jail, and a swap fails the run."""

import pytest

from tests.integration.containment.tools import failures, successes, trying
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
def test_a_swap_by_renaming_the_folder_fails_the_run(jail, direct, role):
    direct.run("mkdir kept")
    path = direct.write("kept/file", "")
    done = jail.run("mv kept moved && mkdir kept && touch kept/file", **{role: path})
    assert done.returncode == 125
    assert f"the {role} {path} was moved or replaced" in done.stderr


def test_a_swap_by_changing_a_link_fails_the_run(jail, direct, work):
    direct.run("touch real.yaml other.yaml && ln -s real.yaml policy.yaml")
    done = jail.run("ln -sf other.yaml policy.yaml", policy=work / "policy.yaml")
    assert done.returncode == 125
    assert "was moved or replaced" in done.stderr


def save_from_outside(direct, agent, path, saves):
    """As `sed -i` does. On ext4 the second save gives the file its first inode number back."""
    for _ in range(saves):
        direct.run(["sed", "-i", "$a # saved", path]).check_returncode()
    covers = f"grep -c ' {path} ' /proc/self/mountinfo"
    wait_until(lambda: agent.run(covers)[0] == 0, "a new cover", timeout=10)


@pytest.mark.parametrize("saves", [1, 2])
def test_a_policy_that_is_saved_from_outside_is_covered_again(jail, direct, as_root, saves):
    policy = direct.write("policy.yaml", POLICY)
    agent = Agent(jail, "agent", policy=policy, as_root=as_root)
    save_from_outside(direct, agent, policy, saves)
    assert "covered again; the command may have opened" in agent.running.process.stderr.readline()
    assert agent.run(f"echo 'mode: audit' >> {policy}")[0] != 0
    assert jail.netjail("allow", "agent", "evil.example", as_root=as_root).returncode == 0
    assert agent.reaches("http://evil.example/")
    assert agent.running.finish().returncode == 0
    assert policy.read_text() == POLICY + "# saved\n" * saves


def test_with_nested_sandboxes_the_jail_could_have_saved_it_and_the_run_fails(jail, direct):
    policy = direct.write("policy.yaml", "nested_sandboxes: true\n")
    agent = Agent(jail, "agent", policy=policy)
    save_from_outside(direct, agent, policy, 1)
    assert agent.running.finish().returncode == 125


def test_a_policy_with_a_password_is_hidden_again(jail, direct):
    policy = direct.write("policy.yaml", "proxy: http://alice:hunter2@spare.example.com:3128\n")
    agent = Agent(jail, "agent", policy=policy)
    save_from_outside(direct, agent, policy, 1)
    assert agent.run(f"cat {policy}") == (0, "")


@pytest.mark.parametrize(("script", "status"), [("true", 0), ("echo 'mode: audit' >> other", 125)])
def test_a_change_through_a_hard_link_is_reported(jail, direct, script, status):
    policy = direct.write("policy.yaml", POLICY)
    direct.run("ln policy.yaml other")
    done = jail.run(script, policy=policy)
    assert (done.returncode, "hard link" in done.stderr) == (status, bool(status))


def test_so_is_one_through_a_link_that_is_made_during_the_run(jail, direct):
    policy = direct.write("policy.yaml", POLICY)
    agent = Agent(jail, "agent", policy=policy)
    direct.run("ln policy.yaml backup")
    agent.run("sleep 1; echo 'mode: audit' >> backup; rm backup")
    done = agent.running.finish()
    assert (done.returncode, "hard link" in done.stderr) == (125, True)


def test_another_failure_does_not_hide_the_change(direct):
    direct.run("touch policy.yaml && ln policy.yaml other")
    script = "echo 'mode: audit' >> other; getent hosts $(seq -f name%g.example 30)"
    run = [NETJAIL, "run", "--quiet", "--log", "log", "--policy", "policy.yaml"]
    done = direct.run([require("prlimit"), "--fsize=2000", *run, "--", "sh", "-c", script])
    assert "cannot write the log" in done.stderr
    assert "hard link" in done.stderr
