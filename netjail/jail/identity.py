"""Who the command is, and the privileges that it gives up."""

import errno
import itertools
import os

from netjail.jail import linux
from netjail.jail.channel import step


def map_ids(pid: int) -> None:
    """Give a new user namespace the caller's own ids."""
    with step("map user ids"):
        linux.write_setting(f"/proc/{pid}/setgroups", "deny")
        linux.write_setting(f"/proc/{pid}/uid_map", f"{os.geteuid()} {os.geteuid()} 1")
        linux.write_setting(f"/proc/{pid}/gid_map", f"{os.getegid()} {os.getegid()} 1")


def drop_privileges() -> None:
    with step("drop capabilities"):
        linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
        _empty_bounding_set()
        linux.set_capabilities(())


def _empty_bounding_set() -> None:
    for capability in itertools.count():
        try:
            linux.prctl(linux.PR_CAPBSET_DROP, capability)
        except OSError as error:
            if error.errno == errno.EINVAL and capability:  # past this kernel's last one
                return
            raise
