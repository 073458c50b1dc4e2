"""What a program sees of the machine."""

from pathlib import Path

from tests.integration.process.wrappers import after
from tests.lab import PYTHON, require

IPV6_OFF_AT_FIRST = """
import socket
from netjail.jail.keeper import interfaces
for name in "all", "default":
    open(f"/proc/sys/net/ipv6/conf/{name}/disable_ipv6", "w").write("1")
interfaces.set_up()
socket.create_server(("::1", 4), family=socket.AF_INET6)
"""


def test_jails_do_not_share_process_ids(direct, jail):
    """Three are alike by chance once in 600 million runs."""
    assert len({direct.run("echo $$").stdout for _ in range(2)}) == 2
    assert len({jail.run("echo $$").stdout for _ in range(3)}) > 1


def test_sysfs_shows_the_links_that_the_kernel_lists(direct, jail):
    """The lab's own /sys is not the lab's, so the twin mounts one."""
    compare = "import os, socket; "
    compare += "print({*os.listdir('/sys/class/net')} - {'bonding_masters'} == "
    compare += "{*dict(socket.if_nameindex()).values()}, open('/sys/class/net/lo/mtu').read())"
    own_network = [
        require("unshare"),
        "--map-root-user",
        "--net",
        *after("mount -t sysfs s /sys")[2:],
    ]
    free = direct.run([*own_network, PYTHON, "-c", compare])
    assert jail.run([PYTHON, "-c", compare]).stdout == free.stdout == "True 65536\n\n"


def test_the_rest_of_sysfs_stays(same_on_both_sides):
    assert same_on_both_sides("ls /sys/fs/cgroup /sys/devices/system/cpu").stdout


def test_systemds_credentials_are_visible(same_on_both_sides):
    folder = Path("/run/credentials/agent.service")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "token").write_text("hush")
    env = {"CREDENTIALS_DIRECTORY": str(folder)}
    assert same_on_both_sides("cat $CREDENTIALS_DIRECTORY/token", env=env).stdout == "hush"


def test_links_are_set_up_in_a_namespace_that_starts_with_ipv6_off(direct):
    """As each does on a kernel that was booted with ipv6.disable_ipv6=1."""
    own_network = [require("unshare"), "--map-root-user", "--net"]
    done = direct.run([*own_network, PYTHON, "-c", IPV6_OFF_AT_FIRST])
    assert done.returncode == 0, done.stderr
