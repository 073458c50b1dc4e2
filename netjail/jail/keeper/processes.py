"""Whether the jail's processes have run, and which files they hold.

A thread that runs can move a descriptor out of the way of any search, and one that waits in a
system call can hold a file that /proc does not show. A stopped thread can do neither.
"""

import os
import re
import signal
import stat
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from typing import NamedTuple, TypeVar

from netjail.linux import trees
from netjail.linux.mounts import Mount, mount_table
from netjail.linux.paths import Inode, held, inode_of

_MAX_TASKS = 2_000
_PATIENCE_SECONDS = 5.0
_RETRY_SECONDS = 0.001
_INIT = "1"
_STOPPED, _ASLEEP = b"TtZ", b"STtZ"
_STATUS = re.compile(
    rb"\nState:\t(.).*\nThreads:\t(\d+)\n.*?(\nvoluntary_ctxt.*?\n.*?\n)", re.DOTALL
)


class _Thread(NamedTuple):
    state: bytes
    threads: int  # of its process
    switches: bytes  # these move whenever it runs
    # Another thread can take its id by an exec, and count up to the same switches. It cannot also
    # have run for the same number of nanoseconds.
    times: bytes


Tally = dict[str, _Thread] | None  # of every thread at one moment; None while one is running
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
        self._last: Tally = None
        self._mount_table = self.open_mount_table()  # for the last look, when init has ended

    def tally(self) -> Tally:
        """A thread may start another before its own turn, so all are listed again as they sleep."""
        first = self._count()
        if first and first != self._last:
            # Twice, since process ids may wrap round behind one listing.
            is_whole = set(self._tasks()) == first.keys() and self._count() == first
            self._last = first if is_whole else None
        return first and self._last

    def while_stopped(self, search: Callable[[], list[T]]) -> list[T] | None:
        """What the search finds, or None if the jail could not be kept stopped for it."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        with ExitStack() as resumption:
            while time.monotonic() < deadline:
                self._stop_next(resumption)
                before = self.tally()
                is_stopped = before and all(x.state in _STOPPED for x in before.values())
                if is_stopped and ((found := search()) or self.tally() == before):
                    return found
                time.sleep(_RETRY_SECONDS)
        return None

    def hold(self, sought: Sought, in_doubt: bool) -> bool:
        """Whether one has any open or mapped, runs it or stands in it."""
        for task in (x for x in self._tasks() if _process_of(x) != _INIT):
            try:
                if self._holds(task, sought, in_doubt):
                    return True
            except PermissionError:  # it is not dumpable, as ssh-agent is not
                if in_doubt:
                    return True
        return False

    def open_mount_table(self) -> int:
        """It is ready with POLLPRI once after each change."""
        return os.open("1/mountinfo", os.O_RDONLY, dir_fd=self._proc)

    def mounts(self) -> list[Mount]:
        os.lseek(self._mount_table, 0, os.SEEK_SET)
        return mount_table(os.dup(self._mount_table))

    def mount_points(self) -> list[str]:
        return [mount.point for mount in self.mounts()]

    def _stop_next(self, resumption: ExitStack) -> None:
        """Parents stop first and go on last, so that no shell hears of it."""
        threads = {task: self._thread(task) for task in self._tasks()}
        going = {_process_of(x) for x, y in threads.items() if not y or y.state not in _STOPPED}
        for pid in going:
            with suppress(FileNotFoundError, ProcessLookupError):
                if self._parent_of(pid) not in going:
                    process = os.open(pid, os.O_RDONLY, dir_fd=self._proc)
                    resumption.callback(_resume, process)
                    signal.pidfd_send_signal(process, signal.SIGSTOP)

    def _parent_of(self, pid: str) -> str:
        return self._read(f"{pid}/stat").rpartition(b")")[2].split()[1].decode()

    def _count(self) -> Tally:
        threads: dict[str, _Thread] = {}
        for task in self._tasks():
            thread = self._thread(task)
            if not thread or not self._is_at_rest(task, thread) or len(threads) >= _MAX_TASKS:
                return None
            threads[task] = thread
        listed = Counter(map(_process_of, threads))
        is_whole = all(x.threads == listed[_process_of(task)] for task, x in threads.items())
        return threads if is_whole else None

    def _thread(self, task: str) -> _Thread | None:
        with suppress(OSError):  # it has just ended
            if match := _STATUS.search(self._read(f"{task}/status")):
                times = b""
                with suppress(FileNotFoundError):  # the kernel was built without CONFIG_SCHED_INFO
                    times = self._read(f"{task}/schedstat")
                return _Thread(match[1], int(match[2]), match[3], times)
        return None

    def _is_at_rest(self, task: str, thread: _Thread) -> bool:
        """A thread calls itself asleep before it is, and need never become so."""
        if thread.state not in _ASLEEP or not thread.times.strip(b"0 \n"):
            return False
        with suppress(OSError):
            is_known = thread.state == b"Z" or _process_of(task) == _INIT
            is_off = is_known or self._read(f"{task}/wchan") != b"0"
            return is_off and self._thread(task) == thread
        return False

    def _holds(self, task: str, sought: Sought, in_doubt: bool) -> bool:
        with suppress(FileNotFoundError, ProcessLookupError):
            for name in "cwd", "root", "exe", *(f"fd/{x}" for x in self._list(f"{task}/fd")):
                with (
                    suppress(FileNotFoundError),
                    held(os.open(f"{task}/{name}", os.O_PATH, dir_fd=self._proc)) as opened,
                ):
                    status = os.fstat(opened)
                    if sought.is_at(opened, inode_of(status)):
                        return True
                    if in_doubt and stat.S_ISSOCK(status.st_mode):
                        details = self._read(f"{task}/{name.replace('fd', 'fdinfo')}")
                        if re.search(rb"scm_fds:\s*[1-9]", details):  # which, it does not say
                            return True
            # A private mapping still shows what is written later.
            kinds = b"s" if sought.to_write else b"[sp]"
            mapped = set(re.findall(kinds + rb" \w+ \w+:\w+ (\d+) ", self._read(f"{task}/maps")))
            return any(b"%d" % inode in mapped for _, inode in sought.files)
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


def _process_of(task: str) -> str:
    return task.partition("/")[0]


def _resume(process: int) -> None:
    with held(process), suppress(ProcessLookupError):
        signal.pidfd_send_signal(process, signal.SIGCONT)
