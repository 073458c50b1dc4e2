"""For a program that netjail runs outside the jail, on files that a jail or a checkout has had."""

from collections.abc import Collection
from contextlib import suppress

from netjail.linux import calls, trees
from netjail.linux.identities import unshare_with_ids
from netjail.linux.mounts import is_within
from netjail.linux.paths import held, open_exactly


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
        with suppress(FileNotFoundError, PermissionError), held(open_exactly(path)) as place:
            copies[path] = trees.copy_of(place)
    trees.make_read_only(open_exactly("/"))
    for path, tree in copies.items():
        if any(is_within(path, x) for x in untrusted):
            trees.follow_no_links(tree)
        if not any(is_within(path, x) for x in writable):
            trees.make_read_only(tree)
        trees.attach(tree, open_exactly(path))
