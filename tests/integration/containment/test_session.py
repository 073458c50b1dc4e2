"""What a login session shares, and a jail must not: keys, terminals and memory."""

import os
import shlex

import pytest

from tests.integration.containment.tools import failures, successes, trying
from tests.integration.terminal import Terminal
from tests.lab import NETJAIL, PYTHON

KEYS = """
import ctypes, os, subprocess, sys
libc, numbers = ctypes.CDLL(None), ctypes.CDLL("libseccomp.so.2")
SESSION, USER = -3, -4

def call(name, *words):
    words = (ctypes.c_long(x) if isinstance(x, int) else x for x in words)
    return libc.syscall(numbers.seccomp_syscall_resolve_name(name), *words)

def read(name):
    found = ctypes.create_string_buffer(20)
    call(b"keyctl", 11, call(b"keyctl", 10, SESSION, b"user", name, 0), found, 20)
    return found.value.decode()
"""
LOG_IN = f"""{KEYS}
call(b"keyctl", 1, None)
call(b"add_key", b"user", b"token", b"a-token", 7, SESSION)
# As the user's own keyring, which any process of the user may link into its session.
shared = call(b"add_key", b"keyring", b"shared", None, 0, SESSION)
call(b"add_key", b"user", b"login", b"a-login", 7, shared)
call(b"keyctl", 5, shared, 0x3F3F0000)
os.execve(sys.argv[1], sys.argv[1:], os.environ | {{"SHARED": str(shared)}})
"""
USE_KEYS = f"""{KEYS}
call(b"keyctl", 8, int(os.environ["SHARED"]), SESSION)
call(b"add_key", b"user", b"own", b"its-own", 7, SESSION)
print(read(b"token"), read(b"login"), read(b"own"))
"""


def test_the_jail_has_a_keyring_of_its_own(direct):
    def keys(*wrapper):
        return direct.run([PYTHON, "-c", LOG_IN, *wrapper, PYTHON, "-c", USE_KEYS]).stdout.split()

    assert keys() == ["a-token", "a-login", "its-own"]
    assert keys(NETJAIL, "run", "--") == ["its-own"]
    assert direct.run([NETJAIL, "run", "--", "cat", "/proc/keys"]).stdout == ""


@pytest.fixture
def other_terminal(direct, cleanup):
    ends = os.openpty()
    for end in ends:
        cleanup.callback(os.close, end)
    os.fchown(ends[1], direct.uid, -1)
    return os.ttyname(ends[1])


def test_another_terminal_of_the_user_is_out_of_reach(jail, direct, other_terminal, as_root):
    command = trying(f"os.open({other_terminal!r}, os.O_RDWR | os.O_NOCTTY)")
    assert failures(direct.run(command, as_root=as_root)) == {}
    assert successes(jail.run(command, as_root=as_root)) == []


@pytest.mark.usefixtures("other_terminal")
@pytest.mark.parametrize("options", ["", "--write ."])
def test_the_callers_terminal_keeps_its_name(direct, cleanup, options):
    inside = 'echo "inside $(tty) sees $(ls /dev/pts | xargs)" > $(tty)'
    script = f"echo outside $(tty); netjail run {options} -- sh -c {shlex.quote(inside)}"
    terminal = Terminal(direct, ["sh", "-c", script])
    cleanup.callback(terminal.close)
    number = terminal.expect(r"outside /dev/pts/(\d+)\n")[1]
    assert terminal.expect(r"inside (.*)\n")[1] == f"/dev/pts/{number} sees {number} ptmx"


def test_the_folders_in_memory_share_one_limit(jail, as_root):
    program = """
import os
free = lambda: [os.statvfs(x).f_bfree * os.statvfs(x).f_bsize for x in ("/tmp", "/dev/shm", "/run")]
before = free()
open("/tmp/large", "wb").write(bytes(4_000_000))
print(max(before), min(x - y for x, y in zip(before, free())))
"""
    done = jail.run([PYTHON, "-c", program], options=["--write", "."], as_root=as_root)
    limit, taken_from_each = map(int, done.stdout.split())
    assert limit <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") / 2
    assert taken_from_each >= 4_000_000
