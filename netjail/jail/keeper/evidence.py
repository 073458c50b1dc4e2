"""Whether the jail may have used a file in the moment for which it had no cover.

The kernel reports each use of a name, but not whose it was. So a use counts against the jail,
unless none of the jail's processes has run since before the file was made.
"""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from netjail.linux import calls, trees
from netjail.linux.paths import held

_MODIFY, ATTRIB, _CLOSE_WRITE, _OPEN = 0x2, 0x4, 0x8, 0x20
_MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x40, 0x80, 0x100, 0x200
_OVERFLOW, _MASK_ADD = 0x4000, 0x20000000
NAMING = _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE
_WRITING = _MODIFY | ATTRIB | _CLOSE_WRITE
USING = _OPEN | _WRITING
_HEADER = struct.Struct("iIII")
_MAX_READS = 20  # more than the kernel queues, so only a flood that goes on is cut short
_MAX_NAMES = 10_000
_MAX_TASKS = 2_000

Tally = dict[str, list[bytes]] | None  # how often each thread has run; None while one is running
Name = tuple[int, str]  # the watch of a folder, and a name in it


class Processes:
    """The jail's, through its own /proc."""

    def __init__(self, proc: int) -> None:
        self._proc = proc

    def tally(self) -> Tally:
        counts: dict[str, list[bytes]] = {}
        try:
            for task in self._tasks():
                status = self._read(f"{task}/status")
                if re.search(rb"\nState:\t[RD]", status) or len(counts) >= _MAX_TASKS:
                    return None
                counts[task] = re.findall(rb"_ctxt_switches:\t(\d+)", status)
        except OSError:  # one has just ended
            return None
        return counts

    def hold(self, file: os.stat_result, to_write: bool) -> bool:
        """Whether one has the file open or mapped. One that cannot be looked into may have."""
        try:
            return any(self._holds(x, file, to_write) for x in self._tasks() if x[:2] != "1/")
        except PermissionError:
            return True

    def _holds(self, task: str, file: os.stat_result, to_write: bool) -> bool:
        with suppress(FileNotFoundError, ProcessLookupError):
            for number in self._list(f"{task}/fd"):
                with (
                    suppress(FileNotFoundError),
                    held(os.open(f"{task}/fd/{number}", os.O_PATH, dir_fd=self._proc)) as opened,
                ):
                    # Even one for reading can be opened anew, unless its mount is read-only.
                    is_same = os.path.samestat(file, os.fstat(opened))
                    if is_same and not (to_write and trees.is_read_only(opened)):
                        return True
            return bool(re.search(rb"s \w+ \w+:\w+ %d " % file.st_ino, self._read(f"{task}/maps")))
        return False

    def _tasks(self) -> Iterator[str]:
        for pid in filter(str.isdigit, self._list(".")):
            with suppress(FileNotFoundError, ProcessLookupError):
                yield from (f"{pid}/task/{each}" for each in self._list(f"{pid}/task"))

    def _list(self, path: str) -> list[str]:
        with held(os.open(path, os.O_RDONLY, dir_fd=self._proc)) as folder:
            return os.listdir(folder)

    def _read(self, path: str) -> bytes:
        with open(os.open(path, os.O_RDONLY, dir_fd=self._proc), "rb", buffering=0) as file:
            return file.readall()


@dataclass
class Use:
    """What has happened at a name since a new file took it."""

    before: Tally
    opens: int = 0
    is_written: bool = False
    is_doubtful: bool = False  # the jail could have made the file, or had it under another name


class Event(NamedTuple):
    watch: int
    name: str
    is_arrival: bool


class Journal:
    """What inotify says of the watched folders."""

    def __init__(self) -> None:
        self.descriptor: int | None = None
        with suppress(OSError):  # the user has no instance left
            self.descriptor = calls.new_inotify()
        self.is_whole = self.descriptor is not None  # otherwise a change may pass unreported
        self.has_overflowed = False
        self.guarded: set[Name] = set()
        self.uses: dict[Name, Use] = {}
        self._moved: dict[int, Use] = {}

    def watch(self, place: int, events: int) -> int:
        if self.descriptor is not None:
            with suppress(OSError):
                return calls.add_watch(self.descriptor, place, events | _MASK_ADD)
        self.is_whole = False
        return -1

    def read(self, before: Tally) -> set[Event]:
        """Returns the names that have changed hands. `before` is older than every event."""
        changes = set()
        for watch, mask, cookie, name in self._events():
            if mask & _OVERFLOW:
                self.has_overflowed = True
            elif mask & NAMING:
                self._note_naming((watch, name), mask, cookie, before)
            elif use := self.uses.get((watch, name)):
                use.opens += bool(mask & _OPEN)
                use.is_written |= bool(mask & _WRITING)
            if mask & NAMING or not (name or mask & _OPEN):
                changes.add(Event(watch, name, bool(mask & (_CREATE | _MOVED_TO))))
        if len(self.uses) + len(self._moved) > _MAX_NAMES:  # then a renamed file has no past
            self.uses = {name: use for name, use in self.uses.items() if name in self.guarded}
            self._moved.clear()
        return changes

    def _note_naming(self, name: Name, mask: int, cookie: int, before: Tally) -> None:
        earlier = self._moved.pop(cookie, None) if mask & _MOVED_TO else None
        if name in self.guarded:
            # While it is covered, only the host can rename a file over it.
            is_a_save = mask & _MOVED_TO and name not in self.uses
            shared = earlier if earlier and earlier.opens > 1 else None  # one open is its maker's
            use = self.uses.setdefault(name, Use(shared.before if shared else before))
            use.is_doubtful |= not is_a_save or bool(shared)
        elif mask & _CREATE or earlier:
            self.uses[name] = earlier or Use(before)
        elif (gone := self.uses.pop(name, None)) and mask & _MOVED_FROM:
            self._moved[cookie] = gone

    def _events(self) -> Iterator[tuple[int, int, int, str]]:
        if self.descriptor is None:
            return
        for _ in range(_MAX_READS):
            try:
                data, at = os.read(self.descriptor, 64 * 1024), 0
            except BlockingIOError:
                return
            while at < len(data):
                watch, mask, cookie, size = _HEADER.unpack_from(data, at)
                at += _HEADER.size + size
                yield watch, mask, cookie, os.fsdecode(data[at - size : at].rstrip(b"\0"))
        self.has_overflowed = True
