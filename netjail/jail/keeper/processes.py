"""Whether the jail's processes have run, and which files they hold.

A process that runs can move a descriptor out of the way of any search. So a search that finds
nothing counts only if nothing ran meanwhile, and what will not stand still is stopped for it.
"""

import os
import re
import signal
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from typing import NamedTuple, TypeVar

from netjail.linux import trees
from netjail.linux.mounts import mount_table
from netjail.linux.paths import Inode, held

_MAX_TASKS = 2_000
_FREE_TRIES = 3  # most programs wait most of the time, and need no stop
_PATIENCE_SECONDS = 5.0
_RETRY_SECONDS = 0.002
_INIT = "1"
_STOPPED = re.compile(rb"\nState:\t[TtZ]")

Tally = dict[str, list[bytes]] | None  # how often each thread has run; None while one is running
T = TypeVar("T")


class Sought(NamedTuple):
    files: set[Inode]
    folders: dict[Inode, bytes]  # these count only if they are held through another mount
    to_write: bool

    def is_at(self, place: int, inode: Inode) -> bool:
        is_elsewhere = inode in self.folders and trees.mount_id(place) != self.folders[inode]
        if not (is_elsewhere or inode in self.files):
            return False
        # Even a descriptor for reading can be opened anew, unless its mount is read-only.
        return not (self.to_write and trees.is_read_only(place))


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

    def while_still(self, search: Callable[[], list[T]]) -> list[T] | None:
        """What the search finds, or None if it found nothing and the jail never stood still."""
        deadline, tries = time.monotonic() + _PATIENCE_SECONDS, 0
        with ExitStack() as resumption:
            while time.monotonic() < deadline:
                before = {task: self._runs(task) for task in self._tasks()}
                if found := search():
                    return found
                after = {task: self._runs(task) for task in self._tasks()}
                if before == after and all(after.values()):
                    return []
                if (tries := tries + 1) >= _FREE_TRIES:
                    restless = (x for x, runs in after.items() if not runs or runs != before.get(x))
                    for pid in set(map(_process_of, restless)):
                        self._stop(pid, resumption)
                time.sleep(_RETRY_SECONDS)
        return None

    def hold(self, sought: Sought, since: Tally) -> bool:
        """Whether one has any open or mapped, stands in it, or may have got it since then."""
        for task in (x for x in self._tasks() if _process_of(x) != _INIT):
            try:
                verdict = self._holds(task, sought)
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

    def _stop(self, pid: str, resumption: ExitStack) -> None:
        """One step towards that. Parents stop first and go on last, so no shell hears of it."""
        with suppress(FileNotFoundError, ProcessLookupError):
            line = [pid]
            while (parent := self._parent_of(line[-1])) != "0":
                line.append(parent)
            if first := next((x for x in reversed(line) if not self._is_stopped(x)), None):
                process = resumption.enter_context(
                    held(os.open(first, os.O_RDONLY, dir_fd=self._proc))
                )
                signal.pidfd_send_signal(process, signal.SIGSTOP)
                resumption.callback(_resume, process)

    def _parent_of(self, pid: str) -> str:
        return self._read(f"{pid}/stat").rpartition(b")")[2].split()[1].decode()

    def _is_stopped(self, pid: str) -> bool:
        tasks = self._list(f"{pid}/task")
        return all(_STOPPED.search(self._read(f"{pid}/task/{x}/status")) for x in tasks)

    def _runs(self, task: str) -> list[bytes]:
        """Nothing for one that is running, or has just ended."""
        with suppress(OSError):
            # A thread calls itself asleep before it is, and need never become so.
            is_off = _process_of(task) == _INIT or self._read(f"{task}/wchan") != b"0"
            status = self._read(f"{task}/status")
            if _STOPPED.search(status) or (is_off and b"\nState:\tS" in status):
                return re.findall(rb"_ctxt_switches:\t(\d+)", status)
        return []

    def _holds(self, task: str, sought: Sought) -> bool | None:
        """None if a descriptor is on its way through a socket, where it cannot be seen."""
        verdict: bool | None = False
        with suppress(FileNotFoundError, ProcessLookupError):
            for name in "cwd", "root", *(f"fd/{x}" for x in self._list(f"{task}/fd")):
                with (
                    suppress(FileNotFoundError),
                    held(os.open(f"{task}/{name}", os.O_PATH, dir_fd=self._proc)) as opened,
                ):
                    status = os.fstat(opened)
                    if sought.is_at(opened, (status.st_dev, status.st_ino)):
                        return True
                    if stat.S_ISSOCK(status.st_mode):
                        details = self._read(f"{task}/{name.replace('fd', 'fdinfo')}")
                        verdict = None if re.search(rb"scm_fds:\s*[1-9]", details) else verdict
            # A private mapping still shows what is written later.
            kinds = b"s" if sought.to_write else b"[sp]"
            mapped = set(re.findall(kinds + rb" \w+ \w+:\w+ (\d+) ", self._read(f"{task}/maps")))
            if any(b"%d" % inode in mapped for _, inode in sought.files):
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


def _process_of(task: str) -> str:
    return task.partition("/")[0]


def _resume(process: int) -> None:
    with suppress(ProcessLookupError):
        signal.pidfd_send_signal(process, signal.SIGCONT)
