"""Refuses the system calls that reach past a network namespace, or beneath a mount."""

import ctypes
import socket
import struct
import termios
from collections.abc import Iterator
from errno import EACCES, EAFNOSUPPORT, ENOSYS, EPERM

from netjail.linux import calls
from netjail.linux.calls import CLONE_NEWNS
from netjail.linux.seccomp import (
    ALLOW,
    EQUAL,
    ERRNO,
    FLAGS_OF_CLONE,
    GREATER,
    MASKED_EQUAL,
    NOT_EQUAL,
    Condition,
    Refusal,
    filter_of,
    number_of,
)
from netjail.linux.steps import Step, step

_CONFINED_FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)
_IO_URING = "io_uring_setup io_uring_enter io_uring_register"
_MOUNTING = (
    "mount umount umount2 pivot_root open_tree move_mount "
    "fsopen fsconfig fsmount fspick mount_setattr"
)
_KNOWN_TO_UNSHARE = 0x7E070F80  # the eight namespaces, and what threads share
_BTRFS, _BCACHEFS = 0x9400, 0xBC00  # the types of their ioctls
_REFLINKS = (0x9409, 0x940D, 0x9436)  # FICLONE, FICLONERANGE and FIDEDUPERANGE need open files
_INIT_PID = 1
_KEYCTL_JOIN, _KEYCTL_LINK, _KEYCTL_SEARCH, _KEYCTL_MOVE = 1, 8, 10, 30
_OPEN_TREE_ATTR = 467  # on every architecture
_MODE_FILTER = 2


def leave_callers_keyring() -> None:
    """The user's other keyrings belong to a user namespace, but the session's is inherited."""
    try:
        calls.syscall(number_of("keyctl"), _KEYCTL_JOIN, None)
    except OSError as error:
        if error.errno not in (ENOSYS, EPERM):  # not built, or filtered out for the jail too
            raise


def install(allow_mounts: bool) -> None:
    with step(Step.SECCOMP):
        filter_of(_refusals(allow_mounts))()
        if not allow_mounts:
            _refuse_by_number(_OPEN_TREE_ATTR)


def _refusals(allow_mounts: bool) -> Iterator[Refusal]:
    highest = max(_CONFINED_FAMILIES)
    for name in ("socket", "socketpair"):
        yield name, EAFNOSUPPORT, [Condition(0, GREATER, highest)]
        for family in set(range(highest)).difference(_CONFINED_FAMILIES):
            yield name, EAFNOSUPPORT, [Condition(0, EQUAL, family)]
    for name in _IO_URING.split():  # it opens sockets without calling socket()
        yield name, ENOSYS, []
    for request in (termios.TIOCSTI, termios.TIOCLINUX):  # they type into the caller's shell
        yield "ioctl", EPERM, [Condition(1, MASKED_EQUAL, 0xFFFFFFFF, request)]
    # A snapshot has no covers, and a subvolume can be removed in spite of one.
    for mask, request in (0xFF00, _BCACHEFS), *_blocks_without(_REFLINKS, 0xFF00, _BTRFS):
        yield "ioctl", EPERM, [Condition(1, MASKED_EQUAL, mask, request)]
    # With a callout, the kernel runs a helper on the host, and one helper looks up names.
    yield "request_key", EPERM, [Condition(2, NOT_EQUAL, 0)]
    # Given its number, the host's user keyring could be linked into the jail's own, or searched.
    by_number = Condition(1, MASKED_EQUAL, 1 << 31, 0)  # the names for one's own are negative
    for operation in _KEYCTL_LINK, _KEYCTL_MOVE:
        yield "keyctl", EACCES, [Condition(0, MASKED_EQUAL, 0xFFFFFFFF, operation), by_number]
    is_search = Condition(0, MASKED_EQUAL, 0xFFFFFFFF, _KEYCTL_SEARCH)
    yield "keyctl", EACCES, [is_search, by_number, Condition(4, NOT_EQUAL, 0)]
    # Init's limits are those of every later command, and a low one would end it.
    yield "prlimit64", EPERM, [Condition(0, MASKED_EQUAL, 0xFFFFFFFF, _INIT_PID)]
    # A flag of a later kernel may give a mount namespace that has no pins.
    for flag in (1 << bit for bit in range(32) if not 1 << bit & _KNOWN_TO_UNSHARE):
        yield "unshare", EPERM, [Condition(0, MASKED_EQUAL, flag, flag)]
    if not allow_mounts:
        for name in _MOUNTING.split():
            yield name, EPERM, []
        # A cover that the keeper renews would not reach a mount namespace of the command's own.
        for name, argument in ("unshare", 0), ("clone", FLAGS_OF_CLONE):
            yield name, EPERM, [Condition(argument, MASKED_EQUAL, CLONE_NEWNS, CLONE_NEWNS)]
        yield "clone3", ENOSYS, []  # no filter can read its flags; the C library then uses clone


def _blocks_without(spared: tuple[int, ...], mask: int, start: int) -> Iterator[tuple[int, int]]:
    """The same block of numbers, as smaller ones that leave some out. Each rule takes time."""
    if not any(number & mask == start for number in spared):
        yield mask, start
    elif bit := (mask & -mask) >> 1:
        yield from _blocks_without(spared, mask | bit, start)
        yield from _blocks_without(spared, mask | bit, start | bit)


def _refuse_by_number(call: int) -> None:
    """For a call that is newer than the distributions' libseccomp."""
    instructions = [
        (0x20, 0, 0, 0),  # load the call's number
        (0x54, 0, 0, ~0x40000000 & 0xFFFFFFFF),  # clear the x32 bit
        (0x15, 0, 1, call),  # if it is not this call, skip one
        (0x06, 0, 0, ERRNO | ENOSYS),
        (0x06, 0, 0, ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *x) for x in instructions))
    program = ctypes.create_string_buffer(
        struct.pack("HP", len(instructions), ctypes.addressof(code))
    )
    calls.prctl(calls.PR_SET_SECCOMP, _MODE_FILTER, ctypes.addressof(program))
