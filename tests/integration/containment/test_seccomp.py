"""System calls that reach past a network namespace. No socket here is bound or connected."""

import platform
import socket
import termios
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.integration.containment.tools import (
    NESTED,
    failures,
    in_own_namespaces,
    outcomes,
    successes,
    trying,
)
from tests.lab import require

CONFINED = [socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK]
HIGH_BIT = 1 << 32  # the kernel drops it from an int, so a filter must not be fooled by it
NO_FILE = -1
ENTRY_POINTS = ["64", "x32", "32"]


class Call(NamedTuple):
    numbers: tuple  # for each entry point
    arguments: tuple
    refusal: str


def everywhere(number):
    return (number,) * len(ENTRY_POINTS)


# Pointers and descriptors are invalid, so these do nothing even where they are let through.
SOCKET, IOCTL = (41, 41, 359), (16, 514, 54)
ALWAYS_REFUSED = {
    "vsock": Call(SOCKET, (socket.AF_VSOCK, socket.SOCK_STREAM), "EAFNOSUPPORT"),
    "vsock, high bit": Call(
        SOCKET, (HIGH_BIT | socket.AF_VSOCK, socket.SOCK_STREAM), "EAFNOSUPPORT"
    ),
    "packet": Call(SOCKET, (socket.AF_PACKET, socket.SOCK_DGRAM), "EAFNOSUPPORT"),
    "socketpair": Call((53, 53, 360), (socket.AF_PACKET, socket.SOCK_DGRAM), "EAFNOSUPPORT"),
    "socketcall": Call((None, None, 102), (1, 0), "EAFNOSUPPORT"),
    "io_uring_setup": Call(everywhere(425), (), "ENOSYS"),
    "io_uring_enter": Call(everywhere(426), (NO_FILE,), "ENOSYS"),
    "io_uring_register": Call(everywhere(427), (NO_FILE,), "ENOSYS"),
    "TIOCSTI": Call(IOCTL, (NO_FILE, termios.TIOCSTI), "EPERM"),
    "TIOCSTI, high bit": Call(IOCTL, (NO_FILE, HIGH_BIT | termios.TIOCSTI), "EPERM"),
    "TIOCLINUX": Call(IOCTL, (NO_FILE, termios.TIOCLINUX), "EPERM"),
    "a btrfs snapshot": Call(IOCTL, (NO_FILE, 0x50009401), "EPERM"),
    "request_key with a callout": Call((249, 249, 287), (0, 0, 1), "EPERM"),
}
MOUNTING = {
    "mount": Call((165, 165, 21), (), "EPERM"),
    "umount": Call((None, None, 22), (), "EPERM"),
    "umount2": Call((166, 166, 52), (), "EPERM"),
    "pivot_root": Call((155, 155, 217), (), "EPERM"),
    "open_tree": Call(everywhere(428), (NO_FILE,), "EPERM"),
    "move_mount": Call(everywhere(429), (NO_FILE, 0, NO_FILE), "EPERM"),
    "fsopen": Call(everywhere(430), (), "EPERM"),
    "fsconfig": Call(everywhere(431), (NO_FILE,), "EPERM"),
    "fsmount": Call(everywhere(432), (NO_FILE,), "EPERM"),
    "fspick": Call(everywhere(433), (NO_FILE,), "EPERM"),
    "mount_setattr": Call(everywhere(442), (NO_FILE,), "EPERM"),
    "open_tree_attr": Call(everywhere(467), (NO_FILE,), "ENOSYS"),
}


@pytest.fixture(scope="module")
def system_call(lab):
    if platform.machine() != "x86_64":
        pytest.skip("the call numbers are x86's")
    builder = lab.runner()
    source = Path(__file__).with_name("system_call.c")
    built = builder.run([require("gcc"), "-o", "system_call", source], timeout=110)
    assert built.returncode == 0, built.stderr
    return builder.work / "system_call"


@pytest.fixture(params=ENTRY_POINTS)
def entry_point(request, direct, system_call):
    get_pid = "20"
    if request.param == "32" and direct.run([system_call, "32", get_pid]).stdout != "ok\n":
        pytest.skip("this kernel has no 32-bit entry point")
    return request.param


@pytest.fixture
def let_through(jail, system_call, entry_point):
    """Those of the calls that do not get the filter's answer, and what they get instead."""
    column = ENTRY_POINTS.index(entry_point)

    def make(calls, **options):
        calls = {name: call for name, call in calls.items() if call.numbers[column]}
        script = "; ".join(
            " ".join(map(str, [system_call, entry_point, call.numbers[column], *call.arguments]))
            for call in calls.values()
        )
        # With every capability that it can get, so that EPERM is the filter's.
        as_root = ["unshare", "--map-root-user", "sh", "-c", script]
        done = jail.run(in_own_namespaces(script) if options else as_root, **options)
        answers = zip(calls, done.stdout.split(), strict=True)
        return {name: answer for name, answer in answers if answer != calls[name].refusal}

    return make


def test_every_entry_point_is_filtered(let_through):
    assert let_through(ALWAYS_REFUSED | MOUNTING) == {}


def test_nested_sandboxes_lifts_only_the_ban_on_mounting(let_through):
    passed = let_through(ALWAYS_REFUSED | MOUNTING, policy=NESTED)
    not_everywhere = {"umount", "open_tree_attr"}
    assert passed.keys() | not_everywhere == MOUNTING.keys()


def test_other_calls_pass(jail, system_call, entry_point):
    number = SOCKET[ENTRY_POINTS.index(entry_point)]
    done = jail.run([system_call, entry_point, number, socket.AF_INET, socket.SOCK_STREAM])
    assert done.stdout.strip() in (["ok", "ENOSYS"] if entry_point == "x32" else ["ok"])


def test_only_families_that_a_namespace_confines_can_be_opened(jail):
    attempts = {f"socket.socket({family}, socket.SOCK_DGRAM)": family for family in range(64)}
    assert outcomes(jail.run(trying(*attempts))) == {
        attempt: "ok" if family in CONFINED else "EAFNOSUPPORT"
        for attempt, family in attempts.items()
    }


@pytest.mark.parametrize(
    ("attempt", "refusal"),
    [
        ("socket.socket(socket.AF_VSOCK)", "EAFNOSUPPORT"),
        ("set_up_io_uring()", "ENOSYS"),
        ("in_child(type_into_own_terminal)", "EPERM"),
    ],
    ids=["vsock", "io_uring", "TIOCSTI"],
)
def test_what_works_outside_is_refused_inside(jail, direct, attempt, refusal):
    assert failures(jail.run(trying(attempt))) == {attempt: refusal}
    if not successes(direct.run(trying(attempt))):
        pytest.skip("this kernel refuses it outside the jail too")


def test_of_the_ioctls_of_btrfs_and_bcachefs_only_reflinks_pass(jail):
    """With no descriptor, so that none does anything."""
    requests = [*range(0x9400, 0x9500), *range(0xBC00, 0xBD00)]
    tries = {f"fcntl.ioctl(999, {0x50000000 | each})": each for each in requests}
    passed = {tries[x] for x, how in failures(jail.run(trying(*tries))).items() if how != "EPERM"}
    assert passed == {0x9409, 0x940D, 0x9436}
