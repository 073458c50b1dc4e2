"""The policy and the log: read-only in the jail, and checked at exit.

Renaming a parent folder gets round a read-only mount, and that can only be detected.
"""

import os
from collections.abc import Iterable

from netjail.errors import SetupError
from netjail.text import printable

_DESCRIPTOR_PATHS = ("/dev/fd/", "/dev/std", "/proc/")


class GuardedFiles:
    def __init__(self, policies: Iterable[str], log: str | None) -> None:
        roles = dict.fromkeys(policies, "policy") | ({log: "log"} if log else {})
        self._files = {
            _lasting_path(path): (role, os.stat(path))
            for path, role in roles.items()
            if os.path.isfile(path)
        }
        self._files = {path: found for path, found in self._files.items() if os.path.exists(path)}
        self.paths = [os.path.realpath(path) for path in self._files]

    def check(self) -> None:
        for path, (role, before) in self._files.items():
            if not (os.path.exists(path) and os.path.samestat(before, os.stat(path))):
                raise SetupError(
                    f"the {role} {printable(path)} was moved or replaced during the run; do not "
                    "trust what is there now, and keep it where the command cannot write"
                )


def _lasting_path(path: str) -> str:
    is_descriptor = path.startswith(_DESCRIPTOR_PATHS)
    return os.path.realpath(path) if is_descriptor else os.path.join(os.getcwd(), path)
