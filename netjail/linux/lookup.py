"""How the kernel gets from a path to a file."""

import os
from contextlib import suppress

_MAX_LINKS = 40


def way_to(path: str) -> list[str]:
    """The real path of each folder and link that a lookup of this path passes, and of its end."""
    way, here, links_left = [], "/", _MAX_LINKS
    ahead = path.split("/")
    while ahead:
        name = ahead.pop(0)
        stop = os.path.normpath(os.path.join(here, name))
        if name not in ("", ".", ".."):
            way.append(stop)
        if links_left and (target := _link_target(stop)):
            links_left -= 1
            ahead[:0] = target.split("/")
            stop = "/" if os.path.isabs(target) else here
        here = stop
    return way


def _link_target(path: str) -> str | None:
    with suppress(OSError):
        return os.readlink(path)
    return None
