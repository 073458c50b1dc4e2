"""OpenSSH's client in the jail, and its server in the world."""

import os
from pathlib import Path

import pytest

from tests.integration.mirror import CONTENT, make_repository
from tests.integration.programs.service import ADDRESS, NAME
from tests.lab import require

PORT = 2222
ORDINARY_ID = 4321
DROP_INS = Path("/etc/ssh/ssh_config.d")


@pytest.fixture(autouse=True)
def _as_an_ordinary_user(lab, direct):
    """In a user namespace root's files show as nobody's, so to `nobody` they look like its own."""
    if lab.has_root:
        direct.uid = direct.gid = ORDINARY_ID
        os.chown(direct.work, ORDINARY_ID, ORDINARY_ID)


@pytest.fixture
def settings(direct, work, world, mount_in_lab):
    """Start sshd, and return the client settings that log in to it."""
    # OpenSSH needs an account, and sshd one with a shell.
    account = f"tester:x:{direct.uid}:{direct.gid}::{work}:/bin/sh\n"
    mount_in_lab(direct.write("passwd", account + Path("/etc/passwd").read_text()), "/etc/passwd")
    direct.run(
        f"for key in host user; do {require('ssh-keygen')} -qt ed25519 -N '' -f $key; done"
    ).check_returncode()
    server = f"""
        ListenAddress {ADDRESS}:{PORT}
        HostKey {work}/host
        AuthorizedKeysFile {work}/user.pub
        PidFile none
        StrictModes no
        LogLevel ERROR
    """
    with world.inside():
        sshd = direct.popen([require("sshd"), "-Def", direct.write("sshd_config", server)])
    world.wait_for_listener(sshd, ADDRESS, PORT)
    known_hosts = direct.write("known_hosts", f"lab {(work / 'host.pub').read_text()}")
    return f"""
        BatchMode yes
        IdentityFile {work}/user
        HostKeyAlias lab
        UserKnownHostsFile {known_hosts}
    """


def test_git_clones_over_ssh(settings, direct, run_beside_neighbours):
    repository = make_repository(direct)
    git = f"{require('git')} -c core.sshCommand='ssh -F {direct.write('ssh_config', settings)}'"

    def clone(host, port):
        return f"cd $(mktemp -dp .) && {git} clone -q ssh://{host}:{port}{repository} . && cat file"

    assert run_beside_neighbours(clone, PORT).stdout == CONTENT


@pytest.mark.usefixtures("settings")
def test_sshd_greets_a_client_that_has_said_nothing(jail):
    listen_only = f"head -n 1 </dev/tcp/{NAME}/{PORT}"
    done = jail.run(["bash", "-c", listen_only], allow=[f"{NAME}:{PORT}"])
    assert done.stdout.startswith("SSH-2.0-OpenSSH"), done.stderr


def test_ssh_obeys_a_system_file_that_root_owns(root, settings, jail, direct, mount_in_lab):
    folder = direct.work / DROP_INS.name
    folder.mkdir()
    (folder / "site.conf").write_text(f"{settings}\nPort {PORT}\n")
    mount_in_lab(folder, DROP_INS)
    ssh = [require("ssh"), NAME, "echo logged in"]
    in_a_bare_namespace = direct.run([require("unshare"), "--map-current-user", *ssh])
    assert "Bad owner" in in_a_bare_namespace.stderr

    done = jail.run(ssh, allow=[f"{NAME}:{PORT}"])
    assert done.stdout == "logged in\n", done.stderr
