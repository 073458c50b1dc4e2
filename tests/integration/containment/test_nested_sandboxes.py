"""Other sandboxes inside the jail, and the jail inside another."""

import pytest

from tests.integration.commands import curl
from tests.integration.containment.tools import NESTED, connecting, in_own_namespaces, successes
from tests.lab import GREETING, NETJAIL, PYTHON, require


def test_a_user_namespace_can_be_made_but_no_mount_namespace(jail, direct):
    command = in_own_namespaces("id -u; mount -t tmpfs own /tmp && echo mounted")
    assert direct.run(command).stdout == "0\nmounted\n"
    assert jail.run(["unshare", "--map-root-user", "id", "-u"]).stdout == "0\n"
    assert jail.run(command).stdout == ""
    assert jail.run(command, policy=NESTED).stdout == "0\nmounted\n"


@pytest.mark.parametrize("policy", ["allow: []", NESTED])
def test_a_flag_that_a_later_kernel_may_add_to_unshare_is_refused(jail, policy):
    program = """import ctypes; libc = ctypes.CDLL(None, use_errno=True)
print(libc.unshare(0x10100000), ctypes.get_errno())"""
    assert jail.run([PYTHON, "-c", program], policy=policy).stdout == "-1 1\n"


def test_nor_can_a_child_be_started_in_one(jail, direct):
    program = """
import ctypes, os, struct
libc, number = ctypes.CDLL(None), ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name
user_and_mount, child_signal = 0x10020000, 17
for name, *words in (
    (b"clone", ctypes.c_long(user_and_mount | child_signal), None, None, None, None),
    (b"clone3", struct.pack("8Q", user_and_mount, 0, 0, 0, child_signal, 0, 0, 0), 64),
):
    child = libc.syscall(number(name), *words) or os._exit(0)
    print(child > 0)
"""
    assert direct.run([PYTHON, "-c", program]).stdout == "True\nTrue\n"
    assert jail.run([PYTHON, "-c", program]).stdout == "False\nFalse\n"


@pytest.mark.usefixtures("root")
@pytest.mark.parametrize(("kind", "setting"), [("sysfs", "kernel"), ("proc", "sys/kernel")])
def test_root_cannot_mount_the_kernels_settings_afresh(jail, direct, kind, setting):
    program = f"""
import ctypes, os
libc = ctypes.CDLL(None)
assert libc.unshare(0x10000000 | 0x20000 | 0x40000000 | 0x20000000) == 0
if not os.fork():
    libc.mount(b"new", b"/mnt", b"{kind}", 14, None)
    print(os.access("/mnt/{setting}", os.F_OK) and not os.statvfs("/mnt").f_flag & os.ST_RDONLY)
else:
    os.wait()
"""
    assert direct.run([PYTHON, "-c", program], as_root=True).stdout == "True\n"
    assert jail.run([PYTHON, "-c", program], policy=NESTED, as_root=True).stdout == "False\n"


def test_bubblewrap_runs_inside_only_when_the_policy_says_so(jail):
    sandbox = [require("bwrap"), "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    command = [*sandbox, "--unshare-pid", *curl("https://api.example.com/")]
    done = jail.run(command, allow=["api.example.com"], policy=NESTED)
    assert done.stdout == GREETING, done.stderr
    assert "bwrap:" in jail.run(command, allow=["api.example.com"]).stderr


@pytest.mark.usefixtures("root")
def test_root_needs_user_for_a_nested_sandbox(jail):
    command = [require("bwrap"), "--unshare-user", "--ro-bind", "/", "/", "echo", "ran"]
    assert jail.run(command, policy=NESTED, as_root=True).stdout == ""
    as_user = jail.run(command, policy=NESTED, as_root=True, options=["--user", "daemon"])
    assert as_user.stdout == "ran\n"


def test_a_jail_inside_a_jail_gets_only_what_both_allow(jail, world):
    names = ["api.example.com", "www.example.com", "evil.example"]
    fetch = curl(*(f"https://{name}/" for name in names))
    inner = [NETJAIL, "run", "--allow", "api.example.com", "--allow", "evil.example", "--", *fetch]
    done = jail.run(inner, allow=["*.example.com"], policy=NESTED, timeout=110)
    assert done.stdout == GREETING, done.stderr
    assert [request.host for request in world.seen.requests] == ["api.example.com"]
    assert done.refusals(host="evil.example")


def test_a_nested_sandbox_cannot_simply_unmount_a_cover(jail, daemon):
    docker = daemon("/run/docker.sock")
    script = f"umount --lazy /run; {connecting(docker.path)}"
    assert successes(jail.run(in_own_namespaces(script), policy=NESTED)) == []
