"""An overlay through which only some paths of the lower layers can be read.

The kernel opens a layer's files with the rights of whoever made the overlay. So a child makes it,
after giving up the right to read any others. That holds for files that come later, too.
"""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain

from netjail.linux import trees
from netjail.linux.calls import CLONE_NEWNS
from netjail.linux.identities import unshare_with_ids
from netjail.linux.landlock import READ_FILE, give_up
from netjail.linux.paths import held, open_exactly


def overlay(upper: int, work: int, mask: int, lower: int, readable: Sequence[str]) -> int:
    """Returns a tree. Of `lower`, only what lies in the `readable` paths can be read."""
    layers = {"upperdir": [upper], "workdir": [work], "lowerdir": [mask, lower]}
    options = {key: ":".join(f"/proc/self/fd/{x}" for x in each) for key, each in layers.items()}
    with held(trees.new_filesystem("overlay", {**options, "userxattr": None})) as settings:
        if not (child := os.fork()):
            try:
                places = chain((upper, work, mask), _opened(readable, lower))
                give_up(READ_FILE, ((os.dup(x), READ_FILE) for x in places))
                trees.create(settings)
                os._exit(0)
            except OSError as error:
                os._exit(error.errno or 1)
            finally:
                os._exit(1)
        if code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            raise OSError(code, os.strerror(code), "the draft's overlay")
        return trees.tree_of(settings)


def _opened(paths: Iterable[str], root: int) -> Iterator[int]:
    for path in paths:
        with suppress(FileNotFoundError, NotADirectoryError), held(open_exactly(path, root)) as it:
            yield it


def can_overlay(lower: str, folder: str) -> bool:
    """Whether a jail could have one, with its other layers in that folder. A child tries."""
    own = upper, work, mask, sample = [f"{folder}/{x}" for x in ("upper", "work", "mask", "sample")]
    for each in own:
        os.makedirs(each)
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        os.setxattr(upper, "user.netjail", b"")  # without those it mounts, and fails later
        unshare_with_ids(CLONE_NEWNS)
        os.mknod(f"{mask}/whiteout", stat.S_IFCHR, 0)
        for name in "open", "closed":
            os.mknod(f"{sample}/{name}")
        layers = open_exactly(upper), open_exactly(work), open_exactly(mask)
        with held(overlay(*layers, open_exactly(lower), [])) as tree:  # it may hold a mount
            is_writable = not trees.is_read_only(tree)
        tree = overlay(*layers, open_exactly(sample), ["/open"])
        os.open("open", os.O_RDONLY, dir_fd=tree)  # before Linux 6.7, Landlock sees another path
        try:
            os.open("closed", os.O_RDONLY, dir_fd=tree)
        except PermissionError:
            os._exit(not is_writable)
    finally:
        os._exit(1)
