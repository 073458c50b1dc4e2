"""Who the command is, and the privileges that it gives up."""

import errno
import itertools
import os

from netjail.jail import linux
from netjail.jail.spec import JailSpec
from netjail.jail.steps import Step, step

# CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID and SETUID: what apt and `tar x` need.
_ROOT_CAPABILITIES = (0, 1, 3, 4, 5, 6, 7)


def map_ids(pid: int) -> None:
    """Give a new user namespace the caller's own ids or, for root, every id."""
    with step(Step.ID_MAP):
        if os.geteuid() != 0:
            linux.write_setting(f"/proc/{pid}/setgroups", "deny")
        for kind, own in (("uid", os.geteuid()), ("gid", os.getegid())):
            ranges = id_ranges(kind) if os.geteuid() == 0 else [range(own, own + 1)]
            lines = "".join(f"{ids.start} {ids.start} {len(ids)}\n" for ids in ranges)
            linux.write_setting(f"/proc/{pid}/{kind}_map", lines)


def id_ranges(kind: str) -> list[range]:
    """The uids or gids that exist in this process's user namespace."""
    with open(f"/proc/self/{kind}_map") as file:
        rows = [[int(word) for word in line.split()] for line in file]
    return [range(first, first + count) for first, _, count in rows]


def drop_privileges(spec: JailSpec) -> None:
    kept = _ROOT_CAPABILITIES if spec.uid == 0 else ()
    with step(Step.PRIVILEGES):
        linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
        _shrink_bounding_set(kept)
        if spec.groups is not None:
            os.setgroups(spec.groups)
            os.setgid(spec.gid)
            os.setuid(spec.uid)
        linux.set_capabilities(kept)


def _shrink_bounding_set(kept: tuple[int, ...]) -> None:
    for capability in itertools.filterfalse(kept.__contains__, itertools.count()):
        try:
            linux.prctl(linux.PR_CAPBSET_DROP, capability)
        except OSError as error:
            if error.errno == errno.EINVAL and capability > 32:  # past this kernel's last one
                return
            raise
