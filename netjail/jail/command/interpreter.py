"""Keeps a command from becoming netjail's own interpreter, as that lies on the host's mount.

Until its exec, a command's process is a fork of netjail, so its /proc/self/exe leads round every
cover. A link or a `#!` line that names it would hand that file to the jail.
"""

import errno
import os
import re
import stat
from contextlib import suppress

from netjail.linux import calls, trees
from netjail.linux.paths import held

EXE = "/proc/self/exe"
_MAX_SCRIPTS, _HEADER_BYTES = 5, 256  # as in the kernel
_SHEBANG = re.compile(rb"#![ \t]*([^ \t\n\0]+)[ \t]*([^\n\0]*)")


class Interpreter:
    def __init__(self, real_path: str, uid: int, execveat: int) -> None:
        """Made in the jail's view, by a process that can still mount. `uid` is the jail's."""
        self._status, self._execveat = os.stat(EXE), execveat
        self._is_hidden, is_read_only = True, False
        with suppress(OSError):
            self._is_hidden = not os.path.samestat(os.stat(real_path), self._status)
            is_read_only = trees.is_read_only(real_path) and not trees.is_read_only(EXE)
        is_shared = self._status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        has_rights = uid in (0, self._status.st_uid) or is_shared
        is_at_risk = self._is_hidden or (is_read_only and has_rights)
        # A folder that no command can get to. It is None if the jail would gain nothing.
        self.names = trees.empty_folder() if is_at_risk else None

    def execve(self, path: str, arguments: list[str], environment: dict[str, str]) -> None:
        """Each file is opened once, and what was looked at is what runs."""
        if self.names is None:
            os.execve(path, arguments, environment)
        name = os.path.basename(path)
        for _ in range(_MAX_SCRIPTS + 1):
            with held(os.open(path, os.O_PATH)) as file:
                # The kernel refuses a script whose path closes at the exec, so that is ours to do.
                with suppress(FileNotFoundError):
                    self._run(file, self.names, name, arguments, environment)
                with open(f"/proc/self/fd/{file}", "rb") as script:
                    line = _SHEBANG.match(script.read(_HEADER_BYTES - 1))
            if not line:
                raise FileNotFoundError(errno.ENOENT, "")
            words = [os.fsdecode(x) for x in (line[1], line[2].rstrip(b" \t")) if x]
            path, arguments = words[0], [*words, path, *arguments[1:]]
        raise OSError(errno.ELOOP, "")

    def _run(
        self, file: int, names: int, name: str, arguments: list[str], environment: dict[str, str]
    ) -> None:
        is_ours = os.path.samestat(os.fstat(file), self._status)
        if is_ours and (self._is_hidden or not trees.is_read_only(file)):
            raise PermissionError(errno.EACCES, "")
        # The process is named after the last part of the path, so it goes through a link.
        with suppress(FileExistsError):
            os.mkdir(str(file), dir_fd=names)
        os.chmod(str(file), 0o700, dir_fd=names)
        with suppress(FileExistsError):
            os.symlink(f"/proc/self/fd/{file}", f"{file}/{name}", dir_fd=names)
        variables = [f"{key}={value}" for key, value in environment.items()]
        calls.execute_at(self._execveat, names, f"{file}/{name}", arguments, variables)
