"""The policy and the log: read-only in the jail, and watched from outside.

A save by renaming drops a read-only mount, and renaming a parent folder gets round it. The new file
is covered at once, but the jail may have been quicker, so the run fails at its end all the same.
"""

import asyncio
import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from hashlib import sha256

from netjail.errors import SetupError
from netjail.host.jail_handle import JailHandle
from netjail.linux import calls
from netjail.linux.mounts import with_aliases
from netjail.text import printable

MAX_COVERS = 1000
_MAX_POLICY_BYTES = 16 * 1024 * 1024  # more than any that loads
_LOOK_SECONDS = 0.5  # inotify misses a renamed parent, and the user may have no instance left
_BUSY_PAUSE_SECONDS = 0.005
_DESCRIPTOR_PATHS = ("/dev/fd/", "/dev/std", "/proc/")


class _File:
    def __init__(self, path: str, role: str) -> None:
        self.path = path
        self.role = role
        self.first_path = os.path.realpath(path)
        self.was_replaced = False
        self._had_another_name = False
        self._held = os.open(path, os.O_PATH)  # or the next file could get its inode number
        self._first_digest = self._digest()

    def is_in_place(self) -> bool:
        with suppress(OSError):
            return os.path.samestat(os.fstat(self._held), os.stat(self.path))
        return False

    def hold_successor(self) -> None:
        successor = os.open(self.path, os.O_PATH)
        os.close(self._held)
        self._held = successor

    def count_links(self) -> None:
        self._had_another_name |= os.fstat(self._held).st_nlink > 1

    def may_have_changed_by_a_link(self) -> bool:
        """A mount covers one name of a file, and its other names cannot be found."""
        self.count_links()
        return self._had_another_name and self._digest() != self._first_digest

    def _digest(self) -> bytes | None:
        """None for the log, which always changes, and for a policy that cannot be read."""
        if self.role == "policy":
            with suppress(OSError), open(f"/proc/self/fd/{self._held}", "rb") as file:
                return sha256(file.read(_MAX_POLICY_BYTES)).digest()
        return None

    def __str__(self) -> str:
        return f"the {self.role} {printable(self.path)}"


class GuardedFiles:
    def __init__(self, policies: Iterable[str], log: str | None) -> None:
        roles = dict.fromkeys(policies, "policy") | ({log: "log"} if log else {})
        lasting = {_lasting_path(path): role for path, role in roles.items()}
        self._files = [_File(path, role) for path, role in lasting.items() if os.path.isfile(path)]
        self.paths = [file.first_path for file in self._files]
        self._covers = 0
        self._announced: set[_File] = set()

    async def watch(
        self, jail: JailHandle, hidden: Collection[str], say: Callable[[str], None]
    ) -> None:
        """Runs until it is cancelled. Raises SetupError if a new file cannot be covered."""
        if not self._files:
            return
        loop, stirred = asyncio.get_running_loop(), asyncio.Event()

        def on_change(changes: int) -> None:
            os.read(changes, 64 * 1024)
            stirred.set()

        with suppress(OSError):
            names = [*self.paths, *(file.path for file in self._files)]
            changes = calls.watch({*names, *map(os.path.dirname, names)})
            loop.add_reader(changes, on_change, changes)
        while True:
            for file in self._files:
                file.count_links()
                if not file.is_in_place():
                    self._cover_again(file, jail, file.path in hidden, say)
            await asyncio.sleep(_BUSY_PAUSE_SECONDS)
            with suppress(TimeoutError):
                await asyncio.wait_for(stirred.wait(), _LOOK_SECONDS)
            stirred.clear()

    def complaint(self) -> str | None:
        """Why the files cannot be trusted, now that the run is over."""
        for file in self._files:
            if file.was_replaced or not file.is_in_place():
                return (
                    f"{file} was moved or replaced during the run; do not "
                    "trust what is there now, and keep it where the command cannot write"
                )
            if file.may_have_changed_by_a_link():
                return (
                    f"{file} changed during the run, and had a hard link that the command may "
                    "have written to; review it, and replace it with a copy"
                )
        return None

    def _cover_again(
        self, file: _File, jail: JailHandle, must_hide: bool, say: Callable[[str], None]
    ) -> None:
        if not os.path.isfile(file.path):
            return  # nothing has taken its place yet
        file.was_replaced = True
        self._covers += 1
        if self._covers > MAX_COVERS:
            raise SetupError(f"{file} was replaced {MAX_COVERS:,} times; keep it elsewhere")
        try:
            file.hold_successor()
            jail.cover_again(with_aliases([file.path]), must_hide)
        except (OSError, SetupError) as error:
            if file.is_in_place():  # or it was replaced once more, and the next look will tell
                raise SetupError(f"{file} was replaced: {error}; run it again") from None
            return
        if file not in self._announced:
            self._announced.add(file)
            say(
                f"{file} was moved or replaced, and is covered again; the command may have "
                "written to it first, so review it; this run will end with status 125"
            )


def _lasting_path(path: str) -> str:
    is_descriptor = path.startswith(_DESCRIPTOR_PATHS)
    return os.path.realpath(path) if is_descriptor else os.path.join(os.getcwd(), path)
