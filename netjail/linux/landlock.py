"""Landlock, with which a process gives up rights to files for good."""

import errno
import struct
from collections.abc import Iterable

from netjail.linux.calls import syscall
from netjail.linux.paths import held

READ_FILE, REFER, RESOLVE_UNIX = 1 << 2, 1 << 13, 1 << 16
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = 1
_PATH_BENEATH = 1


def abi() -> int:
    try:
        return syscall(_CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError as error:
        if error.errno in (errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM):
            return 0  # not built, switched off, or filtered out by a container
        raise


def give_up(rights: int, kept: Iterable[tuple[int, int]]) -> None:
    """`kept` gives places, which this closes, with the rights that stay beneath each."""
    with held(syscall(_CREATE_RULESET, struct.pack("=Q", rights), 8, 0)) as ruleset:
        for place, granted in kept:
            with held(place):
                syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", granted, place), 0)
        syscall(_RESTRICT_SELF, ruleset, 0)
