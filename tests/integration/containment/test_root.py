"""Started as root, a CI job's chores work and the machine stays out of reach."""

import os
import pwd
import tarfile

import pytest

from tests.integration.containment.tools import failures, process_status, trying
from tests.lab import NETJAIL, require

OWNER, GROUP = 1234, 5678
MAKE_CHROOT = "mkdir -p dev sys && mount --rbind /dev dev && mount --rbind /sys sys"
PACKAGES = "Package: mock-tool\nVersion: 1.0\nArchitecture: all\nFilename: mock.deb\nSize: 1\n"


@pytest.mark.usefixtures("root")
def test_apt_updates_from_a_mirror(jail, nginx, work):
    (nginx.files / "Packages").write_text(PACKAGES)
    for folder in "etc/apt/apt.conf.d", "var/lib/apt/lists", "var/cache/apt":
        (work / folder).mkdir(parents=True)
    (work / "etc/apt/sources.list").write_text(f"deb [trusted=yes] http://{nginx.name}/ ./\n")
    (work / "status").touch()
    (work / "apt.conf").write_text(f'Dir "{work}"; Dir::State::status "{work}/status";\n')

    done = jail.run(
        f"{require('apt-get')} update --error-on=any && apt-cache show mock-tool",
        allow=[nginx.name],
        env={"APT_CONFIG": str(work / "apt.conf")},
        as_root=True,
    )
    assert "Package: mock-tool" in done.stdout, done.stderr
    assert "unsandboxed" not in done.stderr  # apt could become its own user to download


@pytest.mark.usefixtures("root")
def test_tar_restores_owners_in_another_users_workspace(jail, work):
    member = tarfile.TarInfo("tool")
    member.uid, member.gid, member.mode = OWNER, GROUP, 0o2750
    with tarfile.open(work / "archive.tar", "w") as archive:
        archive.addfile(member)
    work.chmod(0o700)

    done = jail.run(["tar", "xf", "archive.tar"], as_root=True)
    assert done.returncode == 0, done.stderr
    status = (work / "tool").stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o7777) == (OWNER, GROUP, 0o2750)


@pytest.mark.usefixtures("root")
@pytest.mark.parametrize(
    "search",
    [
        "/proc/sys /proc/sysrq-trigger /proc/irq -type f",
        "/sys/kernel /sys/module /sys/fs -maxdepth 3 -type f",
        "/dev -type b",
        "dev -type b",
        "sys/kernel -maxdepth 2 -type f",
    ],
    ids=["settings", "sys", "disks", "disks-in-a-chroot", "sys-in-a-chroot"],
)
def test_the_machine_is_out_of_reach(direct, search):
    def writable(wrapper):  # find only asks access()
        script = f"{MAKE_CHROOT} && {wrapper} sh -c 'find {search} -writable; echo finished'"
        # These mounts end with the command, so that emptying the work folder cannot reach them.
        done = direct.run([require("unshare"), "--mount", "sh", "-c", script], as_root=True)
        assert done.stdout.endswith("finished\n"), done.stderr
        return done.stdout.splitlines()[:-1]

    if not writable(""):
        pytest.skip("root can write none of these outside the jail either")
    assert writable(f"{NETJAIL} run --") == []


@pytest.mark.usefixtures("root")
def test_ordinary_devices_work_and_no_new_one_can_be_made(jail):
    make_null = "os.mknod('null', 0o20600, os.makedev(1, 3))"
    devices = [
        f"open('/dev/{name}', 'rb').close()" for name in ("null", "zero", "urandom", "stdin")
    ]
    command = trying(*devices, "os.openpty()", "os.listdir('/dev/shm')", make_null)
    assert failures(jail.run(command, as_root=True)) == {make_null: "EPERM"}


@pytest.mark.usefixtures("root")
@pytest.mark.parametrize("field", ["pw_name", "pw_uid"])
def test_user_takes_that_users_ids_groups_and_home(jail, field):
    user = pwd.getpwnam("daemon")
    script = 'echo "HOME: $HOME"; cat /proc/self/status'
    options = ["--user", str(getattr(user, field))]
    status = process_status(
        jail.run(script, options=options, as_root=True, extra_groups=[0]).stdout
    )
    assert status["HOME"] == user.pw_dir
    assert set(status["Uid"].split()) == {str(user.pw_uid)}
    assert set(status["Gid"].split()) == {str(user.pw_gid)}
    assert set(map(int, status["Groups"].split())) == {*os.getgrouplist("daemon", user.pw_gid)}
    assert int(status["CapPrm"], 16) == int(status["CapBnd"], 16) == 0


def test_a_user_that_cannot_be_taken_stops_the_run(jail, as_root):
    done = jail.run("echo ran", options=["--user", "no-such-user"], as_root=as_root)
    assert (done.returncode, done.stdout) == (125, "")
    assert ("there is no user" if as_root else "needs root") in done.stderr
