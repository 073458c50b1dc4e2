"""How the kernel gets from a path to a file."""

import os
from contextlib import suppress
from typing import NamedTuple

_MAX_LINKS = 40


class Lookup(NamedTuple):
    way: list[str]  # the real path of each folder and link that it passes, and of its end
    links: list[str]  # the links among them
    end: str


def look_up(path: str) -> Lookup:
    """Each link is read once, so the answer holds together even while links change."""
    way: list[str] = []
    links: list[str] = []
    here, ahead = "/", path.split("/")
    while ahead:
        name = ahead.pop(0)
        stop = os.path.normpath(os.path.join(here, name))
        if name not in ("", ".", ".."):
            way.append(stop)
        if target := _link_target(stop):
            links.append(stop)
            if len(links) <= _MAX_LINKS:
                ahead[:0] = target.split("/")
                stop = "/" if os.path.isabs(target) else here
        here = stop
    return Lookup(way, links, here)


def way_to(path: str) -> list[str]:
    return look_up(path).way


def _link_target(path: str) -> str | None:
    with suppress(OSError):
        return os.readlink(path)
    return None
