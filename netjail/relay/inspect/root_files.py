"""Finds the caller's trusted roots: the system's, and those that variables and settings name."""

import os
import re
import stat
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from string import Template

from netjail.linux.caller import Ids, acting_as
from netjail.linux.mounts import is_within, mount_table
from netjail.linux.paths import Resolver
from netjail.linux.system_files import read_system_file
from netjail.relay.ca_settings import CA_VARIABLES

_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_JAVA_STORES = ("/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts")
_PEM = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
_MAX_BYTES = 16 * 1024 * 1024
_PIP = (
    "cert",
    """/etc/pip.conf /etc/xdg/pip/pip.conf $HOME/.pip/pip.conf $HOME/.config/pip/pip.conf
    $XDG_CONFIG_HOME/pip/pip.conf $VIRTUAL_ENV/pip.conf $PIP_CONFIG_FILE""",
)
# For each variable, the key that it outranks and the files in which that may stand.
_SETTINGS = {
    "GIT_SSL_CAINFO": (
        "sslcainfo",
        """/etc/gitconfig $HOME/.gitconfig $HOME/.config/git/config $XDG_CONFIG_HOME/git/config
        $GIT_CONFIG_GLOBAL .git/config""",
    ),
    "PIP_CERT": _PIP,
    "REQUESTS_CA_BUNDLE": _PIP,  # which pip lets outrank its own option
    "CURL_CA_BUNDLE": _PIP,
    "CARGO_HTTP_CAINFO": (
        "cainfo",
        "$HOME/.cargo/config.toml $CARGO_HOME/config.toml .cargo/config.toml",
    ),
    "AWS_CA_BUNDLE": ("ca_bundle", "$HOME/.aws/config $AWS_CONFIG_FILE"),
}


class RootFiles:
    def __init__(
        self,
        resolver: Resolver,
        is_shown: Callable[[str], bool],
        is_in_sight: Callable[[str], bool],
        environment: Mapping[str, str],
        ids: Ids,
    ) -> None:
        """The jail sees a real path that `is_shown`, and the ways there too. `ids` are its own."""
        # Where a path that a jail has spelt leads must not depend on what is hidden.
        self._resolver = resolver.with_writable(())
        self._resolver.sees_past_links = is_in_sight
        self._as_the_jail = resolver.within(is_in_sight, resolver.may_list)
        self._is_in_the_layout = is_shown
        self._procs = [mount.point for mount in mount_table() if mount.kind == "proc"]
        self._environment = environment
        self._ids = ids

    def of_the_system(self) -> dict[str, list[str]]:
        bundles = filter(os.path.isfile, _SYSTEM_BUNDLES)
        return {path: _PEM.findall(read_system_file(path)) for path in bundles}

    def of_the_variables(self) -> dict[str, list[str]]:
        """Raises PolicyError if one leads through a planted link."""
        named: dict[str, list[str]] = {}
        for variable in filter(self._environment.get, CA_VARIABLES):
            text = self._environment[variable]
            for path in filter(None, text.split(":")) if variable == "SSL_CERT_DIR" else [text]:
                self._resolver.refuse_planted_link(self._resolver.find(path), variable)
                named.setdefault(variable, []).extend(self._roots_at(path))
        return named

    def outranked_by(self, variable: str) -> list[str]:
        """Those of a tool's own settings. A checkout may have written those, so they are held
        to what the jail sees.
        """
        key, places = _SETTINGS.get(variable, ("", ""))
        setting = rf"""(?im)^[ \t]*{key}[ \t]*[=:][ \t]*["']?([^"'\n\0]*[^"'\s\0])"""
        home, roots = self._environment.get("HOME", ""), []
        for place in places.split():
            text = os.fsdecode(self._read(Template(place).safe_substitute(self._environment)))
            for value in re.findall(setting, text):
                path = home + value[1:] if value.startswith("~/") else value
                if (found := self._as_the_jail.find(path)).mode and self._is_shown(found.path):
                    roots += _PEM.findall(os.fsdecode(self._read(found.path)))
        return roots

    def java_stores(self) -> dict[str, bytes]:
        """By their real paths."""
        find, environment = self._resolver.find, self._environment
        folders = filter(os.path.isabs, environment.get("PATH", "").split(":"))
        java = next((x for x in map(find, (f"{x}/java" for x in folders)) if x.mode), None)
        homes = [environment.get("JAVA_HOME")]
        if java:
            homes.append(os.path.dirname(os.path.dirname(java.path)))
        paths = [*_JAVA_STORES, *(f"{home}/lib/security/cacerts" for home in homes if home)]
        shown = {found.path for found in map(find, paths) if self._is_shown(found.path)}
        return {path: content for path in shown if (content := self._read(path))}

    def _is_shown(self, path: str) -> bool:
        """The jail has a /proc of its own."""
        return self._is_in_the_layout(path) and not any(is_within(path, x) for x in self._procs)

    def _roots_at(self, path: str) -> list[str]:
        found, files = self._resolver.find(path), [path]
        if stat.S_ISDIR(found.mode):
            with suppress(OSError):
                names = sorted(x for x in os.listdir(found.path) if re.search(r"\.\d$", x))
                files = [os.path.join(found.path, name) for name in names]
        contents = (self._read(file, is_the_callers=True) for file in files)
        return [pem for content in contents for pem in _PEM.findall(os.fsdecode(content))]

    def _read(self, path: str, is_the_callers: bool = False) -> bytes:
        """With the jail's rights, unless the caller names it. Behind a planted link, as a version
        manager's, only what the jail can read anyway.
        """
        resolver = self._resolver
        found = resolver.find(path)
        is_planted = resolver.planted_link(found)
        if stat.S_ISREG(found.mode) and (self._is_shown(found.path) or not is_planted):
            with (
                suppress(OSError),
                nullcontext() if is_the_callers and not is_planted else acting_as(*self._ids),
                open(resolver.open(found.path, os.O_NONBLOCK, ""), "rb") as file,
            ):
                return file.read(_MAX_BYTES) or b""
        return b""
