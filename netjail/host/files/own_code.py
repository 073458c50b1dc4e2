"""netjail's own code. What a jail wrote there would run unconfined the next time.

Its folders become read-only entries. An installer may have linked the files in from a cache, and
no mount covers the other end of a link, so those are sought too.
"""

import errno
import os
import re
import site
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from glob import escape, iglob
from pathlib import Path

from netjail.errors import PolicyError
from netjail.host.files.entries import Entry
from netjail.host.files.layout import Layout
from netjail.jail.messages import Access
from netjail.linux.caller import code_search_paths
from netjail.linux.mounts import is_within
from netjail.linux.paths import (
    NOTHING_THERE,
    Resolver,
    ancestors,
    anchored,
    has_hard_link,
    near,
    up_to_a_file,
)
from netjail.text import printable

PACKAGE = str(Path(__file__).parents[2])
# What any netjail process may import, beside Python's library. A test keeps the list whole.
DEPENDENCIES = (
    *("_cffi_backend", "_yaml", "annotated_types", "cffi", "click", "cryptography", "dns", "h11"),
    *("h2", "hpack", "hyperframe", "idna", "netjail", "pycparser", "pydantic", "pydantic_core"),
    *("pyroute2", "typing_extensions", "typing_inspection", "uvloop", "yaml"),
)
_MODULE_ENDINGS = (".py", ".pyc", ".so", ".pth")
_LOADERS_TOKEN = re.compile(r"\$\{?(ORIGIN|LIB|PLATFORM)\b\}?")


