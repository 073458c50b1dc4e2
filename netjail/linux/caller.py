"""What the caller handed to netjail, so that the command can be handed the same."""

import os
import re
import resource
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NoReturn

from netjail.linux import calls

_SPARE_DESCRIPTORS = 16
_SEPARATORS = {"PYTHONPATH": ":", "LD_LIBRARY_PATH": "[:;]", "PYTHONPYCACHEPREFIX": "\0"}
# One file of Python's library, and of each package that is compiled.
CODE_SAMPLES = (
    "/os.py",
    *(f"/{x}/__init__.py" for x in ("cffi", "cryptography", "pydantic_core", "uvloop", "yaml")),
)

Ids = tuple[int, int, list[int] | None]  # the uid, the gid, and the groups if not the caller's


def environment() -> dict[str, str]:
    """As it was at exec: Python adds LC_CTYPE to its own when the locale is C."""
    with open("/proc/self/environ", "rb") as file:
        entries = (os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0"))
        return {name: value for name, _, value in entries if name}


def code_search_paths() -> dict[str, list[str]]:
    """The paths from which a new netjail process would load code, by their variable."""
    names = filter(os.environ.get, _SEPARATORS)
    return {name: re.split(_SEPARATORS[name], os.environ[name]) for name in names}


def has_linked_code() -> bool:
    """Whether an installer has hard-linked netjail's libraries, and they are ours to replace."""
    for path in (folder + name for folder in sys.path for name in CODE_SAMPLES):
        with suppress(OSError):
            if os.lstat(path).st_nlink > 1 and os.access(os.path.dirname(path), os.W_OK):
                return True
    return False


@contextmanager
def acting_as(uid: int, gid: int, groups: list[int] | None) -> Iterator[None]:
    """So that the kernel decides what that user may open. It holds for every thread."""
    with ExitStack() as back:
        if groups is not None:
            back.callback(calls.prctl, calls.PR_SET_DUMPABLE, 1)  # a change of ids clears it
            back.callback(os.setgroups, os.getgroups())
            os.setgroups(groups)
            back.callback(os.setegid, os.getegid())
            os.setegid(gid)
            back.callback(os.seteuid, os.geteuid())
            os.seteuid(uid)
        yield


def umask() -> int:
    """os.umask would change it for a moment, under other threads too."""
    with open("/proc/self/status", "rb") as file:
        return int(file.read().partition(b"\nUmask:")[2].split()[0], 8)


def limits() -> list[tuple[int, int]]:
    return [resource.getrlimit(kind) for kind in range(resource.RLIMIT_RTTIME + 1)]


def stop_self(with_its_job: bool = False) -> None:
    """As Ctrl-Z does. Returns once this process is continued."""
    previous = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    os.kill(0 if with_its_job else os.getpid(), signal.SIGTSTP)
    signal.signal(signal.SIGTSTP, previous)


def occupy_closed_streams() -> None:
    """Keep netjail's own descriptors off 0, 1 and 2. The command finds these closed again."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def require_spare_descriptors() -> None:
    """With only a few, imports fail and libuv aborts before netjail can say what is wrong."""
    with ExitStack() as stack:
        for _ in range(_SPARE_DESCRIPTORS):
            stack.callback(os.close, os.dup(0))


def exit_as(status: int) -> NoReturn:
    """End as the command did, without waiting for lookups that nobody needs any more."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the command's core is the one to keep
        with suppress(OSError):  # SIGKILL needs no help
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        os.kill(os.getpid(), -status)
    os._exit(status if status >= 0 else 128 - status)


class Inheritance:
    """Taken before netjail opens or changes anything."""

    def __init__(self) -> None:
        self.descriptors = [number for number in open_descriptors() if _is_inheritable(number)]
        self.limits = limits()
        self.blocked_signals = signal.pthread_sigmask(signal.SIG_BLOCK, [])
        # Python ignores these two before any of our code runs, which hides the caller's choice.
        self.ignored_signals = {
            number
            for number in signal.valid_signals()
            if signal.getsignal(number) is signal.SIG_IGN
        } - {signal.SIGPIPE, signal.SIGXFSZ}

    def release_descriptors(self, keep: tuple[int, ...] = ()) -> None:
        """Let go of the command's descriptors, so that its peers see it close them."""
        null = os.open(os.devnull, os.O_RDWR)
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))  # one may lie above
        for number in self.descriptors:
            if number not in keep:
                os.dup2(null, number, inheritable=False)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        os.close(null)


def open_descriptors() -> list[int]:
    return [int(name) for name in os.listdir("/proc/self/fd")]


def is_a_ring(number: int) -> bool:
    """Of io_uring, which the kernel sends through no socket, and which no jail may use."""
    return os.readlink(f"/proc/self/fd/{number}") == "anon_inode:[io_uring]"


def _is_inheritable(number: int) -> bool:
    with suppress(OSError):  # the listing's own descriptor is closed by now
        return os.get_inheritable(number)
    return False
