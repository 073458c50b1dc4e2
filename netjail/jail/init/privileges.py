"""Who the commands are, and the privileges that init gives up for them all."""

import errno
import itertools
import os

from netjail.jail.messages import JailSpec
from netjail.linux import calls
from netjail.linux.steps import Step, step

# CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID and SETUID: what apt and `tar x` need.
_ROOT_CAPABILITIES = (0, 1, 3, 4, 5, 6, 7)


def drop_privileges(jail: JailSpec) -> None:
    kept = _ROOT_CAPABILITIES if jail.uid == 0 else ()
    with step(Step.PRIVILEGES):
        calls.prctl(calls.PR_SET_NO_NEW_PRIVS, 1)
        _shrink_bounding_set(kept)
        if jail.groups is not None:
            os.setgroups(jail.groups)
            os.setgid(jail.gid)
            os.setuid(jail.uid)
        calls.set_capabilities(kept)


def _shrink_bounding_set(kept: tuple[int, ...]) -> None:
    for capability in itertools.count():
        if capability in kept:
            continue
        try:
            calls.prctl(calls.PR_CAPBSET_DROP, capability)
        except OSError as error:
            if error.errno == errno.EINVAL and capability > 32:  # past this kernel's last one
                return
            raise
