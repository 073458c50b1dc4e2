"""OpenSSH's client in the jail, and its server in the world."""

from pathlib import Path

import pytest

from tests.integration.mirror import CONTENT, make_repository
from tests.integration.programs.service import NAME, SSH_PORT
from tests.lab import require

DROP_INS = Path("/etc/ssh/ssh_config.d")


def test_git_clones_over_ssh(ssh_settings, direct, run_beside_neighbours):
    repository = make_repository(direct)
    git = f"{require('git')} -c core.sshCommand='ssh -F {direct.write('ssh_config', ssh_settings)}'"

    def clone(host, port):
        return f"cd $(mktemp -dp .) && {git} clone -q ssh://{host}:{port}{repository} . && cat file"

    assert run_beside_neighbours(clone, SSH_PORT).stdout == CONTENT


@pytest.mark.usefixtures("ssh_settings")
def test_sshd_greets_a_client_that_has_said_nothing(jail):
    listen_only = f"head -n 1 </dev/tcp/{NAME}/{SSH_PORT}"
    done = jail.run(["bash", "-c", listen_only], allow=[f"{NAME}:{SSH_PORT}"])
    assert done.stdout.startswith("SSH-2.0-OpenSSH"), done.stderr


def test_ssh_obeys_a_system_file_that_root_owns(root, ssh_settings, jail, direct, mount_in_lab):
    folder = direct.work / DROP_INS.name
    folder.mkdir()
    (folder / "site.conf").write_text(f"{ssh_settings}\nPort {SSH_PORT}\n")
    mount_in_lab(folder, DROP_INS)
    ssh = [require("ssh"), NAME, "echo logged in"]
    in_a_bare_namespace = direct.run([require("unshare"), "--map-current-user", *ssh])
    assert "Bad owner" in in_a_bare_namespace.stderr

    done = jail.run(ssh, allow=[f"{NAME}:{SSH_PORT}"])
    assert done.stdout == "logged in\n", done.stderr
