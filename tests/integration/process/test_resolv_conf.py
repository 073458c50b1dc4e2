"""The host's resolv.conf is a link, or changes mid-run, as under systemd-resolved or a VPN."""

import shlex

import pytest

from tests.integration.commands import curl
from tests.integration.process.wrappers import after
from tests.lab import GREETING, NETJAIL, OTHER_RESOLVER, read_log

PLAIN_FILE = "cp /etc/resolv.conf etc"
LINK = "cp /etc/resolv.conf run/resolve/stub; ln -s ../run/resolve/stub etc/resolv.conf"
PRIVATE_FOLDERS = """
mkdir -p etc run/resolve
cp /etc/passwd /etc/group /etc/hosts /etc/nsswitch.conf /etc/ld.so.cache etc
{resolv_conf}
mount --bind etc /etc
mount --bind run /run"""


@pytest.mark.parametrize(
    ("resolv_conf", "change"),
    [
        (LINK, "true"),
        (LINK, "mv new run/resolve/stub"),
        (LINK, "mv new etc/resolv.conf"),
        (LINK, "mv new run/resolve/vpn; ln -sf ../run/resolve/vpn etc/resolv.conf"),
        (PLAIN_FILE, "mv new etc/resolv.conf"),
    ],
    ids=["link", "target replaced", "link replaced", "link redirected", "file replaced"],
)
def test_names_still_go_through_the_policy(direct, world, work, resolv_conf, change):
    fetch = shlex.join(curl("http://api.example.com/"))
    script = f"getent hosts www.example.com; read line; getent hosts evil.example; {fetch}"
    host = after(PRIVATE_FOLDERS.format(resolv_conf=resolv_conf))
    netjail = [NETJAIL, "run", "--log", "log.jsonl", "--allow", "*.example.com", "--"]
    process = direct.popen([*host, *netjail, "sh", "-c", script])
    assert "www.example.com" in process.stdout.readline()

    direct.write("new", f"nameserver {OTHER_RESOLVER.v4}\n")
    assert direct.run(change).returncode == 0
    assert process.communicate("\n", timeout=60)[0] == GREETING
    assert any(event.get("host") == "evil.example" for event in read_log(work / "log.jsonl"))
    assert not world.seen.contains(b"evil")
