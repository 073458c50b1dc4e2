"""netjail's own folders, and work in a folder that a jail has had. No link is ever followed."""

import errno
import io
import os
import stat
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import BinaryIO

from netjail.errors import SetupError
from netjail.linux.mounts import is_within
from netjail.linux.paths import (
    NOTHING_THERE,
    Resolver,
    ancestors,
    held,
    open_exactly,
    working_folder,
)
from netjail.text import printable

# Not PATH, on which a checkout may have a folder.
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin"
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


def config_folder(variables: Mapping[str, str] = os.environ) -> str:
    return _own_folder(variables, "XDG_CONFIG_HOME", ".config")


def state_folder(variables: Mapping[str, str] = os.environ) -> str:
    return _own_folder(variables, "XDG_STATE_HOME", ".local/state")


def _own_folder(variables: Mapping[str, str], name: str, usual: str) -> str:
    given, home = variables.get(name, ""), variables.get("HOME") or os.path.expanduser("~")
    return os.path.join(given if os.path.isabs(given) else os.path.join(home, usual), "netjail")


def made_folder(path: str) -> str:
    """Returns its real path. Raises PolicyError for a planted link."""
    found = (resolver := Resolver()).find(path)
    resolver.refuse_planted_link(found, f"netjail's folder {printable(path)}")
    for each in reversed([*ancestors(found.path)]):
        if not resolver.look(each).mode:
            with suppress(FileExistsError), held(open_exactly(os.path.dirname(each))) as parent:
                os.mkdir(os.path.basename(each), 0o700, dir_fd=parent)
    return found.path


def stored_folder(name: str) -> str:
    """One in the state folder, made if need be. All that lies there is taken for netjail's own."""
    resolver = Resolver()
    state, home = (resolver.find(x).path for x in (state_folder(), os.path.expanduser("~")))
    here = working_folder()
    # To stand in ~/.local makes it no project.
    is_named_here = is_within(state, here) and not is_within(state, f"{home}/.local")
    for project in filter(None, (resolver.checkout_of(state), here * is_named_here)):
        if not is_within(home, project):
            raise SetupError(
                f"netjail's state folder lies in {printable(project)}, where a checkout may have "
                "filled it; set XDG_STATE_HOME to a folder elsewhere"
            )
    return made_folder(os.path.join(state_folder(), name))


