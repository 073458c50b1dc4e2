"""What the jail's user can do to a path. In doubt, it can."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from netjail.linux.lookup import look_up, way_to


class Reach(NamedTuple):
    uid: int
    can_lift_covers: bool  # from a mount namespace of its own
    is_left_writable: Callable[[str], bool] = lambda real_path: True  # by the policy's `files`

    def can_write(self, path: str) -> bool:
        try:
            status, is_read_only = os.stat(path), os.statvfs(path).f_flag & os.ST_RDONLY
        except OSError:
            return False  # it is not there, so its folder decides
        if is_read_only or not self.is_left_writable(os.path.realpath(path)):
            return False
        # The group's bit also shows what an ACL may grant.
        is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        return bool(self.uid in (0, status.st_uid) or is_shared)

    def can_redirect(self, path: str) -> bool:
        """Whether it can make the path lead to another file."""
        return any(map(self.can_replace, way_to(path)))

    def replaceable_links(self, path: str) -> list[str]:
        return list(filter(self.can_replace, look_up(path).links))

    def can_replace(self, stop: str) -> bool:
        parent = os.path.dirname(stop)
        with suppress(OSError):
            folder, own = os.stat(parent), os.lstat(stop)
            if folder.st_mode & stat.S_ISVTX and self.uid not in (0, folder.st_uid, own.st_uid):
                return False
        return self.can_write(parent)
