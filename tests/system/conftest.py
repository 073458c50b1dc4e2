"""These tests use sudo, Docker and systemd, so they run only in the guest of `vm-test --system`."""

import os
import shutil
import socket
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.system.guest")

from tests.system.guest import WORLD, shell_blocks, succeed  # noqa: E402

# What a registry and a package index would give, and the certificate of the mocks.
BASE_IMAGE = """
FROM debian-packages
COPY wheels /srv/wheels
COPY pip.conf /etc/
COPY ca.crt /usr/local/share/ca-certificates/
RUN update-ca-certificates
"""
SLOWEST_TEST_SECONDS = 1800  # under emulation, the first to need an image waits for its build


def pytest_collection_modifyitems(items):
    if socket.gethostname() != "netjail-guest":
        pytest.exit("tests/system changes the machine; run it with scripts/vm-test --system", 4)
    for item in items:
        item.add_marker(pytest.mark.timeout(SLOWEST_TEST_SECONDS))


@pytest.fixture(scope="session")
def netjail():
    """Installed as the README says. The image was built with the packages of its first line."""
    apt, pipx, _doctor = shell_blocks("README.md", "Install and try it")[0].splitlines()
    succeed(apt)
    succeed(pipx)
    return str(Path.home() / ".local/bin/netjail")


@pytest.fixture(scope="session")
def seccomp_profile(tmp_path_factory):
    """The image and its profile, made as the manual says."""
    context = tmp_path_factory.mktemp("base")
    shutil.copytree("/srv/wheels", context / "wheels")
    for file in ("/etc/pip.conf", WORLD / "ca.crt"):
        shutil.copy(file, context)
    succeed(
        "docker image inspect debian-packages || docker import /srv/container.tar debian-packages"
    )
    succeed(["docker", "build", "--tag=debian:13-slim", "--file=-", context], input=BASE_IMAGE)
    succeed(shell_blocks("docs/deploying.md", "Docker")[0])
    return os.path.abspath("netjail.json")


@pytest.fixture(scope="session")
def podman(seccomp_profile):
    """Rootless Podman, with the same image."""
    succeed("docker save netjail | podman load")
    return ["podman"]


@pytest.fixture(scope="session")
def root_podman(seccomp_profile):
    succeed("docker save netjail | sudo podman load")
    return ["sudo", "podman"]
