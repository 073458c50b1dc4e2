"""For a program that netjail runs outside the jail, on files that a jail or a checkout has had."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress

from netjail.linux import calls, landlock, trees
from netjail.linux.identities import unshare_with_ids
from netjail.linux.mounts import is_within
from netjail.linux.paths import held, open_exactly

_SYSTEM = ("/bin", "/etc", "/lib", "/lib64", "/nix", "/usr", "/sys", "/dev/null", "/dev/urandom")


def confine(untrusted: Collection[str], writable: Collection[str]) -> None:
    """From now on no link in an `untrusted` folder is followed, and only `writable` ones change.

    For a child, before it runs the program. Every path is real. Needs Linux 5.14.
    """
    try:
        calls.unshare(calls.CLONE_NEWNS)
    except PermissionError:
        unshare_with_ids(calls.CLONE_NEWNS)
    calls.mount("", "/", flags=calls.MS_REC | calls.MS_PRIVATE)
    copies = {}
    for path in sorted({*untrusted, *writable}):
        with (
            suppress(FileNotFoundError, NotADirectoryError, PermissionError),
            held(open_exactly(path)) as place,
        ):
            copies[path] = trees.copy_of(place)
    trees.make_read_only(open_exactly("/"))
    for path, tree in copies.items():
        if any(is_within(path, x) for x in untrusted):
            trees.follow_no_links(tree)
        if not any(is_within(path, x) for x in writable):
            trees.make_read_only(tree)
        trees.attach(tree, open_exactly(path))


def limit_reading_to(paths: Iterable[str]) -> None:
    """And the system's own files. Without Landlock, this does nothing."""
    if landlock.abi() < 2:  # the first version would forbid every move between folders
        return
    places = [(open_exactly("/"), landlock.REFER)]
    for path in *_SYSTEM, *paths:
        with suppress(OSError, ValueError):
            places.append((os.open(path, os.O_PATH), landlock.READ_FILE))
    landlock.give_up(landlock.READ_FILE | landlock.REFER, places)
