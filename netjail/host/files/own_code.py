"""netjail's own code. What a jail wrote there would run unconfined the next time.

Its folders become read-only entries. An installer may have linked the files in from a cache, and
no mount covers the other end of a link. So a symbolic link that the jail could use stops the run,
and a hard-linked file is replaced with a copy. A process keeps the libraries that it has mapped,
and sees any write to them, so that must happen before the process that is to supervise starts.
"""

import errno
import os
import re
import site
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from glob import escape, iglob
from importlib.util import find_spec
from pathlib import Path

from netjail.errors import PolicyError, SetupError
from netjail.host.files.entries import Entry
from netjail.host.files.hard_links import Files, with_names_elsewhere
from netjail.host.files.layout import Layout
from netjail.jail.messages import Access
from netjail.linux.caller import CODE_SAMPLES, code_search_paths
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
    *("_cffi_backend", "_yaml", "annotated_types", "backports", "cffi", "click", "cryptography"),
    *("dns", "graphql", "h11", "h2", "hpack", "hyperframe", "idna", "netjail", "pycparser"),
    *("pydantic", "pydantic_core", "pyroute2", "typing_extensions", "typing_inspection", "tzdata"),
    *("uvloop", "yaml"),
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
    paths += (*_landmarks(), *_packages(), *site.getsitepackages())
    paths += [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    bytecode = sys.pycache_prefix and anchored(sys.pycache_prefix)  # the jail's Python makes it
    # Python takes `..` out as text, and the loader leaves it to the kernel.
    for path in dict.fromkeys(x for y in map(anchored, paths) for x in (y, os.path.normpath(y))):
        found = up_to_a_file(resolver.find(path), resolver.look)
        label, note = f"netjail's own {printable(path)}", "netjail's own installation"
        yield Entry(Access.READ_ONLY, path, found, label, path == bytecode, note)


@cache
def _packages() -> list[str]:
    """Those that Python's path does not hold. An import hook may find one anywhere."""
    loaded = {name for name in sys.modules if "." not in name and name != "__main__"}
    specs = [getattr(sys.modules[name], "__spec__", None) for name in loaded]
    specs += map(find_spec, set(DEPENDENCIES) - loaded)
    places = {
        path
        for spec in filter(None, specs)
        for path in spec.submodule_search_locations or [spec.origin] * spec.has_location
    }
    return sorted(x for x in places if x and os.path.dirname(x) not in sys.path)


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
        self.hard_linked: Files = {}
        self.replaced: set[str] = set()
        self._behind_links: set[str] = set()  # nothing is written through a planted link
        self._layout = layout
        self._resolver = resolver
        ways = (x.found.way for x in entries if x.access != Access.WRITE)
        self._pinned = {stop for way in ways for stop in way if resolver.look(stop).mode}
        self._seen: set[str] = set()
        loaded = (name.partition(".")[0] for name in sys.modules)
        self._imported = {*DEPENDENCIES, *sys.stdlib_module_names, *loaded, "__pycache__"}
        self._others: list[str] = []  # beside our code or behind its links: not ours to replace
        self._search(self._real(sys.executable))
        running = set(self.hard_linked)  # init knows it by its name, so it cannot be replaced
        for path in PACKAGE, *_packages(), sys.argv[0], f"{sys.prefix}/pyvenv.cfg":
            self._search(self._real(path))
        for path in iglob(f"{escape(sys.base_prefix)}/lib/lib*.so*"):
            self._search(os.path.join(self._real(os.path.dirname(path)), os.path.basename(path)))
        for folder in dict.fromkeys(map(self._real, sys.path)):
            self._search_packages(folder)
        if sys.pycache_prefix:
            self._search(self._real(sys.pycache_prefix))
        self._replaceable = self.hard_linked.keys() - running
        for folder in map(self._real, code_search_paths().get("LD_LIBRARY_PATH", ())):
            self._others += (os.path.join(folder, x) for x in _names_in(folder) if ".so" in x)
        for path in self._others:
            self._search(path)

    def replace_with_copies(self) -> Files:
        """Returns the files that still have a name elsewhere."""
        linked = with_names_elsewhere(self.hard_linked)
        # The samples go last, so that a launch beside this one does not take the work for done.
        wanted = sorted(linked.keys() & self._replaceable, key=lambda x: x.endswith(CODE_SAMPLES))
        self.replaced = set(filter(_replace_with_copy, filter(self._is_as_named, wanted)))
        return {x: each for x, each in linked.items() if x not in self.replaced}

    def refuse_old_mappings(self) -> None:
        with open("/proc/self/maps", errors="surrogateescape") as maps:
            names = {line.rstrip("\n").split(maxsplit=5)[-1] for line in maps}
        gone = {x.removesuffix(" (deleted)") for x in names if x.endswith(" (deleted)")}
        # The jail's processes may have mapped others.
        for path in (gone & self._seen) | {x for x in self.replaced if ".so" in x}:
            raise SetupError(
                f"netjail's own {printable(path)} has just been replaced, as a hard-linked file "
                "is, and the old one may still be in use; run it again"
            )

    def _real(self, path: str) -> str:
        found = self._resolver.find(path)
        if self._resolver.planted_link(found):
            self._behind_links.add(found.path)
        return found.path

    def _is_as_named(self, path: str) -> bool:
        return self._behind_links.isdisjoint(ancestors(path))

    def _search_packages(self, folder: str) -> None:
        """An environment may be huge, so it is searched whole only if an installer has linked."""
        if stat.S_ISREG(self._resolver.look(folder).mode):  # a zip
            self._search(folder)
        names = [x for x in _names_in(folder) if x != "site-packages"]
        modules = [x for x in names if x.endswith(_MODULE_ENDINGS) or x in self._imported]
        packages = [x for x in names if x.isidentifier()]
        samples = (*modules, *(f"{x}/__init__.py" for x in packages))
        is_linked = any(_is_a_link(os.path.join(folder, x)) for x in samples)
        if is_linked or self._layout.user_has_rights(folder):
            for name in filter(self._is_loaded, names):
                self._search(os.path.join(folder, name))
        if is_linked:
            self._others += (os.path.join(folder, x) for x in (*modules, *packages))

    def _is_loaded(self, name: str) -> bool:
        """A library's plug-ins are named in the other packages' metadata."""
        is_a_module = name.endswith(_MODULE_ENDINGS) and name.partition(".")[0] in self._imported
        return (
            is_a_module
            or name in self._imported
            or name.endswith((".pth", ".libs", ".dist-info", ".egg-info"))
        )

    def _search(self, top: str) -> None:
        ahead = [top]
        while ahead:
            ahead += self._look_at(ahead.pop())

    def _look_at(self, path: str) -> list[str]:
        """Returns what lies in it."""
        if path in self._seen or self._layout.listed.get(path) == Access.WRITE:
            return []
        self._seen.add(path)
        try:
            status = os.lstat(near(path))
        except OSError:
            return []
        if (
            stat.S_ISREG(status.st_mode)
            and status.st_nlink > 1
            and self._layout.user_has_rights(path)
        ):
            self.hard_linked[path] = status
        if stat.S_ISLNK(status.st_mode):
            self._others.append(self._end_of(path))
        is_a_folder = stat.S_ISDIR(status.st_mode)
        return [f"{path}/{name}" for name in _names_in(path)] if is_a_folder else []

    def _end_of(self, link: str) -> str:
        found, layout = self._resolver.find(link), self._layout
        self._resolver.refuse_way_from_below(found, f"netjail's own {printable(link)}")
        is_closed = found.error == errno.EACCES and not layout.could_open(found.path)
        if is_closed:
            layout.shut_out(found.path)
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


def copy_before_launch() -> None:
    """For any jail, since a later one with `write` could reach this one's supervisor."""
    layout = Layout(os.geteuid())
    layout.add("/", Access.READ_ONLY)
    with suppress(PolicyError):  # a run under `write` reports it
        LinkedCode(layout, [], Resolver()).replace_with_copies()


def _replace_with_copy(path: str) -> bool:
    """Returns whether it could. The time of modification is kept, so that bytecode stays valid."""
    import shutil  # few launches need it

    copy = f"{path}.netjail-{os.urandom(4).hex()}"
    try:
        status = os.lstat(path)
        os.close(os.open(copy, os.O_CREAT | os.O_EXCL, 0o600))
        os.chown(copy, status.st_uid, status.st_gid)
        shutil.copy2(path, copy)
        os.replace(copy, path)
    except OSError:
        with suppress(OSError):
            os.unlink(copy)
        return False
    return True


def _is_a_link(path: str) -> bool:
    with suppress(OSError):
        return stat.S_ISLNK((status := os.lstat(near(path))).st_mode) or has_hard_link(status)
    return False


def _names_in(folder: str) -> list[str]:
    with suppress(OSError):
        return os.listdir(near(folder))
    return []
