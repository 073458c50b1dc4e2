"""Filters that refuse system calls.

libseccomp is called directly: its Python binding is compiled for the system's interpreter only.
"""

import ctypes
import os
import struct
from collections.abc import Callable, Iterable
from errno import ENOSYS, EPERM
from functools import cache
from typing import NamedTuple

from netjail.linux.steps import Step, StepFailed, step

ALLOW, ERRNO = 0x7FFF0000, 0x00050000
NOT_EQUAL, EQUAL, GREATER, MASKED_EQUAL = 1, 4, 6, 7
FLAGS_OF_CLONE = 1 if os.uname().machine.startswith("s390") else 0  # which argument they are
_CLONE_THREAD = 0x00010000
# A call through an entry point that is not listed kills the process.
_OTHER_ENTRY_POINTS = {"x86_64": ("x86", "x32"), "aarch64": ("arm",), "s390x": ("s390",)}


class Condition(NamedTuple):
    argument: int
    operator: int
    first: int
    second: int = 0


Refusal = tuple[str, int, list[Condition]]  # a call, its errno, and when


@cache
def _library() -> ctypes.CDLL:
    with step(Step.LIBSECCOMP):
        library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    return library


def number_of(call: str) -> int:
    return int(_library().seccomp_syscall_resolve_name(call.encode()))


def filter_of(refusals: Iterable[Refusal]) -> Callable[[], None]:
    """Returns what installs it, for good."""
    library = _library()
    context = ctypes.c_void_p(library.seccomp_init(ALLOW))
    for name in _OTHER_ENTRY_POINTS.get(os.uname().machine, ()):
        architecture = library.seccomp_arch_resolve_name(name.encode())
        _check(library.seccomp_arch_add(context, architecture))
    for name, code, conditions in refusals:
        if (call := number_of(name)) == -1:
            raise StepFailed(Step.LIBSECCOMP, f"this version does not know {name}")
        packed = b"".join(struct.pack("=IIQQ", *each) for each in conditions)
        _check(library.seccomp_rule_add_array(context, ERRNO | code, call, len(conditions), packed))
    return lambda: _check(library.seccomp_load(context))


@cache
def no_children_or_sockets() -> Callable[[], None]:
    """Threads stay possible. Given ENOSYS for clone3, the C library uses clone."""
    is_a_process = Condition(FLAGS_OF_CLONE, MASKED_EQUAL, _CLONE_THREAD, 0)
    always: list[Refusal] = [(name, EPERM, []) for name in ("fork", "vfork", "socket")]
    return filter_of([*always, ("clone", EPERM, [is_a_process]), ("clone3", ENOSYS, [])])


def _check(result: int) -> None:
    if result < 0:
        raise OSError(-result, os.strerror(-result))
