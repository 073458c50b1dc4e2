"""Whether the jail may have used a file in the moment for which it had no cover.

The kernel reports each use of a name, but not whose it was. So a use counts against the jail,
unless none of the jail's processes has run since before the file was made.
"""

import math
import os
import re
import stat
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from netjail.linux import calls, trees
from netjail.linux.mounts import mount_table
from netjail.linux.paths import held

_MODIFY, ATTRIB, _CLOSE_WRITE, _CLOSE_READ, _OPEN = 0x2, 0x4, 0x8, 0x10, 0x20
_MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x40, 0x80, 0x100, 0x200
_OVERFLOW, _MASK_ADD = 0x4000, 0x20000000
NAMING = _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE
_WRITING = _MODIFY | ATTRIB | _CLOSE_WRITE
_CLOSING = _CLOSE_WRITE | _CLOSE_READ
USING = _OPEN | _WRITING | _CLOSING
SAVE_SECONDS = 1.0  # for all the steps of one save
_HEADER = struct.Struct("iIII")
_MAX_READS = 20  # more than the kernel queues, so only a flood that goes on is cut short
_MAX_NAMES = 10_000
_MAX_TASKS = 2_000

Tally = dict[str, list[bytes]] | None  # how often each thread has run; None while one is running
Name = tuple[int, str]  # the watch of a folder, and a name in it
Inodes = set[tuple[int, int]]


def inodes_in(place: int) -> Inodes | None:
    """With its own. None if one has a hard link, or if they cannot all be found."""
    statuses = [os.fstat(place)]
    try:
        if stat.S_ISDIR(statuses[0].st_mode):
            for _, folders, files, parent in os.fwalk(".", dir_fd=place, onerror=_fail):
                statuses += (os.lstat(name, dir_fd=parent) for name in (*folders, *files))
                if len(statuses) > _MAX_NAMES:
                    return None
    except OSError:
        return None
    is_linked = any(stat.S_ISREG(x.st_mode) and x.st_nlink > 1 for x in statuses)
    return None if is_linked else {(x.st_dev, x.st_ino) for x in statuses}


def _fail(error: OSError) -> None:
    raise error


