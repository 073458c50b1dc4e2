"""Logs go where an operator sends them, and survive rotation."""

import json
import os
import socket

import pytest

from tests.integration.test_control import Agent
from tests.lab import NETJAIL, read_log, require, wait_until


def blocked_hosts(*logs):
    events = [event for log in logs for event in read_log(log)]
    return {event.host for event in events if event.get("verdict") == "block"}


def rotate(direct, log, directive):
    settings = direct.write("rotate.conf", f"{log} {{\n rotate 3\n {directive}\n}}\n")
    done = direct.run([require("logrotate"), "--force", "--state", "state", settings])
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("directive", ["create", "nocreate", "copytruncate"])
def test_no_line_is_lost_to_logrotate(jail, direct, work, directive):
    log = work / "net.jsonl"
    agent = Agent(jail, "agent", log=log)
    follower = direct.popen([NETJAIL, "report", "--follow", log])
    agent.run("getent ahostsv4 before.example")
    assert any("before.example" in line for line in follower.stdout)
    rotate(direct, log, directive)
    agent.run("getent ahostsv4 after.example")
    assert any("after.example" in line for line in follower.stdout)
    wait_until(lambda: agent.run(f"test -w {log}")[0] != 0, "the new log to be covered")
    assert agent.running.finish().returncode == 0
    assert "before.example" in blocked_hosts(work / "net.jsonl.1")
    assert "after.example" in blocked_hosts(log) - blocked_hosts(work / "net.jsonl.1")
    assert read_log(log)[-1].event == "exit"


def test_nor_is_the_last_one_if_the_log_is_removed(jail, work):
    agent = Agent(jail, "agent", log=work / "net.jsonl")
    (work / "net.jsonl").unlink()
    assert agent.running.finish().returncode == 0
    assert read_log(work / "net.jsonl")[-1].event == "exit"


@pytest.mark.parametrize("link", ["ln -s", "ln"])
def test_a_link_in_the_logs_place_is_not_written_through(jail, direct, work, link):
    log, other = work / "net.jsonl", direct.write("other", "")
    agent = Agent(jail, "agent", log=log)
    direct.run(f"{link} other planted && mv planted {log}").check_returncode()
    agent.running.finish("getent ahostsv4 after.example\n")  # if it has not been ended
    assert other.read_text() == ""


def test_a_swap_where_the_jail_cannot_write_is_neither_failure_nor_news(root, lab, jail):
    """As Kubernetes updates a mounted ConfigMap."""
    folder = lab.scratch / f"config-{os.urandom(4).hex()}"
    for version in "v1", "v2":
        (folder / version).mkdir(parents=True)
        (folder / version / "p.yaml").write_text("allow: [api.example.com]")
    (folder / "data").symlink_to("v1")
    agent = Agent(jail, "agent", policy=folder / "data/p.yaml")
    (folder / "new").symlink_to("v2")
    (folder / "new").replace(folder / "data")
    done = agent.running.finish()
    assert (done.returncode, done.messages) == (0, [])


def test_standard_error_may_be_a_socket_as_under_journald(direct):
    journal, theirs = socket.socketpair()
    script = "import os; print(os.get_blocking(2))"
    with journal, theirs:
        run = [NETJAIL, "run", "--log", "/dev/stderr", "--", "python", "-c", script]
        done = direct.run(run, stderr=theirs)
        lines = journal.recv(65536).splitlines()
    assert (done.returncode, done.stdout) == (0, "True\n")
    assert [json.loads(line)["event"] for line in lines] == ["start", "exit"]


@pytest.mark.parametrize("redirection", ["7>net.jsonl", "7>&1 >/dev/null | cat >net.jsonl"])
def test_the_command_does_not_get_the_logs_descriptor(direct, work, redirection):
    forge = "sh -c 'echo forged >&7'"
    direct.run(f"{forge} {redirection}")
    assert (work / "net.jsonl").read_text() == "forged\n"
    direct.run(f"netjail run --log-fd 7 -- {forge} {redirection}")
    assert [event.event for event in read_log(work / "net.jsonl")] == ["start", "exit"]


def test_nor_can_it_write_the_file_behind_it(direct, work):
    direct.run("netjail run --log-fd 7 -- sh -c 'echo forged >> net.jsonl' 7>net.jsonl")
    assert [event.event for event in read_log(work / "net.jsonl")] == ["start", "exit"]


@pytest.mark.parametrize("words", ["--log-fd 2", "--log-fd 4", "--log-fd 7 7</dev/null"])
def test_a_descriptor_that_cannot_take_the_log_stops_the_run(direct, words):
    done = direct.run(f"netjail run {words} -- echo ran")
    assert (done.returncode, done.stdout) == (125, "")
    assert "--log-fd" in done.stderr
