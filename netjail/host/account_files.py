"""Copies of the system files that would otherwise stop ssh, and its like, from starting."""

import glob
import os
import pwd
import re
from contextlib import suppress

from netjail.linux.system_files import read_system_file

_SSH_FOLDER = "/etc/ssh"


def jail_files(uid: int) -> dict[str, str]:
    return _passwd(uid) | ({} if os.geteuid() == 0 else _ssh_configuration())


def _passwd(uid: int) -> dict[str, str]:
    """A user from LDAP or systemd is known only to a daemon that the jail cannot reach."""
    text = read_system_file("/etc/passwd")
    if not re.search(rf"(?m)^[^:]*:[^:]*:{uid}:", text):
        with suppress(KeyError):
            return {"/etc/passwd": f"{':'.join(map(str, pwd.getpwuid(uid)))}\n{text}"}
    return {}


def _ssh_configuration() -> dict[str, str]:
    """Without root, root's files show as nobody's, and ssh refuses to include such a file."""
    main = f"{_SSH_FOLDER}/ssh_config"
    copies: dict[str, str] = {}
    unread = [main]
    while unread:
        path = unread.pop()
        if path not in copies and os.path.isfile(path) and os.access(path, os.R_OK):
            copies[path] = read_system_file(path)
            for line in re.findall(r"(?im)^\s*include[\s=]+(.*)", copies[path]):
                for pattern in line.split():
                    unread += glob.glob(os.path.join(_SSH_FOLDER, pattern.strip('"')))
    return {path: text for path, text in copies.items() if path != main}
