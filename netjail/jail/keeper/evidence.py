"""Whether the jail may have used a file in the moment for which it had no cover.

The kernel reports each use of a name, but not whose it was. So the jail is taken to have used the
file, unless one of two things clears it: none of its processes has run since before the file was
made, or the events are those of one plain save and of nothing else.
"""

import fcntl
import math
import os
import re
import signal
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import filterfalse
from typing import NamedTuple

from netjail.jail.keeper.processes import Processes, Sought, Tally
from netjail.jail.messages import Access, Guard, Role
from netjail.linux import calls
from netjail.linux.paths import Inode, has_hard_link, held, inode_of

_MODIFY, ATTRIB, _CLOSE_WRITE, _CLOSE_READ, _OPEN = 0x2, 0x4, 0x8, 0x10, 0x20
_MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x40, 0x80, 0x100, 0x200
_OVERFLOW, _MASK_ADD = 0x4000, 0x20000000
NAMING = _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE
_LETTERS = {_OPEN: "o", _MODIFY: "m", ATTRIB: "a", _CLOSE_WRITE: "w", _CLOSE_READ: "r"}
USING = sum(_LETTERS)
# Created, opened once, written, closed, and renamed from there. "?" stands for anything else.
_PLAIN_SAVE = re.compile("co[ma]*wa*>")
_MAX_STEPS = 32
SAVE_SECONDS = 1.0  # for all the steps of one save
_READ_BYTES = 64 * 1024
_MAX_READS = 20  # more than the kernel queues, so only a flood that goes on is cut short
_MAX_NAMES = 10_000

Name = tuple[int, str]  # the watch of a folder, and a name in it


@dataclass
class History:
    """Of the file at one name, with a letter for each event."""

    before: Tally  # from before the first of them
    steps: str = "?"  # until it took a guarded name
    since: set[str] = field(default_factory=set)
    is_unwritten: bool = False  # since it was created
    left_at: float = -math.inf  # when a file last left the name

    def add(self, letter: str) -> None:
        self.is_unwritten &= letter != "m"
        if letter != "m" or not self.steps.endswith("m"):
            self.steps = self.steps + letter if len(self.steps) < _MAX_STEPS else "?"

    def is_plain_save(self, may_be_read: bool, has_kept_mode: bool) -> bool:
        is_left_alone = self.since <= set("or" if may_be_read else "")
        is_as_written = has_kept_mode or "a" not in self.steps
        return bool(_PLAIN_SAVE.fullmatch(self.steps)) and is_left_alone and is_as_written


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
        self.unjudged: dict[Name, History] = {}  # those of them that have changed hands
        self._others: dict[Name, History] = {}  # any may be a guarded file's next version
        self._moved: dict[int, tuple[Name, History]] = {}  # by the cookie of their rename
        self._forgot_at = -math.inf
        self._watches: dict[Inode, int] = {}

    def watch(self, place: int, events: int) -> int:
        inode = inode_of(os.fstat(place))
        if self.descriptor is not None:
            with suppress(OSError):
                self._watches[inode] = calls.add_watch(self.descriptor, place, events | _MASK_ADD)
                return self._watches[inode]
        self.is_whole = False
        return self._watches.get(inode, -1)  # one from before still reports, whatever the mode

    def read(self, before: Tally) -> list[Event]:
        """Returns the names that have changed hands. `before` is older than every event."""
        changes = []
        for watch, mask, cookie, name in self._events():
            if mask & _OVERFLOW:
                self._lose_track()
            elif mask & NAMING:
                self._note_naming((watch, name), mask, cookie, before)
            elif name:
                self._note_use((watch, name), _LETTERS.get(mask & USING, "?"), before)
            if mask & NAMING or not (name or mask & (_OPEN | _CLOSE_READ)):
                changes.append(Event(watch, name, bool(mask & (_CREATE | _MOVED_TO))))
        if len(self._others) + len(self._moved) > _MAX_NAMES:
            self._forget()
        return changes

    def _note_use(self, name: Name, letter: str, before: Tally) -> None:
        if name not in self.guarded:
            self._others.setdefault(name, History(before)).add(letter)
        elif history := self.unjudged.get(name):  # otherwise the file has its cover
            history.since.add(letter)
            history.is_unwritten &= letter != "m"

    def _note_naming(self, name: Name, mask: int, cookie: int, before: Tally) -> None:
        now, new = time.monotonic(), History(before)
        last = (self.unjudged if name in self.guarded else self._others).get(name)
        source, moved = self._moved.pop(cookie, (name, None))
        if moved and mask & _MOVED_TO:
            # Only in its own folder is every use of the next version sure to be reported.
            new = History(moved.before, moved.steps + (">" if source[0] == name[0] else "?"))
        elif mask & _CREATE:
            # Or it may have been put in the place of a file that is being saved.
            is_first = now > max(self._forgot_at, last.left_at if last else 0) + SAVE_SECONDS
            new.steps, new.is_unwritten = "c" if is_first else "?", True
        elif mask & (_MOVED_FROM | _DELETE):
            new.left_at = now
            if last and mask & _MOVED_FROM:
                self._moved[cookie] = name, last
        if name not in self.guarded:
            self._others[name] = new
            return
        if moved and source not in self.guarded:  # the save is over, so its name is free again
            self._others.pop(source, None)
        # While it has its cover, only the host can rename a file over it. A second time, anyone.
        if last:
            new.before, new.steps = _earlier(last.before, new.before), "?"
        self.unjudged[name] = new

    def _lose_track(self) -> None:
        self.has_overflowed = True
        self._forget()
        for history in self.unjudged.values():
            history.steps, history.is_unwritten = "?", False

    def _forget(self) -> None:
        self._others.clear()
        self._moved.clear()
        self._forgot_at = time.monotonic()

    def _events(self) -> Iterator[tuple[int, int, int, str]]:
        if self.descriptor is None:
            return
        for _ in range(_MAX_READS):
            try:
                data = os.read(self.descriptor, _READ_BYTES)
            except BlockingIOError:
                return
            yield from calls.events_in(data)
            if len(data) < _READ_BYTES // 2:  # that was all, and a busy jail would always add more
                return
        self._lose_track()


