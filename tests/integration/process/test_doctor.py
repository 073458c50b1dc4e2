"""When a step of the set-up fails, nothing runs, and `doctor` and `run` give one diagnosis."""

import re

import pytest

from netjail.linux import calls
from tests.integration.process import session
from tests.integration.process.wrappers import after, refusing
from tests.lab import NETJAIL

HIDE_BINDINGS = """
for folder in /usr/lib/python3/dist-packages/nftables /usr/lib*/python3*/site-packages/nftables; do
    if test -d $folder; then mount -t tmpfs empty $folder; fi
done"""

# Each has a wrapper and its arguments, the layer that is then missing, and part of the diagnosis.
FAULTS = {
    "user namespaces off": (
        after,
        ["echo 0 > /proc/sys/user/max_user_namespaces"],
        "namespaces",
        "sysctl user.max_user_namespaces=",
    ),
    "docker's seccomp": (refusing, ["unshare,mount,umount2"], "namespaces", "seccomp filter"),
    "docker's /proc": (
        after,
        ["mount --bind /dev/null /proc/uptime"],
        "namespaces",
        "Parts of /proc",
    ),
    "read-only settings": (
        after,
        ["mount -o bind,ro /proc/sys /proc/sys"],
        "namespaces",
        "Parts of /proc",
    ),
    "no mounting": (refusing, ["mount"], "namespaces", "seccomp filter"),
    "no links": (refusing, ["socket:0=16", "EPROTONOSUPPORT"], "namespaces", "links and routes"),
    "no bindings": (after, [HIDE_BINDINGS], "nftables", "python3-nftables"),
    "no netfilter": (refusing, ["socket:2=12", "EPROTONOSUPPORT"], "nftables", "nf_tables"),
    "ruleset refused": (refusing, ["sendmsg", "EOPNOTSUPP"], "nftables", "nftables ruleset"),
    "no covers": (refusing, [f"mount:3={calls.MS_BIND}"], "Unix sockets", "cover the host's"),
    "init cannot hide": (refusing, ["prctl:0=4"], "namespaces", "start a process"),
    "no capset": (refusing, ["capset"], "namespaces", "drop privileges"),
    "no seccomp": (refusing, ["seccomp,prctl:0=22", "EINVAL"], "seccomp", "CONFIG_SECCOMP"),
}


def states(report):
    return dict(re.findall(r"(?m)^(\w.*?) +(working|weaker|missing|unknown)\b", report))


def has_landlock_for_sockets():
    try:
        return calls.syscall(444, None, 0, 1) >= 9  # the ABI of Linux 7.1
    except OSError:
        return False


def test_doctor_finds_every_layer_working_and_sends_nothing(jail, world, work):
    done = jail.netjail("doctor", env={"TMPDIR": str(work)})
    assert (done.returncode, done.stderr) == (0, "")
    assert states(done.stdout) == {
        **dict.fromkeys(["namespaces", "nftables", "DNS and relay", "seccomp"], "working"),
        "Unix sockets": "working" if has_landlock_for_sockets() else "weaker",
    }
    assert " \n" not in done.stdout
    assert world.seen.packets == []
    assert [x for x in work.rglob("*") if not x.is_dir()] == []
    assert {x.name for x in work.iterdir()} == {".config", ".local"}  # netjail's own folders


def test_doctor_notices_a_layer_that_has_no_effect(direct):
    pretend_to_load = refusing("seccomp:0=1,prctl:0=22", "0")
    done = direct.run([*pretend_to_load, NETJAIL, "doctor"])
    assert done.returncode == 125
    assert states(done.stdout)["seccomp"] == "missing"


@pytest.mark.parametrize(("wrapper", "arguments", "layer", "hint"), FAULTS.values(), ids=FAULTS)
def test_a_failed_step_is_diagnosed_and_nothing_runs(direct, work, wrapper, arguments, layer, hint):
    netjail = [*wrapper(*arguments), NETJAIL]
    process = direct.popen([*netjail, "run", "--", "touch", "ran"])
    stdout, stderr = process.communicate(timeout=60)
    assert (process.returncode, stdout) == (125, "")
    assert hint in stderr
    session.wait_until_empty(process.pid)
    assert not (work / "ran").exists()

    doctor = direct.run([*netjail, "doctor"])
    assert doctor.returncode == 125
    assert states(doctor.stdout)[layer] == "missing"
    for line in stderr.splitlines():
        assert line.startswith("netjail: ")
        assert line.removeprefix("netjail: ") in doctor.stdout


def test_a_jail_in_a_jail_is_told_what_the_outer_one_needs(jail):
    done = jail.run([NETJAIL, "doctor"])
    assert done.returncode == 125
    assert "nested_sandboxes: true" in done.stdout
