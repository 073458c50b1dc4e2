"""Closes every Unix socket made outside the jail, later ones too. Needs Linux 7.1."""

import errno
import os
import struct

from netjail.linux import calls
from netjail.linux.paths import open_exactly
from netjail.linux.steps import Step, step

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = 1
_PATH_BENEATH = 1
_REFER = 1 << 13
_RESOLVE_UNIX = 1 << 16
_FIRST_ABI_WITH_RESOLVE_UNIX = 9


def close_host_sockets(open_sockets: list[str]) -> bool:
    """Returns False if this kernel cannot."""
    with step(Step.LANDLOCK):
        if _abi() < _FIRST_ABI_WITH_RESOLVE_UNIX:
            return False
        ruleset = calls.syscall(_CREATE_RULESET, struct.pack("=Q", _RESOLVE_UNIX | _REFER), 8, 0)
        _grant(ruleset, "/", _REFER)  # any ruleset forbids moves across folders unless it says so
        for path in open_sockets:
            _grant(ruleset, path, _RESOLVE_UNIX)
        calls.syscall(_RESTRICT_SELF, ruleset, 0)
        return True


def _abi() -> int:
    try:
        return calls.syscall(_CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError as error:
        if error.errno in (errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM):
            return 0  # not built, switched off, or filtered out by a container
        raise


def _grant(ruleset: int, path: str, rights: int) -> None:
    descriptor = open_exactly(path)  # a listed socket is a mount by now, so it cannot be swapped
    calls.syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
    os.close(descriptor)
