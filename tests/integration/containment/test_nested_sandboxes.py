"""Other sandboxes inside the jail, and the jail inside another."""

import pytest

from tests.integration.commands import curl
from tests.integration.containment.tools import NESTED, connecting, in_own_namespaces, successes
from tests.lab import GREETING, NETJAIL, require


def test_a_user_namespace_can_be_made_but_not_mounted_in(jail, direct):
    command = in_own_namespaces("id -u; mount -t tmpfs own /tmp && echo mounted")
    assert direct.run(command).stdout == "0\nmounted\n"
    assert jail.run(command).stdout == "0\n"
    assert jail.run(command, policy=NESTED).stdout == "0\nmounted\n"


def test_bubblewrap_runs_inside_only_when_the_policy_says_so(jail):
    sandbox = [require("bwrap"), "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    command = [*sandbox, "--unshare-pid", *curl("https://api.example.com/")]
    done = jail.run(command, allow=["api.example.com"], policy=NESTED)
    assert done.stdout == GREETING, done.stderr
    assert "bwrap:" in jail.run(command, allow=["api.example.com"]).stderr


@pytest.mark.usefixtures("root")
def test_root_needs_user_for_a_nested_sandbox(jail):
    command = [require("bwrap"), "--unshare-user", "--ro-bind", "/", "/", "echo", "ran"]
    assert jail.run(command, policy=NESTED, as_root=True).stdout == ""
    as_user = jail.run(command, policy=NESTED, as_root=True, options=["--user", "daemon"])
    assert as_user.stdout == "ran\n"


def test_a_jail_inside_a_jail_gets_only_what_both_allow(jail, world):
    names = ["api.example.com", "www.example.com", "evil.example"]
    fetch = curl(*(f"https://{name}/" for name in names))
    inner = [NETJAIL, "run", "--allow", "api.example.com", "--allow", "evil.example", "--", *fetch]
    done = jail.run(inner, allow=["*.example.com"], policy=NESTED, timeout=110)
    assert done.stdout == GREETING, done.stderr
    assert [request.host for request in world.seen.requests] == ["api.example.com"]
    assert done.refusals(host="evil.example")


def test_a_nested_sandbox_cannot_simply_unmount_a_cover(jail, daemon):
    docker = daemon("/run/docker.sock")
    script = f"umount --lazy /run; {connecting(docker.path)}"
    assert successes(jail.run(in_own_namespaces(script), policy=NESTED)) == []
