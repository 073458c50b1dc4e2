"""Which listed sockets are called a way out."""

import pytest

from netjail.host.unix_sockets import socket_warnings


@pytest.mark.parametrize(
    "path",
    [
        "/var/snap/lxd/common/lxd/unix.socket",
        "/var/lib/lxd-user/unix.socket",
        "/srv/lxd.socket",
        "/srv/build_lxd",
        "/srv/cri-dockerd.sock",
        "/srv/buildkitd.sock",
    ],
)
def test_the_socket_of_a_container_manager_gets_a_warning(path):
    (warning,) = socket_warnings([path])
    assert "start containers or machines" in warning


@pytest.mark.parametrize("random_part", ["lxdue0wf", "ruke3lxd", "XXXXlxdQ7a"])
def test_a_random_name_that_happens_to_hold_lxd_gets_none(random_part):
    assert list(socket_warnings([f"/tmp/ssh-{random_part}/agent.1"])) == []
