"""The lab's further machines are separate, and as sealed as the rest."""

import fcntl
from contextlib import closing

import pytest

from tests.lab import GREETING, NETJAIL, require, wait_until


@pytest.fixture
def node(lab):
    with closing(lab.node()) as node:
        yield node


def test_a_node_has_one_link_and_no_privileges(node):
    assert node.run("ip -brief link show up | grep -o '^[a-z-]*'").stdout == "lo\nto-world\n"
    done = node.run("id -u; grep CapEff /proc/self/status")
    assert done.stdout.split() == [str(node.uid), "CapEff:", "0" * 16]


def test_a_jail_on_a_node_reaches_the_world(node):
    fetch = [require("curl"), "-fsS", "https://api.example.com/"]
    assert node.run([NETJAIL, "run", "--allow", "api.example.com", "--", *fetch]).stdout == GREETING


def test_nodes_reach_each_other_but_share_no_files(lab, node):
    files = ["/tmp/made", "/dev/shm/made", node.work / "made"]
    node.run(["touch", *files]).check_returncode()
    node.popen([require("socat"), "TCP-LISTEN:7000,fork", "SYSTEM:echo hello"])
    with closing(lab.node()) as other:
        call = ["socat", "-u", f"TCP:{node.address}:7000", "-"]
        wait_until(lambda: other.run(call).stdout == "hello\n", "the first node to answer")
        assert other.run(["ls", *files]).stdout == ""


def test_closing_a_node_ends_its_daemons(lab):
    with closing(lab.node()) as node:
        daemon = node.popen("setsid --fork flock lock sh -c 'echo held; exec sleep 100'")
        assert daemon.stdout.readline() == "held\n"
    with open(node.work / "lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # raises while the daemon lives
