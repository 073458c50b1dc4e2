"""The policy and the log: read-only in the jail, and watched from outside.

A rename from outside drops a read-only mount. The new file is covered at once, and the user is told
if the jail may have been quicker. A rename that the jail itself could have made fails the run.
"""

import os
from collections.abc import Callable, Collection

from netjail.errors import SetupError
from netjail.host.files.guarded_file import GuardedFile
from netjail.host.files.reach import Reach
from netjail.host.files.watching import MAX_COVERS
from netjail.host.jail_handle import JailHandle
from netjail.jail.messages import Access, Layer
from netjail.linux.mounts import with_aliases

_DESCRIPTOR_PATHS = ("/dev/fd/", "/dev/std", "/proc/")


class GuardedFiles:
    def __init__(self, reach: Reach, say: Callable[[str], None]) -> None:
        self.hidden: Collection[str] = ()  # those that the jail must not even read
        self._reach = reach
        self._say = say
        self._files: dict[str, GuardedFile] = {}
        self._covers = 0
        self._announced: set[GuardedFile] = set()

    @property
    def paths(self) -> list[str]:
        return [file.first_path for file in self._files.values()]

    def add(self, path: str, role: str) -> GuardedFile | None:
        """None for what needs no guard, such as a pipe."""
        path = _lasting_path(path)
        if os.path.isfile(path):
            self._files[path] = GuardedFile(path, role, self._reach)
        return self._files.get(path)

    def paths_to_watch(self) -> set[str]:
        names = [*self.paths, *self._files]
        return {*names, *map(os.path.dirname, names)}

    def look(self, jail: JailHandle) -> None:
        for file in self._files.values():
            file.count_links()
            if not file.is_in_place():
                self._cover_again(file, jail)

    def finish(self) -> str | None:
        """Returns why the files cannot be trusted, now that the run is over."""
        for file in self._files.values():
            if file.is_suspect():
                return (
                    f"{file} was moved or replaced during the run; do not "
                    "trust what is there now, and keep it where the command cannot write"
                )
            if file.may_have_changed_by_a_link():
                return (
                    f"{file} changed during the run, and had a hard link that the command may "
                    "have written to; review it, and replace it with a copy"
                )
            if not file.is_in_place() and os.path.lexists(file.path):
                self._announce(file, "was replaced from outside")
        return None

    def _cover_again(self, file: GuardedFile, jail: JailHandle) -> None:
        if not os.path.isfile(file.path):
            return  # nothing has taken its place yet
        self._covers += 1
        if self._covers > MAX_COVERS:
            raise SetupError(f"{file} was replaced {MAX_COVERS:,} times; keep it elsewhere")
        try:
            file.hold_successor()
            access = Access.HIDE if file.path in self.hidden else Access.READ_ONLY
            jail.cover_again([Layer(path, access) for path in with_aliases([file.path])])
        except (OSError, SetupError) as error:
            if file.is_in_place():  # or it was replaced once more, and the next look will tell
                raise SetupError(f"{file} was replaced: {error}; run it again") from None
            return
        ending = "; this run will end with status 125" if file.is_suspect() else ""
        self._announce(file, "was moved or replaced, and is covered again", ending)

    def _announce(self, file: GuardedFile, what: str, ending: str = "") -> None:
        if file.is_exposed() and file not in self._announced:
            self._announced.add(file)
            self._say(
                f"{file} {what}; the command may have opened it first, and could then go on "
                f"writing to it, so review it after the run{ending}"
            )


def _lasting_path(path: str) -> str:
    is_descriptor = path.startswith(_DESCRIPTOR_PATHS)
    return os.path.realpath(path) if is_descriptor else os.path.join(os.getcwd(), path)
