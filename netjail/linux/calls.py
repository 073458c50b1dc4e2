"""The system calls that Python 3.11 lacks."""

import ctypes
import os
import struct
from collections.abc import Iterable, Iterator

CLONE_NEWNS = 0x00020000
CLONE_NEWIPC = 0x08000000
CLONE_NEWUSER = 0x10000000
CLONE_NEWPID = 0x20000000
CLONE_NEWNET = 0x40000000

MS_RDONLY = 1
MS_NOSUID = 2
MS_NODEV = 4
MS_NOEXEC = 8
MS_BIND = 4096
MS_REC = 16384
MS_PRIVATE = 1 << 18
MS_SLAVE = 1 << 19

PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_SET_SECCOMP = 22
PR_CAPBSET_DROP = 24
PR_SET_NO_NEW_PRIVS = 38

_PIDFD_SEND_SIGNAL = 424
_MFD_CLOEXEC = 1
_MNT_DETACH = 2
_CAPABILITY_VERSION_3 = 0x20080522
_INOTIFY_EVENT = struct.Struct("iIII")
_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int, subject: str | None = None) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code), subject)
    return result


def unshare(flags: int) -> None:
    _checked(_libc.unshare(flags))


def enter_namespace(descriptor: int, kind: int) -> None:
    _checked(_libc.setns(descriptor, kind))


def new_inotify() -> int:
    return _checked(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))


def add_watch(inotify: int, place: int, events: int) -> int:
    return _checked(_libc.inotify_add_watch(inotify, b"/proc/self/fd/%d" % place, events))


def events_in(data: bytes) -> Iterator[tuple[int, int, int, str]]:
    """The watch, mask, cookie and name of each, from one read of an inotify descriptor."""
    at = 0
    while at < len(data):
        watch, mask, cookie, size = _INOTIFY_EVENT.unpack_from(data, at)
        at += _INOTIFY_EVENT.size + size
        yield watch, mask, cookie, os.fsdecode(data[at - size : at].rstrip(b"\0"))


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    paths = map(os.fsencode, (source, target, kind))
    _checked(_libc.mount(*paths, ctypes.c_ulong(flags), options.encode()), target)


def unmount(target: str) -> None:
    _checked(_libc.umount2(os.fsencode(target), _MNT_DETACH), target)


def send_signal(process: int, number: int) -> None:
    """`process` is a descriptor of its folder in /proc, so no successor to its id can get it."""
    syscall(_PIDFD_SEND_SIGNAL, process, number, None, 0)


def prctl(option: int, value: int, pointer: int = 0) -> None:
    _checked(_libc.prctl(option, *map(ctypes.c_ulong, (value, pointer, 0, 0))))


def syscall(number: int, *arguments: int | bytes | None) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    return _checked(_libc.syscall(ctypes.c_long(number), *words))


def execute_at(
    number: int, folder: int, path: str, arguments: list[str], variables: list[str]
) -> None:
    """`number` is that of execveat, which the C library has only had since 2.34."""
    lists = (
        (ctypes.c_char_p * (len(each) + 1))(*map(os.fsencode, each))
        for each in (arguments, variables)
    )
    _checked(_libc.syscall(ctypes.c_long(number), folder, os.fsencode(path), *lists, 0))


def set_capabilities(kept: Iterable[int]) -> None:
    """Keep only these (all below 32) as effective and permitted, and none as inheritable."""
    mask = sum(1 << capability for capability in kept)
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0)
    _checked(_libc.capset(header, (ctypes.c_uint32 * 6)(mask, mask)))


def memory_file() -> int:
    """Portable builds of Python, such as conda's, lack os.memfd_create."""
    return _checked(_libc.memfd_create(b"netjail", _MFD_CLOEXEC))


def write_setting(path: str, value: str) -> None:
    """Write a /proc file in one call, as the kernel requires."""
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, value.encode())
    finally:
        os.close(descriptor)
