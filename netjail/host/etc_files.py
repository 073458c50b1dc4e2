"""The files of /etc that the jail sees in place of the host's."""

import glob
import os
import pwd
import re
from contextlib import suppress

from netjail.linux.system_files import hosts_entries, hosts_file, read_system_file

# No search list: the supervisor applies the host's, to names that a rule spells out.
# musl before 1.2.4 cannot use "search .", and ndots:0 keeps it from trying.
_RESOLV_CONF = "nameserver 127.0.0.1\nsearch .\noptions ndots:0 timeout:15 attempts:1\n"
_ALWAYS_THERE = ("localhost", "ip6-localhost")

_SSH_FOLDER = "/etc/ssh"


def resolver_files() -> dict[str, str]:
    # Other sources of names talk to the host's daemons, which the jail cannot reach.
    other_databases = re.sub(r"(?m)^\s*hosts:.*\n?", "", read_system_file("/etc/nsswitch.conf"))
    return {
        "/etc/resolv.conf": _RESOLV_CONF,
        "/etc/hosts": _jail_hosts(hosts_file(), os.uname().nodename),
        "/etc/nsswitch.conf": f"hosts: files dns\n{other_databases}",
    }


def _jail_hosts(text: str, hostname: str) -> str:
    """The names of the host's loopback, and of the host itself, lead to the jail's loopback."""
    lines = ["127.0.0.1 localhost", "::1 localhost ip6-localhost"]
    own_names = [hostname]
    for address, names in hosts_entries(text):
        if address.is_loopback and (others := [x for x in names if x not in _ALWAYS_THERE]):
            lines.append(f"{address} {' '.join(others)}")
        if hostname.lower() in names and own_names == [hostname]:
            own_names = [] if address.is_loopback else [*{names[0]} - {hostname}, hostname]
    if own_names:
        lines.append(f"127.0.0.1 {' '.join(own_names)}")
    return "".join(f"{line}\n" for line in lines)


def account_files(uid: int) -> dict[str, str]:
    """Without these, ssh and its like would not start."""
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
