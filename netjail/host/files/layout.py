"""What the jail can do at each path. Every path here is real."""

import os
import stat
from contextlib import suppress

from netjail.jail.messages import Access
from netjail.linux.mounts import is_within, moved
from netjail.linux.paths import Found, ancestors

SHOWN = (Access.WRITE, Access.READ_ONLY)  # the jail sees the host's own files there


class Layout:
    def __init__(self, uid: int) -> None:
        self.uid = uid  # the jail's
        self.listed: dict[str, Access] = {}
        self.writable_aliases: list[tuple[str, str]] = []  # (a writable path, its alias)

    def copy(self) -> "Layout":
        other = Layout(self.uid)
        other.listed, other.writable_aliases = dict(self.listed), list(self.writable_aliases)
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

    # ---- With the user's own rights. In doubt, the jail can. ----

    def can_write(self, path: str) -> bool:
        return self.is_left_writable(path) and self.user_can_write(path)

    def user_can_write(self, path: str) -> bool:
        try:
            status, is_read_only = os.stat(path), os.statvfs(path).f_flag & os.ST_RDONLY
        except OSError:  # it is not there, so its folder decides, unless netjail makes it
            return self.listed.get(path) == Access.WRITE
        # The group's bit also shows what an ACL may grant.
        is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        return not is_read_only and bool(self.uid in (0, status.st_uid) or is_shared)

    def could_open(self, closed: str) -> str | None:
        """The folder that keeps us from a path, if the jail could give it another mode."""
        folder = next(x for x in ancestors(closed) if os.path.lexists(x))
        return folder if os.lstat(folder).st_uid == self.uid else None

    def can_redirect(self, found: Found) -> bool:
        """Whether it could make the path lead to another file."""
        return any(map(self.can_replace, found.way))

    def can_replace(self, stop: str) -> bool:
        parent = os.path.dirname(stop)
        if not self.can_write(parent):
            return False
        with suppress(OSError):
            folder, own = os.stat(parent), os.lstat(stop)
            return not folder.st_mode & stat.S_ISVTX or self.uid in (0, folder.st_uid, own.st_uid)
        return True

    def is_left_writable(self, path: str) -> bool:
        """Under this name, or through a mount that shows it in a writable folder."""
        names = (
            moved(path, alias, x) for x, alias in self.writable_aliases if is_within(path, alias)
        )
        return any(self.access_at(name) == Access.WRITE for name in (path, *names))
