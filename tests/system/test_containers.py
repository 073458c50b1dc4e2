"""The example image under Docker and Podman. Every option and every added call is needed."""

import json
import os
import runpy
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.system.guest import (
    CHECKOUT,
    assert_allowlist_holds,
    options_in,
    run,
    shell_blocks,
    succeed,
)

ADDED_CALLS = runpy.run_path(CHECKOUT / "examples/docker/seccomp_profile.py")["CALLS"]
ROOTS_CAPABILITIES = ["CAP_SETUID", "CAP_SETGID", "CAP_SETFCAP"]
AS_ROOT = ["--user=0", *(f"--cap-add={name}" for name in ROOTS_CAPABILITIES)]
CHECK_COVER = "echo ready; read line < /work/go; grep -q new /work/file && ! test -w /work/file"


def manuals_command(heading):
    """Up to the image's name."""
    words = shlex.split(shell_blocks("docs/deploying.md", heading)[-1].replace("\\\n", ""))
    return words[: words.index("netjail")]


@pytest.fixture
def docker(seccomp_profile):
    return manuals_command("Docker")


@pytest.fixture(params=["Docker", "Podman"])
def engine(request):
    request.getfixturevalue("podman" if request.param == "Podman" else "seccomp_profile")
    return manuals_command(request.param)


def without(command, option):
    index = next(i for i, word in enumerate(command) if word.startswith(option))
    return command[: index - 1] + command[index + 1 :]


def assert_doctor_mends(command):
    first = run([*command, "netjail", "doctor"])
    assert first.returncode == 125, first.stdout
    succeed([*command, *options_in(first.stdout), "netjail", "doctor"])
    return first.stdout


def run_while_a_protected_file_is_replaced(command, folder):
    """By a plain save, and the jail sleeps until the new file is covered."""

    def save(text):
        (folder / "next").write_text(text)
        (folder / "next").chmod(0o666)
        (folder / "next").rename(folder / "file")

    save("old")
    os.mkfifo(folder / "go", 0o644)
    folder.chmod(0o777)
    files = ["--write", "/work", "--read-only", "/work/file", "--hide", "/srv"]
    jail = ["netjail", "run", *files, "--log", "/dev/stdout", "--", "sh", "-c", CHECK_COVER]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, f"--volume={folder}:/work", *jail], **pipes) as process:
        for line in process.stdout:
            if line == "ready\n":
                save("new")
            elif '"covered"' in line:
                (folder / "go").write_text("\n")
        messages = process.communicate()[1]
    return process.returncode, messages


def test_the_allowlist_holds(engine):
    assert_allowlist_holds([*engine, "--entrypoint=curl", "netjail"], [*engine, "netjail"])


def test_files_stay_protected(engine, tmp_path):
    status, messages = run_while_a_protected_file_is_replaced(engine, tmp_path)
    assert status == 0, messages


def test_a_draft_and_a_home_work(engine):
    script = """mkdir project; cd project; echo old > a
        netjail run --quiet --policy builtin:workspace -- sh -c 'echo new > a; touch ~/cache'
        cat a; netjail apply; cat a"""
    said = succeed([*engine, "--entrypoint=sh", "netjail", "-ec", script])
    assert said.splitlines() == ["old", "applied 1 changed file", "new"]


def test_stopping_the_container_reaches_the_command(engine):
    script = "trap 'curl -fsS https://api.example.com/; exit 7' TERM; echo ready; sleep inf & wait"
    jail = ["netjail", "run", "--allow", "api.example.com", "--", "sh", "-c", script]
    with subprocess.Popen([*engine, "--name=stopped", *jail], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        succeed([engine[0], "stop", "--time=600", "stopped"])
        assert process.stdout.read() == b"hello from the guest\n"
    assert process.returncode == 7


def test_dockers_socket_is_closed_even_if_it_is_mounted_in(docker):
    socket = Path("/run/docker.sock")
    container = [*docker, f"--volume={socket}:/srv/d.sock", f"--group-add={socket.stat().st_gid}"]
    ping = ["-fsS", "--unix-socket", "/srv/d.sock", "http://docker/_ping"]
    assert succeed([*container, "--entrypoint=curl", "netjail", *ping]) == "OK"
    assert run([*container, "netjail", "run", "--", "curl", *ping]).returncode == 7


def test_doctor_mends_dockers_defaults(seccomp_profile):
    assert "seccomp filter" in assert_doctor_mends(["docker", "run", "--rm"])


def test_doctor_mends_rootless_podmans_defaults(podman):
    assert "Parts of /proc" in assert_doctor_mends([*podman, "run", "--rm"])


def test_doctor_mends_roots_podmans_defaults(root_podman):
    assert "AppArmor" in assert_doctor_mends([*root_podman, "run", "--rm"])


@pytest.mark.parametrize(
    ("option", "cause"),
    [("seccomp=", "seccomp filter"), ("apparmor=", "AppArmor"), ("systempaths=", "Parts of /proc")],
)
def test_docker_needs_each_option(docker, option, cause):
    done = run([*without(docker, option), "netjail", "doctor"])
    assert done.returncode == 125
    assert cause in done.stdout
    assert option in done.stdout


def test_a_jail_runs_with_no_seccomp_profile_too(docker):
    command = [*without(docker, "seccomp="), "--security-opt=seccomp=unconfined"]
    assert "missing" not in succeed([*command, "netjail", "doctor"])


def test_root_needs_the_capabilities_that_doctor_names(docker):
    done = run([*docker, "--user=0", "netjail", "doctor"])
    assert done.returncode == 125
    assert all(name in done.stdout for name in ROOTS_CAPABILITIES)
    succeed([*docker, *AS_ROOT, "netjail", "doctor"])


def test_only_root_outside_the_jail_could_write_the_kernels_settings(docker):
    test = ["-w", "/proc/sys/kernel/core_pattern"]
    as_root = [*docker, *AS_ROOT]
    assert run([*as_root, "--entrypoint=test", "netjail", *test]).returncode == 0
    assert run([*docker, "--entrypoint=test", "netjail", *test]).returncode == 1
    for user in [], ["--user=agent"]:
        assert run([*as_root, "netjail", "run", *user, "--", "test", *test]).returncode == 1


@pytest.mark.parametrize("call", ADDED_CALLS)
def test_the_profile_needs_each_call(docker, seccomp_profile, tmp_path, call):
    profile = json.loads(Path(seccomp_profile).read_text())
    profile["syscalls"] = [rule for rule in profile["syscalls"] if rule["names"] != [call]]
    (tmp_path / "less.json").write_text(json.dumps(profile))
    command = [*without(docker, "seccomp="), f"--security-opt=seccomp={tmp_path}/less.json"]
    status, messages = run_while_a_protected_file_is_replaced(command, tmp_path)
    assert status == 125
    assert "Operation not permitted" in messages


def test_the_profile_allows_no_other_namespace(docker):
    unshare = ["--entrypoint=unshare", "netjail", "--map-root-user", "unshare"]
    succeed([*docker, *unshare, "--pid", "true"])
    assert "Operation not permitted" in run([*docker, *unshare, "--uts", "true"]).stdout