class Processes:
    """The jail's, through its own /proc."""

    def __init__(self, proc: int) -> None:
        self._proc = proc

    def tally(self) -> Tally:
        counts: dict[str, list[bytes]] = {}
        for task in self._tasks():
            if not (runs := self._runs(task)) or len(counts) >= _MAX_TASKS:
                return None
            counts[task] = runs
        return counts

    def hold(self, files: Inodes, to_write: bool, since: Tally) -> bool:
        """Whether one has any open or mapped, stands in it, or may have got it since then."""
        for task in self._tasks():
            try:
                verdict = task[:2] != "1/" and self._holds(task, files, to_write)
            except PermissionError:  # it is not dumpable, as ssh-agent is not
                verdict = None
            if verdict or (verdict is None and self._runs(task) != (since or {}).get(task, ())):
                return True
        return False

    def mount_points(self) -> list[str]:
        with suppress(OSError):  # init has ended
            return [
                x.point for x in mount_table(os.open("1/mountinfo", os.O_RDONLY, dir_fd=self._proc))
            ]
        return []

    def _runs(self, task: str) -> list[bytes]:
        """Nothing for one that is running, or has just ended."""
        with suppress(OSError):
            status = self._read(f"{task}/status")
            if not re.search(rb"\nState:\t[RD]", status):
                return re.findall(rb"_ctxt_switches:\t(\d+)", status)
        return []

    def _holds(self, task: str, files: Inodes, to_write: bool) -> bool | None:
        """None if a descriptor is on its way through a socket, where it cannot be seen."""
        verdict: bool | None = False
        with suppress(FileNotFoundError, ProcessLookupError):
            for name in "cwd", "root", *(f"fd/{x}" for x in self._list(f"{task}/fd")):
                with (
                    suppress(FileNotFoundError),
                    held(os.open(f"{task}/{name}", os.O_PATH, dir_fd=self._proc)) as opened,
                ):
                    status = os.fstat(opened)
                    # Even one for reading can be opened anew, unless its mount is read-only.
                    if (status.st_dev, status.st_ino) in files:
                        if not (to_write and trees.is_read_only(opened)):
                            return True
                    elif stat.S_ISSOCK(status.st_mode):
                        details = self._read(f"{task}/{name.replace('fd', 'fdinfo')}")
                        verdict = None if re.search(rb"scm_fds:\s*[1-9]", details) else verdict
            kinds = b"s" if to_write else b"[sp]"  # a private mapping still shows what is written
            mapped = set(re.findall(kinds + rb" \w+ \w+:\w+ (\d+) ", self._read(f"{task}/maps")))
            if any(b"%d" % inode in mapped for _, inode in files):
                return True
        return verdict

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
    closes: int = 0  # counted too, since the kernel merges like events that follow each other
    is_written: bool = False
    had_chmod: bool = False  # here, or under the name that it was written by
    is_doubtful: bool = False  # the jail could have made the file, or had it under another name
    left_at: float = math.inf  # when the file left the name

    def was_shared(self) -> bool:
        """One use is that of whoever made the file."""
        return self.is_doubtful or max(self.opens, self.closes) > 1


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
        self.covered: set[Name] = set()  # those of them that had a cover at the last look
        self.uses: dict[Name, Use] = {}
        self._moved: dict[int, Name] = {}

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
            elif use := self._use_of((watch, name), before):
                use.is_doubtful |= bool(mask & _MODIFY and use.closes)  # `truncate` opens nothing
                use.had_chmod |= bool(mask & ATTRIB)
                use.opens += bool(mask & _OPEN)
                use.closes += bool(mask & _CLOSING)
                use.is_written |= bool(mask & _WRITING)
            if mask & NAMING or not (name or mask & (_OPEN | _CLOSE_READ)):
                changes.add(Event(watch, name, bool(mask & (_CREATE | _MOVED_TO))))
        if len(self.uses) + len(self._moved) > _MAX_NAMES:  # the oldest lose their past
            recent = list(self.uses)[-_MAX_NAMES // 2 :]
            self.uses = {x: self.uses[x] for x in (*self.guarded & self.uses.keys(), *recent)}
            self._moved.clear()
        return changes

    def _use_of(self, name: Name, before: Tally) -> Use | None:
        if name[1] and name not in self.guarded and name not in self.uses:  # from before the launch
            self.uses[name] = Use(before, is_doubtful=True)
        return self.uses.get(name)

    def _note_naming(self, name: Name, mask: int, cookie: int, before: Tally) -> None:
        source = self._moved.pop(cookie, None) if mask & _MOVED_TO else None
        if name in self.guarded:
            earlier = self.uses.pop(source, None) if source else None
            # While it is covered, only the host can rename a file over it. A second time, anyone.
            is_a_save = earlier and name in self.covered and name not in self.uses
            # Only in its own folder is every use of the next version reported.
            is_a_save = is_a_save and source is not None and source[0] == name[0]
            shared = earlier if earlier and earlier.was_shared() else None
            last = self.uses.get(name)
            if last and time.monotonic() > last.left_at + SAVE_SECONDS:  # that was another file
                del self.uses[name]
            before = earlier.before if earlier and (shared or earlier.had_chmod) else before
            use = self.uses.setdefault(name, Use(before))
            use.left_at = time.monotonic() if mask & (_DELETE | _MOVED_FROM) else math.inf
            use.is_doubtful |= not is_a_save or bool(shared)
            use.had_chmod |= bool(earlier and earlier.had_chmod)
        elif mask & (_CREATE | _MOVED_TO):
            # A save writes under another name first, and this may take the place of its file.
            last = self.uses.get(name)
            last = last if last and time.monotonic() < last.left_at + SAVE_SECONDS else None
            is_doubtful = bool(last or mask & _MOVED_TO)
            self.uses[name] = Use(last.before if last else before, is_doubtful=is_doubtful)
        elif gone := self.uses.get(name):
            gone.left_at = time.monotonic()
            if mask & _MOVED_FROM:
                self._moved[cookie] = name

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
