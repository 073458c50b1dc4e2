"""The one way from a path that netjail is given to the file that it opens or mounts.

A *real* path has no symbolic link in it. A path is walked once, which gives its real path, and from
then on only that is used, with calls that follow no link. So what was judged is what is opened.

The one rule: a link that a jail or a checkout could have made is *planted*, and opens nothing.
"""

import errno
import os
import re
import stat
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from typing import NamedTuple

from netjail.errors import PolicyError
from netjail.linux.mounts import is_within, mount_table, run_folders, second_views
from netjail.text import printable

_MAX_LINKS, _MAX_LENGTH = 40, 4096  # as in the kernel
NOTHING_THERE = (errno.ENOENT, errno.ENOTDIR)
_PLACE = os.O_PATH | os.O_NOFOLLOW
_DESCRIPTOR = re.compile(r"/proc/\d+(/task/\d+)?/fd/\d+")
_SYSTEM_FOLDERS = ("/etc", "/usr", "/nix", "/snap", "/sys", "/proc")
_SETTINGS_FOLDERS = (".config", ".ssh")

Inode = tuple[int, int]  # with its device first


class Seen(NamedTuple):
    """What is at one real path."""

    mode: int = 0
    target: str = ""  # of a link
    error: int = 0
    inode: Inode = (0, 0)
    owner: int = 0


class Found(NamedTuple):
    path: str  # real
    mode: int  # 0 if nothing is there
    way: list[str]  # the real path of each folder and link that was passed, and of the end
    links: dict[str, str]  # the links among them, with their text
    error: int  # the first that was met, unless a later one says more than "nothing there"
    turns: list[tuple[str, str]]  # each link as it was passed, with what was left of the path

    @property
    def is_descriptor(self) -> bool:
        """As /dev/stderr is. It stands for what its process has open, which may have no path."""
        return stat.S_ISLNK(self.mode)

    @property
    def as_written(self) -> str:
        """It tells nothing of what lies behind a link."""
        return "".join(self.turns[0]) if self.turns else self.path


@contextmanager
def held(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def open_exactly(path: str, root: int | None = None) -> int:
    """A real path, with O_PATH. A link on the way fails, and one at the end is opened itself."""
    # Not with openat2, which systemd refuses to every unit that has DynamicUser=.
    here = os.open("/", _PLACE) if root is None else os.dup(root)
    try:
        for name in filter(None, path.split("/")):
            try:
                inner = os.open(name, _PLACE, dir_fd=here)
            except NotADirectoryError:  # to callers that means "nothing there", which a link is not
                if stat.S_ISLNK(os.fstat(here).st_mode):
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP)) from None
                raise
            os.close(here)
            here = inner
    except OSError as error:
        os.close(here)
        raise OSError(error.errno, error.strerror, path) from None
    return here


def open_near(path: str, start: str, root: int | None = None, here: int | None = None) -> int:
    """The same, but also within the working folder `start` if a folder above that is closed.

    `here` stands for that folder, if this process is not in it.
    """
    try:
        return open_exactly(path, root)
    except PermissionError:
        if not is_within(path, start):
            raise
    with held(os.open(".", _PLACE, dir_fd=here)) as working_folder:
        return open_exactly(path.removeprefix(start), working_folder)


def near(path: str) -> str:
    """A real path as a system call needs it, if a folder above the working folder may be closed."""
    with suppress(FileNotFoundError):
        # What is too long for a walk must stay so.
        if is_within(path, start := os.getcwd()) and len(os.fsencode(path)) < _MAX_LENGTH:
            return f"./{path.removeprefix(start)}"
    return path


def inode_of(status: os.stat_result) -> Inode:
    return status.st_dev, status.st_ino


def has_hard_link(status: os.stat_result) -> bool:
    is_a_file = not (stat.S_ISDIR(status.st_mode) or stat.S_ISLNK(status.st_mode))
    return is_a_file and status.st_nlink > 1


def look_at(opener: Callable[[str], int], path: str) -> Seen:
    try:
        with held(opener(path)) as place:
            status = os.fstat(place)
            target = os.readlink("", dir_fd=place) if stat.S_ISLNK(status.st_mode) else ""
            return Seen(status.st_mode, target, inode=inode_of(status), owner=status.st_uid)
    except OSError as error:
        return Seen(error=error.errno or errno.EIO)
    except ValueError:  # a NUL, from a file that a checkout wrote
        return Seen(error=errno.EINVAL)


