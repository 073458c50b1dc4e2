"""A mount covers one name. Finds the links that lead round the cover of a protected path.

Two questions are asked of each link, and neither answer bears on the other: whether to cover its
end, and whether the jail could change its way. Both are put to the layout as the policy alone gives
it, and never to what another link has closed. So no planted link can steer a search.
"""

import errno
import os
import re
import stat
from collections import ChainMap, Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import dropwhile, islice, takewhile
from typing import NamedTuple

from netjail.host.files.entries import Entry
from netjail.host.files.hard_links import Files, HardLinks, Suspects, with_names_elsewhere
from netjail.host.files.layout import Layout
from netjail.jail.messages import Access
from netjail.linux.caller import code_search_paths
from netjail.linux.mounts import is_within, mount_table, moved
from netjail.linux.paths import (
    NOTHING_THERE,
    Found,
    Inode,
    Resolver,
    ancestors,
    has_hard_link,
    held,
    inode_of,
    near,
    up_to_a_file,
)
from netjail.text import printable

MAX_FILES_SEARCHED = 10_000  # in each protected folder
MAX_TARGETS = 500  # for each entry; init holds a descriptor for each hidden folder
_SOFTWARE = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/nix", "/snap")
_NOT_SOFTWARE = ("/usr/src", "/usr/local/etc", "/usr/local/var")
_SETTINGS = ("/etc", "/opt")  # their public files are the system's, but a folder may be anyone's
_TOPS = ("/boot", "/dev", "/etc", "/home", "/opt", "/run", "/sys", "/tmp", "/var")
_DOTS = (".", "..")
_OWN_PROCESS = {"/proc/self", "/proc/thread-self"}
_MAGIC_LINK = re.compile(r"/(cwd|root|exe|map_files|fd/\d+)$")


class _Link(NamedTuple):
    path: str
    top: str  # whose cover it leads out of
    rest: str = ""  # what follows it in a protected path