@dataclass(eq=False)
class Exposure:
    """A file that the jail could reach, and that has just been covered."""

    guard: Guard
    name: Name | None  # under which its uses are reported
    change: str
    place: int  # beneath the cover
    mode_before: int  # 0 unless a file with a cover had this very name
    new_folders: dict[Inode, bytes]  # on its way, with the one mount that leads to the cover


@dataclass
class Inquiry:
    journal: Journal
    processes: Processes
    calm: Tally  # from before every change that is not judged yet
    read_journal: Callable[[], None]

    def of(self, exposures: list[Exposure]) -> list[Exposure]:
        """Those that the jail may have used, or can still use."""
        self.read_journal()
        tally = self.processes.tally()
        awake = [x for x in exposures if not tally or self._history(x).before != tally]

        def search() -> list[Exposure]:
            self.read_journal()
            kept = [x for x in exposures if self._is_kept(x, in_doubt=x in awake)]
            self.read_journal()  # again, since closing a file leaves an event
            return kept + list(filterfalse(self._is_plain, awake))

        if not awake:
            return search()
        if used := list(filterfalse(self._is_plain, awake)):  # no stop could clear it
            return used
        found = self.processes.while_stopped(search)
        return awake if found is None else found

    def _is_plain(self, exposure: Exposure) -> bool:
        """Whether the events alone clear the jail. Nothing reports what is done inside a folder."""
        guard, status, history = exposure.guard, os.fstat(exposure.place), self._history(exposure)
        if not stat.S_ISREG(status.st_mode):
            return False
        if guard.role == Role.LOG:
            return history.is_unwritten and not status.st_size  # as logrotate leaves it
        # Onto a name with no cover, the jail could have saved a file itself.
        return bool(exposure.mode_before) and history.is_plain_save(
            may_be_read=guard.access == Access.READ_ONLY,
            has_kept_mode=status.st_mode == exposure.mode_before,
        )

    def _is_kept(self, exposure: Exposure, in_doubt: bool) -> bool:
        """Whether the jail still has a way to the file."""
        if (inodes := _inodes_in(exposure.place)) is None:
            return True
        # A new log is empty, and netjail itself has it open.
        was_opened = "o" in self._history(exposure).since and exposure.guard.role != Role.LOG
        if in_doubt and was_opened and _may_have_writer(exposure.place):
            return True
        to_write = exposure.guard.access != Access.HIDE
        return self.processes.hold(Sought(inodes, exposure.new_folders, to_write), in_doubt)

    def _history(self, exposure: Exposure) -> History:
        return (exposure.name and self.journal.unjudged.get(exposure.name)) or History(self.calm)


def _inodes_in(place: int) -> set[Inode] | None:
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
    is_linked = any(map(has_hard_link, statuses))
    return None if is_linked else set(map(inode_of, statuses))


def _may_have_writer(place: int) -> bool:
    """The event of an open does not tell a reader from a writer. Only that of its close does."""
    with suppress(OSError), held(os.open(f"/proc/self/fd/{place}", os.O_NONBLOCK)) as file:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # or a writer who came now would end us
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        return False
    return True


def _fail(error: OSError) -> None:
    raise error


def _earlier(one: Tally, other: Tally) -> Tally:
    """If they differ, the jail has run since the earlier, and no more need be known."""
    return one if one == other else None
