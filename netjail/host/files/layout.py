"""What the jail can do at each path. Every path here is real."""

import errno
import os
import pwd
import stat
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from copy import copy
from functools import cache

from netjail.errors import PolicyError
from netjail.jail.messages import Access
from netjail.linux.caller import acting_as
from netjail.linux.mounts import (
    aliases_of,
    is_within,
    masked_views,
    mount_table,
    moved,
    second_views,
)
from netjail.linux.paths import NOTHING_THERE, Found, ancestors, near, working_folder
from netjail.text import printable

SHOWN = (Access.WRITE, Access.READ_ONLY)  # the jail sees the host's own files there


class Layout:
    def __init__(self, uid: int, sees: Callable[[str], bool] = lambda path: True) -> None:
        """To the jail's rights, what a ceiling hides is missing. So no answer tells of it."""
        self.uid = uid  # the jail's
        self._sees = sees
        self.listed: dict[str, Access] = {}
        # Other users' folders that keep us from a protected file. Their owners may open them.
        self.closed: set[str] = set()
        self._table = mount_table()
        self.views_of = cache(self._views_of)

    def copy(self) -> "Layout":
        other = copy(self)
        other.listed = dict(self.listed)
        return other

    def add(self, path: str, access: Access) -> None:
        """Of two entries for one path, the stricter wins."""
        self.listed[path] = max(access, self.listed.get(path, access))

    def access_at(self, path: str) -> Access:
        return next((self.listed[x] for x in ancestors(path) if x in self.listed), Access.WRITE)

    def around(self, path: str) -> Access:
        """What the access would be with no entry for this very path."""
        return Access.WRITE if path == "/" else self.access_at(os.path.dirname(path))

    def shows(self, path: str) -> bool:
        return self.access_at(path) in SHOWN

    def unseen(self) -> list[str]:
        return [path for path, access in self.listed.items() if access not in SHOWN]

    def shows_all_of(self, folder: str) -> bool:
        return all(self.shows(x) for x in (folder, *self.listed) if is_within(x, folder))

    def is_in_sight(self, path: str) -> bool:
        """Whether it is shown, or lies on the way to what is."""
        return any(self.shows(x) for x in (path, *self.listed) if is_within(x, path))

    def names_of(self, path: str) -> list[str]:
        return [name for part, name in self.views_of(path) if part == path]

    def masked_views_of(self, path: str) -> list[tuple[str, str]]:
        views = set(masked_views(path, self._table)) - set(self.views_of(path))
        return [each for each in sorted(views) if self._is_reachable(*each)]

    # ---- With the user's own rights. In doubt, the jail can. ----

    def as_the_user(self) -> AbstractContextManager[None]:
        if self.uid in (0, os.geteuid()):
            return nullcontext()
        user = pwd.getpwuid(self.uid)
        return acting_as(self.uid, user.pw_gid, os.getgrouplist(user.pw_name, user.pw_gid))

    def can_write(self, path: str) -> bool:
        """Under any name that a mount gives it."""
        names = self.names_of(path)
        return any(self.access_at(x) == Access.WRITE and self.user_can_write(x) for x in names)

    def can_write_in(self, folder: str) -> bool:
        """Whoever owns it, since it may hold files of this user's."""
        writable = [x for x, access in self.listed.items() if access == Access.WRITE]
        return any(
            self.access_at(name) == Access.WRITE or any(is_within(x, name) for x in writable)
            for _, name in self.views_of(folder)
        )

    def user_can_write(self, path: str) -> bool:
        try:
            is_read_only = os.statvfs(self._near(path)).f_flag & os.ST_RDONLY
        except OSError:  # it is not there, so its folder decides, unless netjail makes it
            return any(is_within(x, path) for x, y in self.listed.items() if y == Access.WRITE)
        return not is_read_only and self.user_has_rights(path)

    def user_has_rights(self, path: str) -> bool:
        """To write, on whichever mount."""
        with suppress(OSError):
            status = os.stat(self._near(path))
            # The group's bit also shows what an ACL may grant.
            is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
            return bool(self.uid in (0, status.st_uid) or is_shared)
        return True

    def could_open(self, closed: str) -> str | None:
        """The folder that keeps us from a path, if the jail could give it another mode."""
        folder = _nearest_that_exists(closed)
        return folder if os.lstat(near(folder)).st_uid == self.uid else None

    def shut_out(self, path: str) -> None:
        self.closed.add(_nearest_that_exists(path))

    def can_redirect(self, found: Found) -> bool:
        """Whether it could make the path lead to another file, or to none."""
        # Even in a sticky folder it could take the last name, once the host has freed that.
        return any(map(self.can_change, found.way)) or self.can_write(os.path.dirname(found.path))

    def can_change(self, stop: str) -> bool:
        """By putting something else in its place, or by closing it."""
        with suppress(OSError):
            own = os.lstat(self._near(stop))
            if stat.S_ISDIR(own.st_mode) and self.uid in (0, own.st_uid) and self.can_write(stop):
                return True
        parent = os.path.dirname(stop)
        if not self.can_write(parent):
            return False
        with suppress(OSError):
            folder, own = os.stat(self._near(parent)), os.lstat(self._near(stop))
            return not folder.st_mode & stat.S_ISVTX or self.uid in (0, folder.st_uid, own.st_uid)
        return True

    def _near(self, path: str) -> str:
        """The empty path names nothing."""
        return near(path) if self._sees(path) else ""

    def _views_of(self, path: str) -> list[tuple[str, str]]:
        """The path and its parts, with each name. If it is missing, those that it will have."""
        there, table = _nearest_that_exists(path), self._table
        if there == path or _is_a_closed_folder(there):
            others = list(second_views(path, table))
        else:
            others = [(path, moved(path, there, x)) for x in aliases_of(there, table)]
        return [(path, path), *(each for each in others if self._is_reachable(*each))]

    def _is_reachable(self, path: str, alias: str) -> bool:
        """Raises PolicyError if the jail could get there, and we cannot."""
        try:
            os.lstat(near(alias))
        except OSError as error:
            if error.errno == errno.EACCES and not self.could_open(alias):
                if is_within(working_folder(), alias):
                    raise PolicyError(
                        f"the working folder lies in a second mount of {printable(path)}, beneath "
                        "a closed folder; start netjail elsewhere"
                    ) from None
                self.shut_out(alias)
                return False
            if error.errno not in NOTHING_THERE:
                raise PolicyError(
                    f"a second mount may show {printable(path)} at {printable(alias)}, which "
                    f"cannot be looked at ({error.strerror}); put that right, or unmount it"
                ) from None
        return True


def _is_a_closed_folder(path: str) -> bool:
    return os.path.isdir(near(path)) and not os.access(near(path), os.X_OK)


def _nearest_that_exists(path: str) -> str:
    return next(x for x in ancestors(path) if os.path.lexists(near(x)))
