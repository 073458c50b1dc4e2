"""What a jail could do to a path if its ceiling were its only policy. In doubt, it could not."""

import os
import pwd
import stat
import subprocess
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path

from netjail.errors import SetupError
from netjail.host.files.entries import Entry
from netjail.host.files.in_run import is_in_run
from netjail.host.files.layout import SHOWN
from netjail.host.files.view import FileView
from netjail.jail.messages import Access
from netjail.linux.lookup import look_up, way_to
from netjail.linux.mounts import is_within
from netjail.text import printable


class CeilingReach:
    def __init__(self, view: FileView, environment: Mapping[str, str]) -> None:
        self.view = view
        self._uid = view.reach.uid
        kept = view.kept_in_run(environment).real_paths
        made = filter(view.will_make, view.entries)
        self._made_anyway = {stop for entry in made for stop in way_to(entry.path)}
        self._seen_in_run = [x for x in kept if os.path.exists(x) or x in self._made_anyway]
        self._may_search = cache(partial(_may_search, self._uid))

    def access_at(self, path: str) -> Access:
        if is_in_run(path) and not any(is_within(path, x) for x in self._seen_in_run):
            return Access.OWN  # every jail has a /run of its own
        return self.view.layout.access_at(path) if self._user_gets_to(path) else Access.HIDE

    def exceeded_by(self, view: FileView) -> list[str]:
        """The paths that a view opens further than the ceiling does."""
        own = self.view.layout
        granted = {
            x: Access.READ_ONLY for x in view.kept_visible if own.access_at(x) != Access.HIDE
        }
        granted |= {path: own.listed[path] for path in own.openings()}
        opened = {path: view.layout.listed[path] for path in view.layout.openings()}
        return [
            path
            for path, access in opened.items()
            if access in SHOWN and access < granted.get(path, self.access_at(path))
        ]

    def shows(self, path: str) -> bool:
        """Also each link on the way, since a jail is shown those of a listed path."""
        links = look_up(path).links
        is_in_sight = all(self.access_at(x) in SHOWN for x in (os.path.realpath(path), *links))
        return is_in_sight or path in self.view.shown_paths

    def lets_write(self, entry: Entry) -> bool:
        return self.access_at(entry.place()) == Access.WRITE and self.lets_make(entry)

    def lets_make(self, entry: Entry) -> bool:
        """netjail makes a missing folder with its own rights, and every folder on the way to it."""
        missing = {stop for stop in way_to(entry.path) if not os.path.lexists(stop)}
        return not entry.is_folder or all(map(self._could_make, missing - self._made_anyway))

    def _could_make(self, path: str) -> bool:
        is_the_kernels = path.startswith(("/sys/", "/dev/")) and not path.startswith("/dev/shm/")
        if is_the_kernels or self.access_at(path) != Access.WRITE:
            return False
        parent = os.path.dirname(path)  # if that is missing too, it is judged by itself
        if _holds_only_sockets(parent):  # so a jail gets an empty folder in its place
            return False
        if self._uid == os.geteuid() or not os.path.exists(parent):
            return True
        return os.stat(parent).st_uid == self._uid

    def _user_gets_to(self, path: str) -> bool:
        """Under `--user`, root mounts a listed path, even one that the user cannot get to."""
        if self._uid in (0, os.geteuid()):
            return True
        start = os.getcwd() if is_within(path, os.getcwd()) else "/"
        folders = (x for x in map(str, reversed(Path(path).parents)) if is_within(x, start))
        hosts = (x for x in folders if self.view.layout.access_at(x) in SHOWN and os.path.isdir(x))
        return all(map(self._may_search, hosts))


def _holds_only_sockets(folder: str) -> bool:
    try:
        modes = [path.lstat().st_mode for path in Path(folder).iterdir()]
    except OSError:  # a jail does not cover such a folder either
        return False
    return bool(modes) and all(map(stat.S_ISSOCK, modes))


def _may_search(uid: int, folder: str) -> bool:
    """The kernel is asked, since the mode does not show what an ACL says of one user."""
    user = pwd.getpwuid(uid)
    try:
        trial = subprocess.run(
            ["/bin/sh", "-c", "test -x . && echo yes"],  # a status is lost if SIGCHLD is ignored
            cwd=folder,  # root enters it, so the folders above do not count
            user=uid,
            group=user.pw_gid,
            extra_groups=os.getgrouplist(user.pw_name, user.pw_gid),
            env={},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
        return trial.stdout == b"yes\n" or os.stat(folder).st_uid == uid  # an owner can chmod
    except OSError as error:
        raise SetupError(
            f"cannot find out whether {user.pw_name} may enter {printable(folder)} "
            f"({error.strerror}); with --ceiling, --user needs /bin/sh, and root must get in there"
        ) from None
