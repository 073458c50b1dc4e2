"""Reads git's index, and the shared one that it may build on, through no planted link."""

import errno
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress

from netjail.errors import PolicyError
from netjail.linux.paths import Resolver, near
from netjail.text import printable

_MAX_INDEX_BYTES = 512 * 1024 * 1024


def indexes(resolver: Resolver, git_folder: str, label: str) -> Iterator[tuple[bytes, str]]:
    """Each with the options that make git leave one of its paths alone."""
    index = read_in_git(resolver, os.path.join(git_folder, "index"), label)
    yield index, "--skip-worktree"
    with suppress(OSError):
        for name in os.listdir(near(git_folder)):
            shared = re.fullmatch(r"sharedindex\.((?:[0-9a-f]{2})+)", name)
            if shared and bytes.fromhex(shared[1]) in index:
                base = read_in_git(resolver, os.path.join(git_folder, name), label)
                yield base, "--no-split-index --skip-worktree"


def read_in_git(resolver: Resolver, path: str, label: str) -> bytes:
    found = resolver.find(path)
    if stat.S_ISREG(found.mode) or found.error == errno.EACCES:
        try:
            with open(resolver.open(path, os.O_NONBLOCK, label), "rb") as file:
                return file.read(min(os.fstat(file.fileno()).st_size, _MAX_INDEX_BYTES))
        except OSError as error:
            raise PolicyError(
                f"{label}: cannot tell whether git tracks it, since {printable(path)} cannot be "
                f"read ({error.strerror}); put that right, or add .git to read_only"
            ) from None
    return b""
