"""Closes every Unix socket made outside the jail, later ones too. Needs Linux 7.1."""

from netjail.linux.landlock import REFER, RESOLVE_UNIX, abi, give_up
from netjail.linux.paths import open_exactly
from netjail.linux.steps import Step, step

_FIRST_ABI_WITH_RESOLVE_UNIX = 9


def close_host_sockets(open_sockets: list[str]) -> bool:
    """Returns False if this kernel cannot."""
    with step(Step.LANDLOCK):
        if abi() < _FIRST_ABI_WITH_RESOLVE_UNIX:
            return False
        # Any ruleset forbids moves across folders unless it says so. A listed socket is a mount by
        # now, so it cannot be swapped.
        kept = [("/", REFER), *((path, RESOLVE_UNIX) for path in open_sockets)]
        give_up(RESOLVE_UNIX | REFER, ((open_exactly(path), rights) for path, rights in kept))
        return True
