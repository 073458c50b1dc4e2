"""A mount covers one name. Finds the links that lead round the cover of a protected path."""

import os
import stat
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from itertools import islice

from netjail.host.files.entries import Entry
from netjail.host.files.layout import SHOWN, Layout
from netjail.host.files.reach import Reach
from netjail.jail.messages import Access
from netjail.text import printable

MAX_FILES_SEARCHED = 10_000
_MAX_DIGESTS = 100  # for each entry
_MAX_DIGEST_BYTES = 1024 * 1024


class Links:
    def __init__(self, layout: Layout, reach: Reach) -> None:
        self.warnings: list[str] = []
        self._layout = layout
        self._reach = reach
        self._linked: dict[str, os.stat_result] = {}  # read-only files that have another name
        self._digests: dict[str, bytes | None] = {}

    def search(self, entry: Entry, found: str) -> None:
        """Raises PolicyError for a hidden file that has another name."""
        files = list(islice(self._walk(found), MAX_FILES_SEARCHED + 1))
        linked = {path: status for path, status in files if _has_another_name(status)}
        notes = [self._way_out(path, entry.access) for path, s in files if stat.S_ISLNK(s.st_mode)]
        if entry.access == Access.READ_ONLY:
            self._linked |= linked
            small = (path for path, status in linked.items() if status.st_size <= _MAX_DIGEST_BYTES)
            self._digests |= {path: _digest(path) for path in islice(small, _MAX_DIGESTS)}
        elif found in linked:
            raise entry.mistake(
                "the file has a hard link, through which the command could read it; "
                "replace it with a copy, and remove the other name"
            )
        elif linked:
            notes.insert(0, f"{printable(min(linked))} has a hard link, which is not hidden")
        if len(files) > MAX_FILES_SEARCHED:
            notes.append(f"only its first {MAX_FILES_SEARCHED:,} files were searched for links")
        self.warnings += [f"{entry.label}: {note}" for note in islice(filter(None, notes), 3)]

    def watch_hard_links(self, folder: str) -> None:
        self._linked |= {path: s for path, s in self._walk(folder) if _has_another_name(s)}

    def finish(self) -> str | None:
        """Returns why the read-only files cannot be trusted, now that the run is over."""
        for path, before in self._linked.items():
            with suppress(OSError):
                now = os.lstat(path)
                # No program can set this time back. A link that comes or goes moves it too.
                is_touched = os.path.samestat(before, now) and now.st_ctime_ns != before.st_ctime_ns
                if is_touched and not self._is_known_unchanged(path, before, now):
                    return (
                        f"{printable(path)} may have changed during the run, and has a hard link "
                        "that the command could write to; review it, and replace it with a copy"
                    )
        return None

    def _is_known_unchanged(self, path: str, before: os.stat_result, now: os.stat_result) -> bool:
        digest = self._digests.get(path)
        return bool(digest) and now.st_mode == before.st_mode and _digest(path) == digest

    def _way_out(self, link: str, access: Access) -> str | None:
        target = os.path.realpath(link)
        if access == Access.HIDE:
            is_open = os.path.exists(target) and self._layout.access_at(target) in SHOWN
            fix = "which is not hidden; add it to hide"
        else:
            is_open = self._reach.can_write(target) or self._reach.can_redirect(target)
            is_open &= self._layout.is_writable_somehow(target)
            fix = "which the command can change; add it to read_only"
        return f"{printable(link)} leads to {printable(target)}, {fix}" if is_open else None

    def _walk(self, top: str) -> Iterator[tuple[str, os.stat_result]]:
        """Nearest first, and not into what a more specific entry decides."""
        ahead = deque([top])
        while ahead:
            path = ahead.popleft()
            with suppress(OSError):  # gone, or closed to the jail's user too
                status = os.lstat(path)
                yield path, status
                if stat.S_ISDIR(status.st_mode):
                    inside = (os.path.join(path, name) for name in os.listdir(path))
                    ahead += (each for each in inside if each not in self._layout.listed)


def _has_another_name(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) and status.st_nlink > 1


def _digest(path: str) -> bytes | None:
    with suppress(OSError), open(path, "rb") as file:
        return sha256(file.read(_MAX_DIGEST_BYTES + 1)).digest()
    return None