class Links:
    def __init__(
        self,
        layout: Layout,
        listed: set[str],
        resolver: Resolver,
        start: str,
        home: str,
        is_a_ceiling: bool,
    ) -> None:
        """`listed` holds the real paths that the policy names. `home` is HOME as it was given."""
        self.warnings: list[str] = []
        self.as_listed = self._layout = layout.copy()
        self._resolver = resolver
        self._start = start
        self._is_a_ceiling = is_a_ceiling
        self._decided = listed
        self._explicit = {start, *listed}  # no link changes what the jail has there
        # A listed path that is shown is shown under its other names too.
        shown = filter(layout.shows, self._explicit)
        self._also_shown = {name: x for x in shown for name in layout.names_of(x)[1:]}
        self._above = {*ancestors(start), *ancestors(resolver.folder_named(home))}
        writable = {x for x in listed if layout.access_at(x) == Access.WRITE}
        read_only = (x for x in listed if layout.access_at(x) == Access.READ_ONLY)
        passed = {x for path in read_only for x in ancestors(path)}
        self._pinned = {x for x in passed if stat.S_ISDIR(resolver.look(x).mode)}
        self._workspaces = {start, *writable} - {"/"}
        # This only closes more, so it holds even if a planted link leads there.
        self._users_folders = self._workspaces | ({resolver.find(home).path} - {"/"})
        table = mount_table()
        self._nameless_mounts = [x.point for x in table if x.root.endswith("//deleted")]
        procs = (x.point for x in table if x.kind == "proc")
        self._other_procs = {x for x in procs if not is_within(x, "/proc")}
        self._followed: set[tuple[_Link, Access]] = set()
        self._searched: set[tuple[str, Access]] = set()
        self.suspects = Suspects(resolver)
        self._hard_links = HardLinks(
            self._layout, self._explicit, resolver, self.suspects, self._warn
        )

    def search(self, entry: Entry) -> list[Entry]:
        """What else to guard. Raises PolicyError for what no cover would protect."""
        more: list[Entry] = []
        ahead, folders, turns = [entry], 0, 0
        for each in ahead:
            top, mode = each.found.path, each.found.mode
            links = list(self._links_on_the_way(each.found))
            turns += len(links)  # through two mounts, a loop need never pass one place twice
            if mode and top != "/" and (top, each.access) not in self._searched:
                self._searched.add((top, each.access))
                folders += stat.S_ISDIR(mode)
                views = {x: self._files_in(x, each) for x in self._views_of(top)}
                links += self._links_in(views)
                self.refuse_nameless_mounts(each, dict(ChainMap(*views.values())))
                self._suspect_linked_links(views)
                more += self._hard_links.other_names(each, top, self._linked_in(views))
            for link in (x for x in links if (x, each.access) not in self._followed):
                self._followed.add((link, each.access))
                target = self._target_of(link, each)
                more += [target] if self._needs_guard(target, link.top) else []
                ahead += [target] if self._is_worth_searching(target) else []
            if max(len(more), folders, turns) > MAX_TARGETS:
                raise entry.mistake(
                    f"more than {MAX_TARGETS} links lead out of it; list the folders that they "
                    f"lead to as well, such as {printable(_commonest_folder(ahead + more))}"
                )
        return more

    def search_own_code(self, entry: Entry) -> list[Entry]:
        """Only the folders that a variable adds. `LinkedCode` searches the installation."""
        variables = code_search_paths()
        added = (*variables.get("PYTHONPATH", ()), *variables.get("LD_LIBRARY_PATH", ()))
        is_added = os.path.normpath(entry.path) in map(os.path.abspath, added)
        self._shut_out_closed_way(entry.found, entry)
        if entry.found.error == errno.ENAMETOOLONG:
            raise entry.mistake("it leads to a path that is too long; name another")
        return self.search(entry) if is_added and self._is_worth_searching(entry) else []

    def refuse_prying(self, entry: Entry, found: Found, link: str | None, own: str = "") -> None:
        """Whatever came of following a planted link would tell what a ceiling hides.

        It may lead anywhere in `own`, the hidden folder that it lies in.
        """
        if link and self._is_a_ceiling:
            layout = self._layout
            known = {x for path in (link, *layout.listed) for x in ancestors(path)}
            ahead = found.way[found.way.index(link) :] if link in found.way else found.way
            if not all(layout.shows(x) or x in known or (own and is_within(x, own)) for x in ahead):
                raise entry.mistake(
                    f"{printable(link)} is a symbolic link into what the ceiling hides; "
                    "remove it, or list its target in the ceiling"
                )

    def _views_of(self, top: str) -> list[str]:
        """The top, and the second mounts that are covered with it. Each may show other files."""
        views = [top]
        for view in views:
            for part, alias in self._layout.views_of(view)[1:]:
                is_covered = part == view or self._decided.isdisjoint(
                    (alias, *_between(part, view))
                )
                if is_covered and alias not in views and self._resolver.look(alias).mode:
                    views.append(alias)
        return views

    # ---- Symbolic links ----

    def _links_in(self, views: dict[str, Files]) -> Iterator[_Link]:
        """A relative one may lead elsewhere from each view."""
        absolute: set[Inode] = set()
        for view, files in views.items():
            for path, status in files.items():
                if stat.S_ISLNK(status.st_mode) and inode_of(status) not in absolute:
                    yield _Link(path, view)
                    if os.path.isabs(self._resolver.look(path).target):
                        absolute.add(inode_of(status))

    def _links_on_the_way(self, found: Found) -> Iterator[_Link]:
        """The relative ones, under the other names of their folders."""
        turns = found.turns if found.error != errno.ELOOP else []
        for link, rest in (x for x in turns if not os.path.isabs(found.links[x[0]])):
            folder, name = os.path.split(link)
            for other in (os.path.join(x, name) for x in self._layout.names_of(folder)[1:]):
                if self._resolver.look(other).target:
                    yield _Link(other, found.path, rest)

    def _target_of(self, way_out: _Link, entry: Entry) -> Entry:
        link, top, rest = way_out
        path = os.path.join(os.path.dirname(link), self._resolver.look(link).target) + rest
        found = self._resolver.find(path)
        if not self._workspaces.isdisjoint(ancestors(link)):
            # With `..` after a name, the end would depend on what that name is.
            texts = (self._resolver.look(link).target, *found.links.values())
            is_straight = all(
                ".." not in dropwhile(_DOTS.__contains__, x.split("/")) for x in texts
            )
            is_own = is_straight and not self._layout.shows(top)
            self.refuse_prying(entry, found, link, own=top if is_own else "")
        if problem := self._why_unfollowed(link, found):
            raise entry.mistake(f"the link {printable(link)} {problem}; remove it")
        if self._shut_out_closed_way(found, entry) and entry.access == Access.HIDE:
            self._warn(
                entry, f"{printable(link)} leads into a closed folder, which is not searched"
            )
        if entry.access == Access.READ_ONLY and not self._resolver.sees_all(found):
            self._warn(entry, f"{printable(link)} is not followed into what the ceiling hides")
        if entry.access == Access.READ_ONLY:
            found = up_to_a_file(found, self._resolver.look)
        note = f"{printable(link)} leads here"
        target = Entry(entry.access, path, found, entry.label, note=note, is_by_a_link=True)
        target = target._replace(holds_a_secret=entry.holds_a_secret)
        if self._is_spared(target, top):
            return target.sparing(found.path)
        if entry.access == Access.READ_ONLY:
            return target
        if self._is_private(found):
            if stat.S_ISDIR(found.mode) and self._lies_in(found.path, _SETTINGS):
                self._warn(
                    entry,
                    f"{printable(link)} leads to {printable(found.path)}, so that is hidden too",
                )
            return target
        if stat.S_ISDIR(found.mode):
            self._warn(
                entry, f"{printable(link)} leads to {printable(found.path)}, which stays open"
            )
        is_file = stat.S_ISREG(found.mode)
        return target._replace(access=Access.READ_ONLY) if is_file else target.sparing(found.path)

    def _why_unfollowed(self, link: str, found: Found) -> str:
        if _leaves_proc(found.way) or not self._other_procs.isdisjoint(found.way):
            return "leads through /proc"
        if found.error == errno.ENAMETOOLONG:
            return "leads to a path that is too long"
        if not self._resolver.sees_all(found):
            is_planted = not self._workspaces.isdisjoint(ancestors(link))
            return "leads into what the ceiling hides" if is_planted else ""
        return "leads through a missing folder" if found.mode and found.error else ""

    def _shut_out_closed_way(self, found: Found, entry: Entry) -> bool:
        """Returns whether it is closed."""
        self._resolver.refuse_way_from_below(found, entry.label)
        closed = [x for x in found.way if self._resolver.look(x).error == errno.EACCES]
        for stop in closed:
            self._shut_out(stop, entry)
        return bool(closed)

    def _shut_out(self, path: str, entry: Entry) -> None:
        """The one rule for what we cannot look at: the jail must never get there either."""
        self._refuse_closed(path, entry)
        self._layout.shut_out(path)

    def _refuse_closed(self, path: str, entry: Entry) -> None:
        """An earlier jail may have closed a folder to keep us out, and this one could open it."""
        if folder := self._layout.could_open(path):
            raise entry.mistake(
                f"cannot search {printable(folder)} for links; give it chmod u+rx, or remove it"
            )

    def _is_spared(self, target: Entry, top: str) -> bool:
        """Whether the end stays as the policy has it."""
        path, mode = target.found.path, target.found.mode
        if target.found.error == errno.ELOOP:  # it has none
            return False
        is_above = path in self._above and stat.S_ISDIR(mode)
        # A file that stands for folders is no end but a stop, which must not become a link.
        is_listed = path in self._explicit and target.found.error != errno.ENOTDIR
        # What is hidden from the jail may still lead a program outside to what it can write.
        is_listed &= target.access == Access.HIDE or self._layout.listed.get(path) != Access.HIDE
        is_decided = is_above or is_listed or self._goes_with(path, top)
        is_the_jails = self._layout.listed.get(path) == Access.OWN or is_within(path, "/proc")
        is_a_device = (stat.S_ISCHR(mode) or stat.S_ISBLK(mode)) and is_within(path, "/dev")
        if is_decided or is_the_jails or (is_a_device and not is_within(path, "/dev/shm")):
            return True
        is_hidden = target.access == Access.HIDE  # the covers on sockets see to that
        return stat.S_ISSOCK(mode) and (is_hidden or not self._layout.can_change(path))

    def _is_private(self, found: Found) -> bool:
        """Hiding the machine's own folders, or a program, would only break the jail."""
        if self._is_the_systems(found):
            return False
        if not found.mode:  # it may come later
            names = self._layout.names_of(found.path)
            return any(self._layout.access_at(x) != Access.OWN for x in names)
        if stat.S_ISREG(found.mode) and found.mode & stat.S_IXUSR:
            with suppress(OSError), held(self._resolver.open_to_read(found.path)) as file:
                return os.read(file, 4) != b"\x7fELF"
        return True

    def _is_the_systems(self, found: Found) -> bool:
        """All may read it, and it lies where the machine keeps its own things."""
        homes = (*_SOFTWARE, *_SETTINGS) if stat.S_ISREG(found.mode) else _SOFTWARE
        if not self._lies_in(found.path, homes):
            return found.path in _TOPS
        modes = filter(None, map(_mode_of, ancestors(os.path.dirname(found.path))))
        is_readable = found.mode & stat.S_IROTH or not found.mode
        return bool(is_readable) and all(mode & stat.S_IXOTH for mode in modes)

    def _lies_in(self, path: str, system_folders: tuple[str, ...]) -> bool:
        places = set(ancestors(path))
        is_the_users = not places.isdisjoint((*self._users_folders, *_NOT_SOFTWARE))
        return not is_the_users and not places.isdisjoint(system_folders)

    def closes_own_folder(self, target: Entry) -> bool:
        """The jail's /run needs no cover, but what it shows of the host's does."""
        path = target.found.path
        is_decided = path in self._above or path in self._explicit
        is_own = self._layout.listed.get(path) == Access.OWN
        return target.access == Access.READ_ONLY and is_own and not is_decided

    def _needs_guard(self, target: Entry, top: str) -> bool:
        layout, found = self._layout, target.found
        if self.closes_own_folder(target):
            return True
        if target.closes and found.error != errno.ELOOP and self._is_open(target):
            return True
        # What covers the top holds all that is in it, and the folders above.
        unheld = (x for x in found.way if not is_within(top, x) and x not in target.spared)
        loose = {x for x in unheld if not self._goes_with(x, top)}
        return any(map(layout.can_change, loose - self._pinned))

    def _is_open(self, target: Entry) -> bool:
        layout, found = self._layout, target.found
        if target.access == Access.HIDE or layout.can_write(found.path):
            return True
        # A folder may hold files of the user's, and the host may give it a file later.
        is_in_doubt = stat.S_ISDIR(found.mode) or not self._is_the_systems(found)
        return is_in_doubt and layout.can_write_in(found.path)

    def _goes_with(self, path: str, top: str) -> bool:
        """Whether it lies in the top, and no more specific entry decides."""
        is_decided = any(x in self._explicit or x in self._also_shown for x in _between(path, top))
        return is_within(path, top) and not is_decided

    def _is_also_shown(self, path: str, top: str) -> bool:
        """Whether this very file lies in a path that is listed under another name."""
        names = (moved(path, x, y) for x in _between(path, top) if (y := self._also_shown.get(x)))
        return any(name in self._layout.names_of(path) for name in names)

    def _is_worth_searching(self, target: Entry) -> bool:
        """What the jail cannot write may still hold a link to what it can."""
        found, layout = target.found, self._layout
        could_have_link = stat.S_ISREG(found.mode) and layout.user_has_rights(found.path)
        is_far = self._is_the_systems(found) and not layout.can_write(found.path)
        return target.closes and (could_have_link or not is_far)

    # ---- Files that have other names ----

    def _linked_in(self, views: dict[str, Files]) -> Files:
        """Those that may have a name with no cover. No view vouches for the names in another."""
        top, *others = (
            {
                x: y
                for x, y in files.items()
                if has_hard_link(y) and not self._is_also_shown(x, view)
            }
            for view, files in views.items()
        )
        linked, judged = with_names_elsewhere(top), set(map(inode_of, top.values()))
        for files in others:  # one may show only some of the names that the top has
            linked |= with_names_elsewhere(
                {x: y for x, y in files.items() if inode_of(y) not in judged}
            )
        return linked

    def _suspect_linked_links(self, views: dict[str, Files]) -> None:
        """Through its other name, root could give a symbolic link another owner."""
        for files in views.values() if self._layout.uid == 0 else ():
            links = {x: y for x, y in files.items() if stat.S_ISLNK(y.st_mode) and y.st_nlink > 1}
            self.suspects.files |= links

    def refuse_nameless_mounts(self, entry: Entry, files: Files) -> None:
        """The table cannot say what a mount shows, once the name that it was made from is gone."""
        inodes = set(map(inode_of, files.values())) if self._nameless_mounts else set()
        for point in self._nameless_mounts:
            seen, is_its_only_name = self._resolver.look(point), False
            if point in files:
                is_its_only_name = not files[point].st_nlink
            elif seen.error == errno.EACCES:
                self._shut_out(point, entry)
            if seen.inode in inodes and not is_its_only_name:
                raise entry.mistake(
                    f"the file that is mounted at {printable(point)} has another name, which "
                    "cannot be found; unmount it"
                )

    # ---- Plumbing ----

    def _walk(self, top: str, entry: Entry) -> Iterator[tuple[str, os.stat_result]]:
        """Nearest first, and not into what a more specific entry decides."""
        ahead, sees = deque([top]), self._resolver.sees
        while ahead:
            path = ahead.popleft()
            try:
                status = os.lstat(near(path))
                yield path, status
                if stat.S_ISDIR(status.st_mode) and not self._resolver.may_list(path):
                    self._warn(entry, f"{printable(path)} cannot be searched for links")
                elif stat.S_ISDIR(status.st_mode):
                    inside = (os.path.join(path, name) for name in os.listdir(near(path)))
                    ahead += (x for x in inside if x not in self._decided and sees(x))
            except OSError as error:
                if error.errno == errno.EACCES:
                    self._refuse_closed(path, entry)
                    if os.access(near(path), os.X_OK):
                        self._warn(entry, f"{printable(path)} cannot be searched for links")
                elif error.errno not in NOTHING_THERE:
                    raise entry.mistake(
                        f"cannot search {printable(path)} for links ({error.strerror}); "
                        "put that right, or remove it"
                    ) from None

    def _files_in(self, top: str, entry: Entry) -> Files:
        files = dict(islice(self._walk(top, entry), MAX_FILES_SEARCHED + 1))
        if len(files) > MAX_FILES_SEARCHED:
            limit = f"{MAX_FILES_SEARCHED:,} files"
            self._warn(entry, f"only the first {limit} in {printable(top)} were searched for links")
        return files

    def _warn(self, entry: Entry, problem: str) -> None:
        self.warnings.append(f"{entry.label}: {problem}")


def _between(path: str, top: str) -> Iterator[str]:
    return takewhile(lambda x: x != top, ancestors(path))


def _leaves_proc(way: list[str]) -> bool:
    """Or could. Through /proc/self/cwd, each program would get to another file."""
    rest = way[way.index("/proc") :] if "/proc" in way else []
    is_own = len({x for x in rest if os.path.dirname(x) == "/proc"} - _OWN_PROCESS) == 1
    is_own &= not _OWN_PROCESS.isdisjoint(rest)
    if is_own and os.path.dirname(rest[-1]).endswith("/fd"):  # as /dev/stderr ends
        rest.pop()
    return any(not is_within(x, "/proc") or _MAGIC_LINK.search(x) for x in rest)


def _mode_of(folder: str) -> int:
    """The resolver does not know those above the working folder."""
    with suppress(OSError):
        return os.lstat(folder).st_mode
    return 0


def _commonest_folder(targets: list[Entry]) -> str:
    return Counter(os.path.dirname(x.found.path) for x in targets).most_common(1)[0][0]