def installation_entries(resolver: Resolver) -> Iterator[Entry]:
    if token := _LOADERS_TOKEN.search(os.environ.get("LD_LIBRARY_PATH", "")):
        raise PolicyError(
            f"LD_LIBRARY_PATH holds {token[0]}, so netjail cannot tell which folder it loads code "
            "from; spell the folder out, or set the variable only in the jail, with: "
            "env LD_LIBRARY_PATH=..."
        )
    installed = [sys.prefix, sys.base_prefix, os.path.join(sys.prefix, "pyvenv.cfg"), PACKAGE]
    paths = [x for x in (*installed, sys.executable, sys.argv[0], *sys.path) if os.path.exists(x)]
    # These count even if they are missing.
    paths += (x for folders in code_search_paths().values() for x in folders)
    paths += (x for x in sys.path if not x)
    paths += _landmarks()
    paths += [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    cache = sys.pycache_prefix and anchored(sys.pycache_prefix)  # the jail's Python would make it
    # Python takes `..` out as text, and the loader leaves it to the kernel.
    for path in dict.fromkeys(x for y in map(anchored, paths) for x in (y, os.path.normpath(y))):
        found = up_to_a_file(resolver.find(path), resolver.look)
        label, note = f"netjail's own {printable(path)}", "netjail's own installation"
        yield Entry(Access.READ_ONLY, path, found, label, path == cache, note)


def _landmarks() -> Iterator[str]:
    """Python looks at these as it starts, and a new file there would give it another library."""
    version, programs = sys.version_info, [sys.executable]
    while os.path.islink(last := programs[-1]):  # as Python does: it resolves no linked folder
        programs.append(os.path.normpath(os.path.join(os.path.dirname(last), os.readlink(last))))
    homes = {os.path.dirname(x) for x in (*programs, os.path.realpath(sys.executable))}
    homes |= {anchored(home)} if (home := getattr(sys, "_home", None)) else set()
    yield from sorted(homes)  # whole, since it looks for many names beside itself
    yield os.path.join(os.path.dirname(os.path.dirname(sys.executable)), "pyvenv.cfg")
    for home in sorted(
        x for x in homes if sys.prefix == sys.base_prefix or not is_within(x, sys.prefix)
    ):
        is_past_the_library = False
        for top in ancestors(home):
            stem = os.path.join(top, sys.platlibdir, f"python{version.major}")
            yield f"{stem}{version.minor}.zip"
            is_past_the_library |= top == sys.base_prefix
            if not is_past_the_library:  # the search for these ends at the first
                yield from (
                    f"{stem}.{version.minor}/{x}" for x in ("os.py", "os.pyc", "lib-dynload")
                )


class LinkedCode:
    """Raises PolicyError for a symbolic link in it that the jail could lead to other code."""

    def __init__(self, layout: Layout, entries: list[Entry], resolver: Resolver) -> None:
        self.hard_linked: dict[str, os.stat_result] = {}
        self._layout = layout
        self._resolver = resolver
        self._pinned = {stop for x in entries if x.access != Access.WRITE for stop in x.found.way}
        self._seen: set[str] = set()
        loaded = (name.partition(".")[0] for name in sys.modules)
        self._imported = {*DEPENDENCIES, *sys.stdlib_module_names, *loaded, "__pycache__"}
        libraries = iglob(f"{escape(sys.base_prefix)}/lib/lib*.so*")
        for path in PACKAGE, sys.executable, sys.argv[0], f"{sys.prefix}/pyvenv.cfg", *libraries:
            self._search(self._real(path))
        # What a variable adds is searched as any protected folder is.
        added = {self._real(x) for x in code_search_paths().get("PYTHONPATH", ())}
        for folder in {self._real(x) for x in sys.path} - added:
            self._search_packages(folder)

    def _real(self, path: str) -> str:
        return self._resolver.find(path).path

    def _search_packages(self, folder: str) -> None:
        """An environment may be huge, so it is searched whole only if an installer has linked."""
        if stat.S_ISREG(self._resolver.look(folder).mode):  # a zip
            self._search(folder)
        names = [x for x in _names_in(folder) if x != "site-packages" and not x.startswith(".")]
        modules = (x for x in names if x.endswith(_MODULE_ENDINGS) or x in self._imported)
        samples = (*modules, *(f"{x}/__init__.py" for x in names if x.isidentifier()))
        if not any(_is_a_link(os.path.join(folder, x)) for x in samples):
            is_the_users = self._layout.user_has_rights(folder)
            names = list(filter(self._is_loaded, names)) if is_the_users else []
        for name in names:
            self._search(os.path.join(folder, name))

    def _is_loaded(self, name: str) -> bool:
        return name in self._imported or name.endswith((*_MODULE_ENDINGS, ".libs"))

    def _search(self, top: str) -> None:
        ahead = [top]
        while ahead:
            ahead += self._look_at(ahead.pop())

    def _look_at(self, path: str) -> list[str]:
        """Returns what lies in it, or behind it."""
        if path in self._seen or self._layout.listed.get(path) == Access.WRITE:
            return []
        self._seen.add(path)
        try:
            status = os.lstat(near(path))
        except OSError:
            return []
        if has_hard_link(status) and self._layout.user_has_rights(path):
            self.hard_linked[path] = status
        if stat.S_ISLNK(status.st_mode):
            return [self._end_of(path)]
        is_a_folder = stat.S_ISDIR(status.st_mode)
        return [f"{path}/{name}" for name in _names_in(path)] if is_a_folder else []

    def _end_of(self, link: str) -> str:
        found, layout = self._resolver.find(link), self._layout
        is_closed = found.error == errno.EACCES and not layout.could_open(found.path)
        is_open = layout.can_write(found.path) or not (
            is_closed or found.error in (0, *NOTHING_THERE)
        )
        is_open |= stat.S_ISDIR(found.mode) and layout.can_write_in(found.path)
        if is_open or any(layout.can_change(x) for x in found.way if x not in self._pinned):
            raise PolicyError(
                f"netjail's own {printable(link)} is a link to {printable(found.path)}, which the "
                "command could change; install netjail again, with --link-mode copy"
            )
        return found.path


def _is_a_link(path: str) -> bool:
    with suppress(OSError):
        return stat.S_ISLNK((status := os.lstat(near(path))).st_mode) or has_hard_link(status)
    return False


def _names_in(folder: str) -> list[str]:
    with suppress(OSError):
        return os.listdir(near(folder))
    return []