def walk(path: str, look: Callable[[str], Seen]) -> Found:
    """As the kernel does from the root, except that `missing/../a` is `a`."""
    way: list[str] = []
    links: dict[str, str] = {}
    turns: list[tuple[str, str]] = []
    here, error = "/", 0
    ahead = deque(path.split("/"))
    while ahead:
        name = ahead.popleft()
        stop = os.path.normpath(os.path.join(here, name))
        if len(os.fsencode(stop)) >= _MAX_LENGTH:
            return Found(stop, 0, way, links, errno.ENAMETOOLONG, turns)
        if name not in ("", ".", ".."):
            way.append(stop)
            seen = look(stop)
            if not error or (error in NOTHING_THERE and seen.error not in (0, *NOTHING_THERE)):
                error = seen.error
            if seen.target and (ahead or not _DESCRIPTOR.fullmatch(stop)):
                links[stop] = seen.target
                turns.append((stop, "".join(f"/{x}" for x in ahead)))
                if len(turns) > _MAX_LINKS:
                    return Found(stop, 0, way, links, errno.ELOOP, turns)
                ahead.extendleft(reversed(seen.target.split("/")))
                stop = "/" if os.path.isabs(seen.target) else here
        here = stop
    return Found(here, look(here).mode, way, links, error, turns)


def up_to_a_file(found: Found, look: Callable[[str], Seen]) -> Found:
    """A file may stand for the folders beneath it, as a worktree's `.git` or a zip does."""
    files = (x for x in found.way if stat.S_ISREG(look(x).mode))
    if found.error != errno.ENOTDIR or found.mode or not (file := next(files, None)):
        return found
    return found._replace(path=file, mode=look(file).mode)


def working_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise PolicyError("the working folder is gone; start netjail in one that exists") from None


def enter_working_folder() -> None:
    """By its path, as the jail will. Then `near` and a walk from the root find the same files."""
    start = working_folder()
    try:
        with held(open_exactly(start)) as place:
            if os.path.samestat(os.fstat(place), os.stat(".")):
                os.fchdir(place)
                return
    except OSError as error:
        if error.errno == errno.EACCES:  # then all go from where we stand
            return
    raise PolicyError(
        f"a mount has come to lie over the working folder {printable(start)}; "
        'enter it again, with: cd "$PWD"'
    )


def ancestors(path: str) -> Iterator[str]:
    """The path itself, and then each folder above it."""
    yield path
    while path != "/":
        yield (path := os.path.dirname(path))


