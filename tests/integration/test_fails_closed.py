"""No network, or no run; never an open one."""

import pytest

from tests.integration.commands import curl
from tests.lab import NETJAIL, require


@pytest.mark.parametrize("policy", [None, "", "allow: []", "allow:", "version: 1"])
def test_an_empty_allowlist_allows_nothing(assert_blocked, policy):
    fetch = curl("https://api.example.com/")
    assert_blocked(fetch, policy=policy, because={"reason": "not-allowed"})


def test_no_policy_file_is_picked_up_unasked(assert_blocked, direct):
    for name in "netjail.yaml", ".netjail.yaml", "policy.yaml":
        direct.write(name, "allow: ['*']")
    assert_blocked(curl("https://api.example.com/"), because={"reason": "not-allowed"})


@pytest.mark.parametrize(
    ("options", "explanation"),
    [
        ({"options": ["--policy", "missing.yaml"]}, "missing.yaml"),
        ({"policy": "alow: [api.example.com]"}, "alow"),
        ({"policy": "allow: ['*']\ndenny: [evil.example]"}, "denny"),
        ({"policy": "deny: [evil.example]\ndeny: []"}, "deny"),
        ({"policy": "allow: [api.example.com"}, ".yaml"),
        ({"policy": "allow: [169.254.169.254]"}, "metadata"),
        ({"allow": ["*.com"]}, "*.com"),
        ({"options": ["--alow", "api.example.com"]}, "--alow"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_stops_the_run(jail, work, options, explanation):
    done = jail.run(["touch", "ran"], **options)
    assert done.returncode == 125
    assert explanation in done.stderr
    assert done.stdout == ""
    assert not (work / "ran").exists()


@pytest.mark.parametrize("flag", ["--log", "--write"])
def test_a_deleted_working_folder_stops_the_run(direct, work, flag):
    command = f"{NETJAIL} run --allow api.example.com {flag} {work}/kept -- touch {work}/ran"
    done = direct.run(f"touch kept && mkdir gone && cd gone && rmdir ../gone && {command}")
    assert done.returncode == 125
    assert "Start netjail from a folder that exists" in done.stderr
    assert not (work / "ran").exists()


def test_a_log_that_cannot_be_written_stops_the_run(jail, work):
    done = jail.run(["touch", "ran"], log=work / "missing" / "log.jsonl")
    assert done.returncode == 125
    assert "log.jsonl" in done.stderr
    assert not (work / "ran").exists()


@pytest.mark.parametrize("kind", ["user", "net", "mnt", "pid", "ipc"])
def test_a_namespace_that_cannot_be_made_stops_the_run(direct, work, kind):
    # The limit belongs to the user namespace that unshare makes, not to the machine.
    script = f"echo 0 > /proc/sys/user/max_{kind}_namespaces && exec {NETJAIL} run -- touch ran"
    done = direct.run([require("unshare"), "--map-root-user", "sh", "-c", script])
    assert done.returncode == 125
    assert done.stderr.startswith("netjail:")
    assert "Traceback" not in done.stderr
    assert not (work / "ran").exists()
