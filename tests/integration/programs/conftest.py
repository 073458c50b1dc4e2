import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.integration.mirror import Mirror
from tests.integration.programs.service import (
    ADDRESS,
    NAME,
    NAMES,
    OTHER_ADDRESS,
    OTHER_NAME,
    SSH_PORT,
)
from tests.lab import kernel, require

ORDINARY_ID = 4321


@pytest.fixture(autouse=True)
def _names(world):
    world.add_address(OTHER_ADDRESS)
    world.dns.set(NAME, ADDRESS)
    world.dns.set(OTHER_NAME, OTHER_ADDRESS)


@pytest.fixture
def mirror(lab):
    """On 80 and 443."""
    mirror = Mirror(lab)
    mirror.serve(ADDRESS, 80)
    mirror.serve(ADDRESS, 443, lab.ca.server_context(*NAMES))
    return mirror


@pytest.fixture
def mount_in_lab(lab):
    """Put a file or folder over a system one, in the lab's mount namespace, for this test."""
    with ExitStack() as mounts:

        def mount(source, target):
            kernel.mount(source, target, flags=kernel.MS_BIND)
            mounts.callback(kernel.unmount, target)

        yield mount


@pytest.fixture
def as_an_ordinary_user(lab, direct):
    """In a user namespace root's files show as nobody's, so to `nobody` they look like its own."""
    if lab.has_root:
        direct.uid = direct.gid = ORDINARY_ID
        os.chown(direct.work, ORDINARY_ID, ORDINARY_ID)


@pytest.fixture
def ssh_settings(as_an_ordinary_user, direct, work, world, mount_in_lab):
    """Start sshd, and return the client settings that log in to it."""
    # OpenSSH needs an account, and sshd one with a shell.
    account = f"tester:x:{direct.uid}:{direct.gid}::{work}:/bin/sh\n"
    # Not in the home folder: a jail with a home of its own sees no second mount of a file there.
    passwd = work.with_name(f"{work.name}-passwd")
    passwd.write_text(account + Path("/etc/passwd").read_text())
    passwd.chmod(0o644)
    mount_in_lab(passwd, "/etc/passwd")
    direct.run(
        f"for key in host user; do {require('ssh-keygen')} -qt ed25519 -N '' -f $key; done"
    ).check_returncode()
    server = f"""
        ListenAddress {ADDRESS}:{SSH_PORT}
        HostKey {work}/host
        AuthorizedKeysFile {work}/user.pub
        PidFile none
        StrictModes no
        LogLevel ERROR
    """
    with world.inside():
        sshd = direct.popen([require("sshd"), "-Def", direct.write("sshd_config", server)])
    world.wait_for_listener(sshd, ADDRESS, SSH_PORT)
    known_hosts = direct.write("known_hosts", f"lab {(work / 'host.pub').read_text()}")
    return f"""
        BatchMode yes
        IdentityFile {work}/user
        HostKeyAlias lab
        UserKnownHostsFile {known_hosts}
    """


@pytest.fixture
def run_beside_neighbours(twin, jail, world):
    """Run `client(host, port)` under one rule for the service, and return the result.

    Then the same server is put on another port and on another host. The client reaches both
    without netjail, and neither under that rule.
    """

    def run(client, port, rule=None):
        allow = [rule or f"{NAME}:{port}"]
        served = jail.run(client(NAME, port), allow=allow)
        assert served.returncode == 0, served.stderr
        assert served.select(verdict="allow", host=NAME, port=port)
        assert served.blocked == []

        neighbours = [(NAME, ADDRESS, port + 1), (OTHER_NAME, OTHER_ADDRESS, port)]
        for host, address, at in neighbours:
            listen = f"TCP-LISTEN:{at},bind={address},fork,reuseaddr"
            world.start([require("socat"), listen, f"TCP:{ADDRESS}:{port}"], (address, at))
            free = twin(client(host, at), reaches=[address])
            assert free.returncode == 0, free.stderr

            done = jail.run(client(host, at), allow=allow)
            assert done.returncode != 0
            refused = {"port": at} if host == NAME else {"host": host}
            assert done.refusals(reason="not-allowed", **refused), (done.blocked, done.stderr)
            assert world.seen.connections == []
            assert OTHER_NAME not in world.seen.names
        return served

    return run