@contextmanager
def reported(action: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # the reader has seen enough
        raise
    except OSError as error:
        subject = f"{printable(str(error.filename))}: " if error.filename else ""
        fix = "make room" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "put that right"
        raise SetupError(
            f"cannot {action}: {subject}{error.strerror}; {fix}, and try again"
        ) from None


def remove(path: str) -> None:
    """With all that is in it, however deep or closed. `shutil` can do neither."""
    for command in ["rm", "-rf"], ["chmod", "-R", "u+rwX"], ["rm", "-rf"]:
        if os.path.lexists(path):
            subprocess.run([*command, "--", path], env={"PATH": SYSTEM_PATH}, capture_output=True)
    if os.path.lexists(path):
        raise OSError(errno.EBUSY, "it cannot be removed", path)


class Folder:
    """Each path starts with a slash, which stands for this folder."""

    def __init__(self, root: str) -> None:
        self.root = root.rstrip("/")

    def status(self, path: str) -> os.stat_result | None:
        try:
            with held(open_exactly(self.root + path)) as place:
                return os.fstat(place)
        except OSError as error:
            if error.errno in (*NOTHING_THERE, errno.ELOOP):
                return None
            raise

    def is_folder(self, path: str) -> bool:
        return bool((status := self.status(path)) and stat.S_ISDIR(status.st_mode))

    @contextmanager
    def parent(self, path: str) -> Iterator[tuple[int, str]]:
        folder, name = os.path.split(path)
        with held(open_exactly(f"{self.root}{folder}/.")) as place:
            yield place, name

    def open(self, path: str) -> BinaryIO:
        """For a link, its text is the content."""
        with self.parent(path) as (folder, name):
            return open_content(name, folder)

    def names(self, path: str) -> dict[str, os.stat_result]:
        found = {}
        with self.parent(f"{path}/.") as (place, _), held(os.open(".", _READ, dir_fd=place)) as it:
            for name in os.listdir(it):
                with suppress(FileNotFoundError):
                    found[name] = os.lstat(name, dir_fd=it)
        return found

    def walk(self, top: str, enters: Callable[[str], bool]) -> Iterator[tuple[str, os.stat_result]]:
        """All but the folders that it enters. What a jail has closed to its owner is opened."""
        ahead = [(top, status)] if (status := self.status(top)) else []
        while ahead:
            path, status = ahead.pop()
            if self._has_opened(path, status):
                status = self.status(path) or status
            if stat.S_ISDIR(status.st_mode) and enters(path):
                with suppress(FileNotFoundError):  # the jail may still run
                    ahead += ((f"{path}/{x}", y) for x, y in self.names(path).items())
            else:
                yield path, status

    def make_folder(self, path: str) -> None:
        """Whatever else has one of the names is set aside."""
        for each in reversed([*ancestors(path)][:-1]):
            self.make_place(each, is_folder=True)

    def make_place(self, path: str, is_folder: bool) -> None:
        status, is_right = self.status(path), stat.S_ISDIR if is_folder else stat.S_ISREG
        if status and is_right(status.st_mode):
            self._has_opened(path, status, needed=0o700 if is_folder else 0)
            return
        self.set_aside(path)
        with self.parent(path) as (folder, name), suppress(FileExistsError):
            if is_folder:
                os.mkdir(name, dir_fd=folder)
            else:
                os.close(os.open(name, os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder))

    def set_aside(self, path: str) -> None:
        with self.parent(path) as (folder, name), suppress(FileNotFoundError):
            other = f"{name[:200]}.netjail-{os.urandom(4).hex()}"
            os.rename(name, other, src_dir_fd=folder, dst_dir_fd=folder)

    def write(self, path: str, data: bytes, mode: int = 0o600) -> None:
        self.make_folder(os.path.dirname(path))
        if self.is_folder(path):
            self.set_aside(path)
        with self.replacing(path, mode) as file:
            file.write(data)

    @contextmanager
    def replacing(self, path: str, mode: int) -> Iterator[BinaryIO]:
        """The path has the old content or the new, whatever happens."""
        with self._beside(path) as (folder, new):
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(new, flags, mode, dir_fd=folder), "wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())

    def link(self, path: str, target: bytes) -> None:
        with self._beside(path) as (folder, new):
            os.symlink(target, new, dir_fd=folder)

    def unlink(self, path: str) -> None:
        with suppress(FileNotFoundError), self.parent(path) as (folder, name):
            os.unlink(name, dir_fd=folder)

    def sync(self, path: str) -> None:
        """So that the names in that folder outlast a crash, if it can be read."""
        with (
            suppress(PermissionError),
            self.parent(f"{path}/.") as (place, _),
            held(os.open(".", _READ, dir_fd=place)) as folder,
        ):
            os.fsync(folder)

    def remove_if_empty(self, path: str) -> bool:
        with suppress(OSError), self.parent(path) as (folder, name):
            os.rmdir(name, dir_fd=folder)
            return True
        return False

    @contextmanager
    def _beside(self, path: str) -> Iterator[tuple[int, str]]:
        """The name is always the same, so a second try clears away what the first has left."""
        with self.parent(path) as (folder, name):
            new = f".{name[:50]}.netjail-new"
            if self.is_folder(spare := f"{os.path.dirname(path)}/{new}"):
                self.set_aside(spare)
            self.unlink(spare)
            try:
                yield folder, new
                os.rename(new, name, src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                self.unlink(spare)

    def _has_opened(self, path: str, status: os.stat_result, needed: int = 0o400) -> bool:
        needed |= 0o100 * stat.S_ISDIR(status.st_mode)
        is_plain = stat.S_ISDIR(status.st_mode) or stat.S_ISREG(status.st_mode)
        if not self.root or not is_plain or status.st_mode & needed == needed:
            return False
        with held(open_exactly(self.root + path)) as place:
            if os.path.samestat(status, os.fstat(place)):
                os.chmod(f"/proc/self/fd/{place}", stat.S_IMODE(status.st_mode) | needed)
        return True


def open_content(name: str, folder: int) -> BinaryIO:
    try:
        descriptor = os.open(name, _READ, dir_fd=folder)
    except OSError as error:
        if error.errno != errno.ELOOP:
            raise
        return io.BytesIO(os.readlink(os.fsencode(name), dir_fd=folder))
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "it is not a regular file", name)
    return open(descriptor, "rb")
