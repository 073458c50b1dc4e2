"""The jail's own listing of a folder in which something is hidden.

A mount on one name is lost when the host renames a file over it. So where the jail cannot write
the folder, it gets a folder in memory, with a mount for each name. Whatever the host does to a
hidden name then never reaches the jail. The keeper makes the other names follow the host's.
"""

import os
import re
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress

from netjail.jail.messages import Access, Layer, Listed
from netjail.jail.view import View, copy_owner_and_mode, make_name
from netjail.linux import calls, trees
from netjail.linux.paths import held, open_exactly

_MAX_NAMES = 10_000
_SETTLE_SECONDS = 1.0  # a new file may be a hidden one that is being saved under another name
_READ = os.O_RDONLY | os.O_DIRECTORY


class Listing:
    def __init__(self, view: View, number: int, listed: Listed) -> None:
        """For one that `make` has made."""
        self.path = listed.path
        self._view = view
        self._takes_new_names = listed.takes_new_names
        self.hosts = open_exactly(f"hosts-{number}", view.covers)  # as the jail would see it
        self._names = open_exactly(f"names-{number}", view.covers)  # where it can be written
        self._jails = view.open(listed.path)
        self._first_names = set(_names_in(self._names))
        self.due: dict[str, float] = {}  # new names, and when each is shown
        self._hidden_files: dict[tuple[int, int], int] = {}

    @classmethod
    def make(cls, view: View, number: int, listed: Listed, hidden: Mapping[str, str]) -> None:
        """`hidden` gives the text for each hidden path. With no listing, it is only watched."""
        with held(view.open(listed.path)) as folder:
            if not view.is_the_hosts(folder):  # it is covered already
                return
            try:
                names = _names_in(folder)
            except PermissionError:
                return
            if len(names) > _MAX_NAMES:
                return
            for name in f"hosts-{number}", f"names-{number}":
                os.mkdir(name, dir_fd=view.covers)
            copy_owner_and_mode(os.fstat(folder), f"names-{number}", view.covers)
            with held(open_exactly(f"hosts-{number}", view.covers)) as slot:
                _bind(folder, slot)
        with held(view.open(os.path.dirname(listed.path))) as parent:
            # Then the listing need not lie on a folder that the host could remove.
            if not view.is_the_hosts(parent):
                calls.unmount(listed.path)
        with (
            held(open_exactly(f"names-{number}", view.covers)) as slot,
            held(view.open(listed.path)) as place,
        ):
            _bind(slot, place, is_read_only=True)
        listing = cls(view, number, listed)
        for name in names:
            listing._show(name, hidden.get(os.path.join(listed.path, name)))
        for descriptor in listing.hosts, listing._names, listing._jails:
            os.close(descriptor)

    def names(self) -> set[str]:
        return {*_names_in(self.hosts), *_names_in(self._names)}

    def follow(
        self,
        names: set[str],
        ways: Iterable[str],
        hidden: Iterable[str],
        mount_points: Callable[[], list[str]],
    ) -> Iterator[str]:
        """Yields each path that it renews. A name on the way to a hidden path stays as it was."""
        if not (names or self.due):
            return
        fixed, hidden_names = self._own(ways), self._own(hidden)
        self._remember(fixed)
        stale = [x for x in {*names, *self.due} - fixed if self._is_stale(x, hidden_names)]
        points = mount_points() if stale else []
        for name in stale:
            path = os.path.join(self.path, name)
            # Unmounting a folder strips the covers in it, even for whoever still stands there.
            if not any(point.startswith(f"{path}/") for point in points):
                self._renew(name)
                yield path

    def _renew(self, name: str) -> None:
        self._view.enter_namespace()
        if status := _status(name, self._names):
            if not stat.S_ISLNK(status.st_mode):
                with held(open_exactly(name, self._jails)) as old:
                    try:
                        is_swapped = self._slide_under(old, name)
                    except FileNotFoundError:  # it has been saved once more, and we will hear
                        return
                    with suppress(OSError):  # the kernel has dropped it, or it was never mounted
                        calls.unmount(f"/proc/self/fd/{old}")
                if is_swapped:
                    return
            (os.rmdir if stat.S_ISDIR(status.st_mode) else os.unlink)(name, dir_fd=self._names)
        self._show(name, is_late=True)

    def _slide_under(self, old: int, name: str) -> bool:
        """So that a reader gets the old file or the new one."""
        if not _status(name, self.hosts):
            return False
        with held(open_exactly(name, self.hosts)) as source:
            status = os.fstat(source)
            if stat.S_ISLNK(status.st_mode) or not self._may_come_late(status):
                return False
            try:
                with held(trees.copy_of(source)) as tree:
                    trees.attach(tree, old, is_beneath=True)
            except OSError:
                if os.fstat(source).st_nlink:  # before Linux 6.5, or a file for a folder
                    return False
                raise FileNotFoundError from None
        return True

    def _may_come_late(self, status: os.stat_result) -> bool:
        was_hidden = (status.st_dev, status.st_ino) in self._hidden_files
        return not (was_hidden or stat.S_ISSOCK(status.st_mode))

    def _own(self, paths: Iterable[str]) -> set[str]:
        return {name for folder, name in map(os.path.split, paths) if folder == self.path}

    def _is_stale(self, name: str, hidden_names: Iterable[str]) -> bool:
        hosts, jails = _status(name, self.hosts), _status(name, self._jails)
        due = self.due.pop(name, None)
        if hosts and jails:
            if stat.S_ISLNK(hosts.st_mode) and stat.S_ISLNK(jails.st_mode):
                with suppress(OSError):
                    return len({os.readlink(name, dir_fd=x) for x in (self.hosts, self._jails)}) > 1
            return not os.path.samestat(hosts, jails)
        if not hosts:  # a file that is still linked may have been moved onto a hidden name
            return bool(jails and (self._takes_new_names or jails.st_nlink))
        if not (self._takes_new_names or name in self._first_names):
            return False
        if any(re.match(rf"[.#]*{re.escape(x.lstrip('.'))}([.~#]|$)", name) for x in hidden_names):
            return False  # as an editor's .env.swp
        if due is None or due > time.monotonic():
            self.due[name] = due or time.monotonic() + _SETTLE_SECONDS
        return name not in self.due

    def _is_hidden(self, name: str) -> bool:
        status = _status(name, self._jails)
        return not status or status.st_dev == os.fstat(self._names).st_dev

    def _remember(self, fixed: Iterable[str]) -> None:
        """Which files are hidden, so that none is shown when it gets another name."""
        for key, descriptor in list(self._hidden_files.items()):
            if not os.fstat(descriptor).st_nlink:
                os.close(self._hidden_files.pop(key))
        for name in filter(self._is_hidden, fixed):
            with suppress(OSError), held(open_exactly(name, self.hosts)) as file:
                status = os.fstat(file)
                if (status.st_dev, status.st_ino) not in self._hidden_files:
                    self._hidden_files[status.st_dev, status.st_ino] = os.dup(file)

    def _show(self, name: str, text: str | None = None, is_late: bool = False) -> None:
        if not _status(name, self.hosts):  # gone, or a dead network mount
            return
        with suppress(FileNotFoundError), held(open_exactly(name, self.hosts)) as source:
            status = os.fstat(source)
            if stat.S_ISLNK(status.st_mode):
                os.symlink(os.readlink("", dir_fd=source), name, dir_fd=self._names)
                return
            if is_late and not self._may_come_late(status):
                return
            if text is not None and self._view.is_the_hosts(source):  # it has just been replaced
                tree = self._view.cover_for(Layer(name, Access.HIDE, text), source)
            else:
                tree = trees.copy_of(source)
            # With no rights, so that for this moment a reader gets an error and not an empty file.
            make_name(self._names, name, stat.S_ISDIR(status.st_mode), mode=0)
            with held(tree), held(open_exactly(name, self._jails)) as place:
                trees.attach(tree, place)


def _bind(source: int, target: int, is_read_only: bool = False) -> None:
    with held(trees.copy_of(source)) as tree:
        if is_read_only:
            trees.make_read_only(tree)
        trees.attach(tree, target)


def _names_in(folder: int) -> list[str]:
    with held(os.open(".", _READ, dir_fd=folder)) as readable:
        return os.listdir(readable)


def _status(name: str, folder: int) -> os.stat_result | None:
    try:
        return os.lstat(name, dir_fd=folder)
    except OSError:
        return None
