"""Refuses the system calls that reach past a network namespace, or beneath a mount.

libseccomp is called directly: its Python binding is compiled for the system's interpreter only.
"""

import ctypes
import os
import socket
import struct
import termios
from collections.abc import Iterator
from errno import EACCES, EAFNOSUPPORT, ENOSYS, EPERM
from typing import NamedTuple

from netjail.linux import calls
from netjail.linux.calls import CLONE_NEWNS
from netjail.linux.steps import Step, StepFailed, step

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
# A call through an entry point that is not listed kills the process.
_OTHER_ENTRY_POINTS = {"x86_64": ("x86", "x32"), "aarch64": ("arm",), "s390x": ("s390",)}

_ALLOW = 0x7FFF0000
_ERRNO = 0x00050000
_NOT_EQUAL, _EQUAL, _GREATER, _MASKED_EQUAL = 1, 4, 6, 7
_MODE_FILTER = 2


class _Condition(NamedTuple):
    argument: int
    operator: int
    first: int
    second: int = 0


def _library() -> ctypes.CDLL:
    with step(Step.LIBSECCOMP):
        return ctypes.CDLL("libseccomp.so.2")


def number_of(call: str) -> int:
    return int(_library().seccomp_syscall_resolve_name(call.encode()))


def leave_callers_keyring() -> None:
    """The user's other keyrings belong to a user namespace, but the session's is inherited."""
    try:
        calls.syscall(number_of("keyctl"), _KEYCTL_JOIN, None)
    except OSError as error:
        if error.errno not in (ENOSYS, EPERM):  # not built, or filtered out for the jail too
            raise


def install(allow_mounts: bool) -> None:
    library = _library()
    library.seccomp_init.restype = ctypes.c_void_p
    with step(Step.SECCOMP):
        context = ctypes.c_void_p(library.seccomp_init(_ALLOW))
        for name in _OTHER_ENTRY_POINTS.get(os.uname().machine, ()):
            architecture = library.seccomp_arch_resolve_name(name.encode())
            _check(library.seccomp_arch_add(context, architecture))
        for name, code, conditions in _refusals(allow_mounts):
            if (call := library.seccomp_syscall_resolve_name(name.encode())) == -1:
                raise StepFailed(Step.LIBSECCOMP, f"this version does not know {name}")
            packed = b"".join(struct.pack("=IIQQ", *each) for each in conditions)
            count = len(conditions)
            _check(library.seccomp_rule_add_array(context, _ERRNO | code, call, count, packed))
        _check(library.seccomp_load(context))
        if not allow_mounts:
            _refuse_by_number(_OPEN_TREE_ATTR)


def _refusals(allow_mounts: bool) -> Iterator[tuple[str, int, list[_Condition]]]:
    highest = max(_CONFINED_FAMILIES)
    for name in ("socket", "socketpair"):
        yield name, EAFNOSUPPORT, [_Condition(0, _GREATER, highest)]
        for family in set(range(highest)).difference(_CONFINED_FAMILIES):
            yield name, EAFNOSUPPORT, [_Condition(0, _EQUAL, family)]
    for name in _IO_URING.split():  # it opens sockets without calling socket()
        yield name, ENOSYS, []
    for request in (termios.TIOCSTI, termios.TIOCLINUX):  # they type into the caller's shell
        yield "ioctl", EPERM, [_Condition(1, _MASKED_EQUAL, 0xFFFFFFFF, request)]
    # A snapshot has no covers, and a subvolume can be removed in spite of one.
    for mask, request in (0xFF00, _BCACHEFS), *_blocks_without(_REFLINKS, 0xFF00, _BTRFS):
        yield "ioctl", EPERM, [_Condition(1, _MASKED_EQUAL, mask, request)]
    # With a callout, the kernel runs a helper on the host, and one helper looks up names.
    yield "request_key", EPERM, [_Condition(2, _NOT_EQUAL, 0)]
    # Given its number, the host's user keyring could be linked into the jail's own, or searched.
    by_number = _Condition(1, _MASKED_EQUAL, 1 << 31, 0)  # the names for one's own are negative
    for operation in _KEYCTL_LINK, _KEYCTL_MOVE:
        yield "keyctl", EACCES, [_Condition(0, _MASKED_EQUAL, 0xFFFFFFFF, operation), by_number]
    is_search = _Condition(0, _MASKED_EQUAL, 0xFFFFFFFF, _KEYCTL_SEARCH)
    yield "keyctl", EACCES, [is_search, by_number, _Condition(4, _NOT_EQUAL, 0)]
    # Init's limits are those of every later command, and a low one would end it.
    yield "prlimit64", EPERM, [_Condition(0, _MASKED_EQUAL, 0xFFFFFFFF, _INIT_PID)]
    # A flag of a later kernel may give a mount namespace that has no pins.
    for flag in (1 << bit for bit in range(32) if not 1 << bit & _KNOWN_TO_UNSHARE):
        yield "unshare", EPERM, [_Condition(0, _MASKED_EQUAL, flag, flag)]
    if not allow_mounts:
        for name in _MOUNTING.split():
            yield name, EPERM, []
        # A cover that the keeper renews would not reach a mount namespace of the command's own.
        flags = 1 if os.uname().machine.startswith("s390") else 0
        for name, argument in ("unshare", 0), ("clone", flags):
            yield name, EPERM, [_Condition(argument, _MASKED_EQUAL, CLONE_NEWNS, CLONE_NEWNS)]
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
        (0x06, 0, 0, _ERRNO | ENOSYS),
        (0x06, 0, 0, _ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *x) for x in instructions))
    program = ctypes.create_string_buffer(
        struct.pack("HP", len(instructions), ctypes.addressof(code))
    )
    calls.prctl(calls.PR_SET_SECCOMP, _MODE_FILTER, ctypes.addressof(program))


def _check(result: int) -> None:
    if result < 0:
        raise OSError(-result, os.strerror(-result))