class Resolver:
    """It looks at each name once, so its answers hold together even while files change."""

    def __init__(self, writable: Iterable[str] = (), works_here: bool = True) -> None:
        """`writable` holds the real paths that a policy lists under `write`.

        The working folder counts as a project, unless the project is known and among those.
        """
        self._writable, self._works_here = list(writable), works_here
        # A ceiling narrows these three.
        self.sees: Callable[[str], bool] = lambda path: True
        self.sees_past_links: Callable[[str], bool] | None = None  # past planted ones
        self.may_list: Callable[[str], bool] = lambda folder: True
        self._start = "/"
        with suppress(FileNotFoundError):  # then only a relative path fails
            self._start = os.getcwd()
        self.look: Callable[[str], Seen] = cache(self._look)
        self._is_trusted = cache(self._judge)

    def with_writable(self, writable: Iterable[str]) -> "Resolver":
        other = Resolver([*self._writable, *writable])
        other.look, other.sees, other.may_list = self.look, self.sees, self.may_list
        other.sees_past_links = self.sees_past_links
        return other

    def within(self, sees: Callable[[str], bool], may_list: Callable[[str], bool]) -> "Resolver":
        """One for which nothing exists at the other paths."""
        other = Resolver(self._writable)
        other.look = lambda path: self.look(path) if sees(path) else Seen(error=errno.ENOENT)
        other.sees, other.may_list = sees, may_list
        return other

    def afresh(self) -> "Resolver":
        return Resolver(self._writable)

    def find(self, path: str) -> Found:
        if (sees := self.sees_past_links) is None:
            return walk(anchored(path), self.look)
        is_steered = False

        def look(stop: str) -> Seen:
            nonlocal is_steered
            seen = self.look(stop) if not is_steered or sees(stop) else Seen(error=errno.ENOENT)
            is_steered |= bool(seen.target) and not self._is_trusted(stop)
            return seen

        return walk(anchored(path), look)

    def sees_all(self, found: Found) -> bool:
        """Otherwise the walk was cut short, and its end is a guess."""
        return all(map(self.sees, found.way))

    def planted_link(self, found: Found) -> str | None:
        return next((link for link in found.links if not self._is_trusted(link)), None)

    def folder_named(self, path: str | None) -> str:
        """For a variable that earns a folder an exception. With a planted link, / earns none."""
        found = self.find(path or "/")
        return "/" if self.planted_link(found) else found.path

    def refuse_planted_link(self, found: Found, label: str, tells_target: bool = True) -> None:
        """If a jail may have chosen the path, its target could be a hidden name."""
        if link := self.planted_link(found):
            target = printable(found.path) if tells_target else "its target"
            raise PolicyError(
                f"{label}: {printable(link)} is a symbolic link, which a checkout or an earlier "
                f"command may have planted; remove it, or name {target} if you mean that"
            )

    def open(self, path: str, flags: int, label: str, mode: int = 0o666) -> int:
        """Raises PolicyError for a planted link, and otherwise OSError as os.open does."""
        if not path:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        found = self.find(path)
        self.refuse_planted_link(found, label)
        if found.error == errno.ENAMETOOLONG:  # the walk has not reached its end
            raise OSError(found.error, os.strerror(found.error))
        folder, name = os.path.split(found.path)
        with held(self.open_place(folder)) as parent:
            flags |= 0 if found.is_descriptor else os.O_NOFOLLOW
            return os.open(name or ".", flags, mode, dir_fd=parent)

    def open_place(self, real_path: str) -> int:
        return open_near(real_path, self._start)

    def refuse_way_from_below(self, found: Found, label: str) -> None:
        """Beneath a closed folder, `..` takes a program where no walk from the root can follow."""
        for stop in (x for x in found.way if self.look(x).error == errno.EACCES):
            if os.path.lexists(os.path.relpath(stop, self._start)):
                raise PolicyError(
                    f"{label}: it leads to {printable(stop)}, which netjail cannot guard, since a "
                    "folder above it is closed; open that folder, or start netjail elsewhere"
                )

    def open_to_read(self, real_path: str) -> int:
        with held(self.open_place(os.path.dirname(real_path))) as folder:
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            return os.open(os.path.basename(real_path), flags, dir_fd=folder)

    def checkout_of(self, real_path: str) -> str | None:
        """The top of the nearest git work tree."""
        return next(
            (x for x in ancestors(real_path) if self.look(os.path.join(x, ".git")).mode), None
        )

    def _look(self, path: str) -> Seen:
        if is_within(self._start, path):  # we stand in it, even if we could not get here again
            return Seen(stat.S_IFDIR)
        return look_at(self.open_place, path)

    def _judge(self, link: str, home: str | None = None) -> bool:
        """A link is trusted only where the machine or its user keeps settings."""
        folder = os.path.dirname(link)
        if folder in ("/", "/dev") or link == "/var/run":
            return True
        if not self._workspaces.isdisjoint(ancestors(folder)):
            return False
        try:
            status, is_read_only = os.stat(folder), os.statvfs(folder).f_flag & os.ST_RDONLY
        except OSError:
            return False
        if status.st_mode & stat.S_IWOTH and not is_read_only:  # as /tmp is
            return False
        # A checkout counts even where a ceiling hides its top.
        home, checkout = self._home if home is None else home, Resolver().checkout_of(folder)
        if home:
            tops = [os.path.join(home, name) for name in _SETTINGS_FOLDERS]
            if folder == home or any(is_within(folder, top) for top in tops):
                return checkout in (None, "/", home, *tops)  # dotfiles, and no project
        if checkout not in (None, "/", "/etc"):
            return False
        is_on_a_drive = is_within(folder, "/run/media")  # where projects lie, as anywhere else
        if any(is_within(folder, run) for run in run_folders()) and not is_on_a_drive:
            return os.geteuid() != 0 or status.st_uid == 0  # no user leads root
        is_the_systems = folder == "/var" or any(is_within(folder, x) for x in _SYSTEM_FOLDERS)
        is_the_systems &= not is_within(folder, "/usr/src")  # where images keep their project
        if is_read_only or (is_the_systems and os.geteuid() == status.st_uid == 0):
            return True
        return not os.access(folder, os.W_OK) and (is_the_systems or status.st_uid != os.geteuid())

    @cached_property
    def _home(self) -> str:
        found = walk(anchored(os.environ.get("HOME") or "/"), self.look)  # `find` may ask for this
        is_sound = found.path != "/" and all(self._judge(link, home="") for link in found.links)
        return found.path if is_sound else ""

    @cached_property
    def _workspaces(self) -> set[str]:
        """Under every name that a mount gives them, or a part of them."""
        folders = {self._start if self._works_here else "/", *self._writable} - {
            "/",
            *run_folders(),
        }
        table = mount_table()
        return folders | {alias for x in folders for _, alias in second_views(x, table)}


def anchored(path: str) -> str:
    """The path from the root. Its links and its `..` stay, unlike with `abspath`."""
    return path if os.path.isabs(path) else os.path.join(working_folder(), path)
