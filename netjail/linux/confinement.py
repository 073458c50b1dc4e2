"""For a program that netjail runs outside the jail, on files that a jail or a checkout has had."""

import errno
import os
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from netjail.linux import calls, trees
from netjail.linux.identities import unshare_with_ids
from netjail.linux.mounts import is_within
from netjail.linux.paths import NOTHING_THERE, Found, ancestors, held, open_exactly

_IN_ETC = "gitattributes group hostname hosts ld.so.cache localtime mailname nsswitch.conf passwd"
SYSTEM = (
    *("/bin", "/lib", "/lib64", "/nix", "/usr", "/dev/null", "/dev/urandom"),
    *(f"/etc/{name}" for name in _IN_ETC.split()),
)


class Sight(NamedTuple):
    """Every path is real."""

    untrusted: Collection[str] = ()  # folders in which no link is followed, and no device opened
    hidden: Collection[str] = ()  # whatever they lie in
    writable: Collection[str] = ()
    ways: Mapping[str, str] = {}  # see `ways_to`


def ways_to(ends: Iterable[Found]) -> dict[str, str]:
    """The folders and links that are passed, each with its text if it is a link."""
    return {x: end.links.get(x, "") for end in ends for x in end.way if x != end.path}


def confine(sight: Sight, trusted: Collection[Found]) -> None:
    """Gives this process a root that has only these, so no other path leads anywhere.

    For a child, before it runs the program. Needs Linux 5.14.
    """
    try:
        calls.unshare(calls.CLONE_NEWNS)
    except PermissionError:
        unshare_with_ids(calls.CLONE_NEWNS)
    calls.mount("", "/", flags=calls.MS_REC | calls.MS_PRIVATE)
    folders = {*sight.untrusted, *sight.writable}
    ways = {**sight.ways, **ways_to(trusted)}
    ends = {x.path for x in trusted if not any(is_within(x.path, y) for y in sight.untrusted)}
    copies = dict(_copies(folders | ends, sight))
    null = open_exactly(os.devnull)

    empty = {"/": trees.empty_folder()}
    trees.attach(empty["/"], open_exactly("/"))
    os.fchdir(empty["/"])
    os.chroot(".")
    for path in sorted({*copies, *ways, *sight.hidden} - {"/"}):
        around = next(x for x in ancestors(os.path.dirname(path)) if x in empty or x in copies)
        if around in empty and (path in copies or path in ways):
            _make_place(path, copies.get(path), ways.get(path, ""))
        if path in copies:
            trees.attach(copies[path], open_exactly(path))
        elif around not in empty and path in sight.hidden:
            empty |= _cover(path, null)
    for tree in empty.values():
        trees.make_read_only(tree, is_recursive=False)


def _copies(paths: Collection[str], sight: Sight) -> Iterator[tuple[str, int]]:
    for path in paths:
        with (
            suppress(FileNotFoundError, NotADirectoryError, PermissionError),
            held(open_exactly(path)) as place,
        ):
            tree = trees.copy_of(place)
            if any(is_within(path, x) for x in sight.untrusted):
                trees.open_no_links_or_devices(tree)
            if not any(is_within(path, x) for x in sight.writable):
                trees.make_read_only(tree)
            yield path, tree


def _make_place(path: str, tree: int | None, link: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if link:
        os.symlink(link, path)
    elif tree is None or stat.S_ISDIR(os.fstat(tree).st_mode):
        os.makedirs(path, exist_ok=True)
    else:
        os.close(os.open(path, os.O_CREAT))


def _cover(path: str, null: int) -> dict[str, int]:
    """Returns the empty folder that now lies there, if one does."""
    try:
        place = open_exactly(path)
    except PermissionError:  # its folder could be opened again in a moment
        return _cover(os.path.dirname(path), null)
    except OSError as error:
        if error.errno not in (*NOTHING_THERE, errno.ELOOP, errno.ENAMETOOLONG):
            raise
        return {}
    with held(place):
        mode = os.fstat(place).st_mode
        if stat.S_ISDIR(mode):
            trees.attach(tree := trees.empty_folder(), place)
            return {path: tree}
        if not stat.S_ISLNK(mode):
            with held(trees.copy_of(null)) as tree:
                trees.attach(tree, place)
    return {}
