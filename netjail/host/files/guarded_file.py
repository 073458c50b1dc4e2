"""One policy or log: which file is at its path, and who could have put it there."""

import os
from contextlib import suppress
from hashlib import sha256

from netjail.host.files.reach import Reach
from netjail.text import printable

_MAX_POLICY_BYTES = 16 * 1024 * 1024  # more than any that loads


class GuardedFile:
    def __init__(self, path: str, role: str, reach: Reach) -> None:
        self.path = path
        self.role = role
        self.first_path = os.path.realpath(path)
        self._reach = reach
        self._was_within_reach = reach.can_redirect(path)
        self._was_suspect = False
        self._had_another_name = False
        self._folder = os.open(os.path.dirname(self.first_path), os.O_PATH)
        self._held = os.open(path, os.O_PATH)  # or the next file could get its inode number
        self._first_digest = self._digest()

    def is_in_place(self) -> bool:
        return is_at(self._held, self.path)

    def is_suspect(self) -> bool:
        """Whether the jail may have moved it, now or earlier."""
        return self._was_suspect or (not self.is_in_place() and self._could_jail_move_it())

    def is_exposed(self) -> bool:
        """Whether the jail could write a new file at the path before that is covered."""
        return self._is_within_reach() or self._reach.can_write(self.path)

    def hold_successor(self) -> None:
        successor = os.open(self.path, os.O_PATH)
        os.close(self._held)
        self._held = successor
        self._was_suspect |= self._could_jail_move_it()

    def open_successor(self, flags: int) -> int:
        """Only for a file that is not suspect. The jail cannot lead this to any other folder."""
        if not self._is_within_reach():
            return os.open(self.path, flags, 0o600)
        name = os.path.basename(self.first_path)
        return os.open(name, flags | os.O_NOFOLLOW, 0o600, dir_fd=self._folder)

    def count_links(self) -> None:
        self._had_another_name |= os.fstat(self._held).st_nlink > 1

    def may_have_changed_by_a_link(self) -> bool:
        """A mount covers one name of a file, and its other names cannot be found."""
        self.count_links()
        return self._had_another_name and self._digest() != self._first_digest

    def _could_jail_move_it(self) -> bool:
        """It cannot rename a file that is covered. It must go by a folder or a symbolic link."""
        is_detour = self._reach.can_lift_covers or not self._has_its_folder()
        return is_detour and self._is_within_reach()

    def _is_within_reach(self) -> bool:
        return self._was_within_reach or self._reach.can_redirect(self.path)

    def _has_its_folder(self) -> bool:
        is_same_path = os.path.realpath(self.path) == self.first_path
        return is_same_path and is_at(self._folder, os.path.dirname(self.first_path))

    def _digest(self) -> bytes | None:
        """None for the log, which always changes, and for a policy that cannot be read."""
        if self.role == "policy":
            with suppress(OSError), open(f"/proc/self/fd/{self._held}", "rb") as file:
                return sha256(file.read(_MAX_POLICY_BYTES)).digest()
        return None

    def __str__(self) -> str:
        return f"the {self.role} {printable(self.path)}"


def is_at(descriptor: int, path: str) -> bool:
    with suppress(OSError):
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    return False
