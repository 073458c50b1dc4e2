"""The layer between a draft and the project, with a whiteout for all that is not shared.

The jail cannot remove a whiteout, and no save outside undoes one. A name that the project gains
later gets its own a moment too late, so what keeps that file unread is `linux/overlays.py`.
"""

import os
import stat
import threading
from collections.abc import Collection, Iterable
from contextlib import suppress

from netjail.drafts.credentials import cleaned_files_in
from netjail.drafts.store import PROJECT
from netjail.linux import calls
from netjail.linux.folders import Folder
from netjail.linux.mounts import is_within
from netjail.linux.paths import ancestors, held, open_exactly
from netjail.linux.threads import leave_signals_to_main_thread

_ARRIVALS = 0x80 | 0x100  # inotify's IN_MOVED_TO and IN_CREATE
_READ_BYTES = 64 * 1024


class Mask:
    def __init__(self, root: str, part: str, shared: list[str], hidden: Collection[str]) -> None:
        """`root` is an empty folder."""
        self._mask, self._part = Folder(root), part
        ways = {x for path in shared for x in ancestors(os.path.dirname(path))}
        self._passed = {x for x in ways if is_within(x, part)}
        self._in_sight = self._passed | set(shared)
        self._covered: set[str] = set()
        self._lock = threading.Lock()
        closed = {_first_missing(x) for x in hidden if is_within(x, part)}
        self._cover(closed | self._unshared_in(self._passed))
        for path, text in (each for top in shared for each in cleaned_files_in(top)):
            if text is None:
                self._cover({path})
            elif path not in self._covered and self._make_way_to(path):
                self._mask.write(path.removeprefix(part), text)

    def follow(self) -> None:
        """Hides later names until `stop`, where it can."""
        with suppress(OSError, RuntimeError):  # the user has no inotify instance or thread left
            threading.Thread(target=self._follow, args=[calls.new_inotify()], daemon=True).start()

    def stop(self) -> None:
        self._lock.acquire()

    def _follow(self, inotify: int) -> None:
        leave_signals_to_main_thread()
        folders = {}
        for folder in self._passed:
            with suppress(OSError), held(open_exactly(folder)) as place:
                folders[calls.add_watch(inotify, place, _ARRIVALS)] = folder
        os.set_blocking(inotify, True)
        changed = self._passed
        while True:
            with self._lock, suppress(OSError):
                self._cover(self._unshared_in(changed))
            watches = {watch for watch, *_ in calls.events_in(os.read(inotify, _READ_BYTES))}
            changed = {folders[x] for x in watches} if watches <= folders.keys() else self._passed

    def _unshared_in(self, folders: Iterable[str]) -> set[str]:
        names = {f"{x}/{y}" for x in filter(PROJECT.is_folder, folders) for y in PROJECT.names(x)}
        return names - self._in_sight

    def _cover(self, paths: set[str]) -> None:
        for path in sorted(paths - self._covered):
            if self._make_way_to(path):
                os.mknod(self._mask.root + path.removeprefix(self._part), stat.S_IFCHR, 0)
                self._covered.add(path)

    def _make_way_to(self, path: str) -> bool:
        """Returns False if it is out of sight anyway."""
        above = [x for x in ancestors(os.path.dirname(path)) if is_within(x, self._part)]
        if not self._covered.isdisjoint(above) or self._in_sight.isdisjoint(above):
            return False
        for folder in reversed(above[:-1]):  # the jail sees these, so they get the same mode
            if not self._mask.status(inner := folder.removeprefix(self._part)):
                os.mkdir(self._mask.root + inner)
                os.chmod(self._mask.root + inner, stat.S_IMODE(os.lstat(folder).st_mode) | 0o700)
        return True


def _first_missing(path: str) -> str:
    """Or the path itself, if its folder exists."""
    missing = [x for x in ancestors(path) if not PROJECT.is_folder(os.path.dirname(x))]
    return os.path.dirname(missing[-1]) if missing else path
