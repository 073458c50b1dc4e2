"""What has become of each guarded path: it is followed again, and covered and pinned anew."""

import errno
import math
import os
import stat
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial

from netjail.jail.keeper.evidence import (
    ATTRIB,
    NAMING,
    SAVE_SECONDS,
    USING,
    Exposure,
    Journal,
    Name,
)
from netjail.jail.keeper.processes import Processes, Tally
from netjail.jail.messages import (
    Access,
    Changed,
    Guard,
    Layer,
    Protection,
    Role,
)
from netjail.jail.view import View, follow
from netjail.linux import trees
from netjail.linux.mounts import is_within, mounts_showing, mounts_showing_any_of
from netjail.linux.paths import Found, Inode, Seen, ancestors, held, inode_of, look_at
from netjail.text import printable

_UNMAPPED = 65534  # the owner of every file that is not the user's
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)

_Opener = Callable[[str], int]


@dataclass
class _Watched:
    """A guard is followed twice: as the jail would, and as the host would. The two can part."""

    guard: Guard
    opener: _Opener
    links: dict[str, str] = field(default_factory=dict)
    way: set[str] = field(default_factory=set)
    pinned: set[str] = field(default_factory=set)
    missing_since: float | None = -math.inf
    name: Name | None = None  # under which its uses are reported
    closed: set[str] = field(default_factory=set)  # folders on the way
    owners: dict[Inode, int] = field(default_factory=dict)  # of those, when first seen
    first_folders: set[Inode] = field(default_factory=set)  # on the way at launch
    covered_mode: int = 0  # of the file, if it had its cover at the last look
    inode: Inode | None = None  # of what it led to at the last look
    is_linked: bool = False
    end: str = ""  # where it leads now, unless that is spared

    def new_links(self, found: Found) -> list[str]:
        return [link for link, target in found.links.items() if self.links.get(link) != target]


class Guards:
    def __init__(
        self,
        protection: Protection,
        view: View,
        journal: Journal,
        processes: Processes,
        tell: Callable[[Changed], bool],
    ) -> None:
        self._view, self._journal, self._processes, self._tell = view, journal, processes, tell
        self._can_lift_covers, self._uid = protection.can_lift_covers, protection.uid
        outside = [x for x in protection.guards if x.role != Role.SYSTEM]
        self._watched = [_Watched(guard, view.open_unsteered) for guard in protection.guards]
        self._watched += (_Watched(guard, view.open_hosts) for guard in outside)
        self._workspaces = {x: view.open_hosts(x) for x in protection.workspaces}
        self._as_mounted = {x: look_at(view.open, x).inode for x in protection.workspaces}
        self.takes_later_mounts = protection.takes_later_mounts and bool(outside)
        self.needs_tally = False
        self.hidden: set[str] = set()
        self.hidden_ways: set[str] = set()
        self._stops: dict[Name, set[str]] = {}  # the paths on the guards' ways, by journal name
        self._arrived = Counter[str]()  # how many new files each has got since the last look
        self._was_blind = self._has_begun = False

    def look(self, calm: Tally) -> tuple[list[Changed], list[Exposure]]:
        """Covers and pins anew. Returns what ends the jail, and what was bare and is to be judged.

        `calm` is from before every change that is not judged yet.
        """
        journal = self._journal
        self._was_blind = journal.has_overflowed or not journal.is_whole
        journal.has_overflowed = False
        watch_of = cache(partial(self._watch, NAMING))
        watch_mode_of = cache(partial(self._watch, ATTRIB))
        could_write = cache(self._could_write)

        @cache
        def look(opener: _Opener, path: str) -> Seen:
            folder, name = os.path.split(path)
            watch = watch_of(opener, folder)  # first, so that no change is missed
            self._stops.setdefault((watch, name), set()).add(path)
            return look_at(opener, path)

        complaints: list[Changed] = []
        exposures: list[Exposure] = []
        to_pin: set[str] = set()
        self._stops, self.hidden_ways, self.hidden = {}, set(), set()
        for watched in self._watched:
            look_at_way = partial(look, watched.opener)
            found = follow(watched.guard, look_at_way)
            if watched.guard.access == Access.HIDE:
                self.hidden_ways.update(found.way)
                self.hidden.add(found.path)
            watched.end = "" if found.path in watched.guard.spared else found.path
            if self._has_come_within_reach(watched, found, could_write):
                watched.guard = watched.guard._replace(is_within_reach=True)
            if watched.guard.is_within_reach:
                for stop in (x for x in found.way[:-1] if stat.S_ISDIR(look_at_way(x).mode)):
                    watch_mode_of(watched.opener, stop)
            complaints += self._closed_anew(watched, found, look_at_way)
            if self._has_begun and (complaint := self._suspect(watched, found, calm)):
                complaints.append(complaint)
                continue
            if self._has_begun and watched.guard.role == Role.SYSTEM and watched.new_links(found):
                continue  # with a link, the jail could have our copy laid anywhere
            exposures += filter(None, [self._mend(watched, found, look_at_way)])
            if watched.guard.is_within_reach:
                watched.pinned = {x for x in _to_hold(watched.guard, found) if look_at_way(x).mode}
                to_pin |= watched.pinned
        for stop in sorted(to_pin):  # a name that the host has replaced has lost its pin
            with _unless_gone():
                self._view.pin(stop)
        if self._has_begun:
            complaints += self._shown_by_other_mounts()
        if moved := next(filter(self._was_moved, self._workspaces), None):
            problem = "was moved during the run, and the paths in it cannot be kept covered"
            complaints = [Changed(moved, "removed", problem)]
        self._arrived.clear()
        journal.guarded = {each.name for each in self._watched if each.name}
        # What has kept its cover, as a file that was moved away and back, has no past to judge.
        for name in journal.unjudged.keys() - {each.name for each in exposures}:
            del journal.unjudged[name]
        if not self._has_begun:
            self._first_ends = {(x.end, x.guard.access) for x in self._watched}
            self._first_table = self._processes.mounts()
            self._has_begun = True
        return complaints, exposures

    def note_change(self, name: Name, is_arrival: bool) -> bool:
        """Returns whether it lies on a guard's way."""
        if is_arrival:
            self._arrived.update(self._stops.get(name, ()))
        return name in self._stops

    def is_on_a_way(self, path: str) -> bool:
        return any(path in paths for paths in self._stops.values())

    def last_suspects(self) -> Iterator[Changed]:
        """Once the jail has ended, since it may have made more in the meantime."""
        look = cache(look_at)
        ways = ((x, follow(x.guard, partial(look, x.opener))) for x in self._watched)
        return filter(None, (self._suspect(watched, found, None) for watched, found in ways))

    # ---- What ends the jail ----

    def _suspect(self, watched: _Watched, found: Found, calm: Tally) -> Changed | None:
        """What the jail could have done itself."""
        guard, since = watched.guard, watched.missing_since
        if not guard.is_within_reach or guard.role == Role.SYSTEM:
            return None
        # Some editors remove a file, and then write it anew.
        was_missing = since is not None and time.monotonic() - since > SAVE_SECONDS
        new = watched.new_links(found)
        if new and found.error in (errno.ELOOP, errno.ENAMETOOLONG):  # even if it is asleep now
            return Changed(new[0], "replaced", "has become a link that cannot be followed")
        if found.mode and was_missing and guard.role != Role.LOG:
            new.append(found.path)
        made = next(filter(self._could_make, new), None)
        # It may have taken away a file that had only just come, and so had no cover yet.
        is_taken = (self._can_lift_covers or self._was_blind) and since is None and not found.mode
        if self._can_lift_covers:  # no pin holds it, and it can swap two files with their covers
            look = partial(look_at, watched.opener)
            is_taken |= not all(look(x).mode for x in watched.pinned)
            is_taken |= watched.inode is not None and look(found.path).inode != watched.inode
        # One arrival is the file that is there now, unless the jail could have made that swap.
        explained = 1 if found.mode and not self._can_lift_covers else 0
        stops = [found.path] if was_missing else found.way
        is_taken |= any(self._arrived[x] > explained and self._could_make(x) for x in stops)
        if not (made or is_taken) or (calm is not None and calm == self._processes.tally()):
            return None
        change = "appeared" if made and was_missing else "replaced"
        change = change if made or found.mode else "removed"
        what = change if change == "appeared" else f"was {change}"
        complaint = f"{what} during the run, and the command could have done that"
        return Changed(made or guard.path, change, complaint)

    def _closed_anew(
        self, watched: _Watched, found: Found, look: Callable[[str], Seen]
    ) -> list[Changed]:
        """A pin holds a folder's name, not its rights. git passes over a hook that is shut in."""
        stops = {x: look(x) for x in found.way if x in found.links or stat.S_ISDIR(look(x).mode)}
        watched.owners = {x.inode: watched.owners.get(x.inode, x.owner) for x in stops.values()}
        closed = {x for x, seen in stops.items() if not seen.mode & stat.S_IXUSR}
        # Root can take a folder or a link from its owner, and so close it to them.
        taken = (x for x, seen in stops.items() if watched.owners[seen.inode] != seen.owner)
        closed |= {x for x in taken if not _is_open_to_all(watched.opener, x)}
        shut_out = [os.path.dirname(x) for x in found.way if look(x).error == errno.EACCES][:1]
        new, watched.closed = {*closed, *shut_out} - watched.closed, {*closed, *shut_out}
        if not (watched.guard.is_within_reach and self._has_begun):
            return []
        complaint = "was closed during the run, and a protected path lies behind it"
        return [Changed(folder, "removed", complaint) for folder in sorted(new)]

    def _shown_by_other_mounts(self) -> Iterator[Changed]:
        """Those that the launch could not cover: new, moved, laid bare, or with a link's new end.

        They are judged by the table alone, since the jail can keep us from getting to a mount.
        """
        covered = (x for x in self._watched if x.end and x.guard.role != Role.SYSTEM)
        ends = {(x.end, x.guard.access): x for x in covered}
        first, table = self._first_table, self._processes.mounts()
        present = {mount.identity: mount.point for mount in table}
        is_settled = not self.takes_later_mounts and all(
            present.get(x.identity, x.point) == x.point for x in first
        )
        for end, access in ends.keys() - (self._first_ends if is_settled else ()):
            has_moved = (end, access) not in self._first_ends
            # A folder may hold other mounts and listings, which its cover does not close.
            can_be_covered = not (has_moved and stat.S_ISDIR(ends[end, access].covered_mode))
            known = {(x.identity, alias) for x, alias in mounts_showing_any_of(end, first)}
            for mount, alias in mounts_showing_any_of(end, table):
                is_as_buried = all(
                    x.identity in present for x in first if is_within(alias, x.point)
                )
                is_foreseen = (mount.identity, alias) in known and is_as_buried and not has_moved
                is_closed = mount.is_read_only and access == Access.READ_ONLY
                is_guarded = (alias, access) in ends or (alias, Access.HIDE) in ends
                if not (is_foreseen or is_closed or (is_guarded and can_be_covered)):
                    problem = f"has no cover in the mount at {printable(mount.point)}"
                    yield Changed(end, "replaced", problem)

    def _was_moved(self, workspace: str) -> bool:
        status = os.fstat(self._workspaces[workspace])
        with suppress(OSError), held(self._view.open_hosts(workspace)) as place:
            if os.path.samestat(status, os.fstat(place)):
                # Its place in a kept home can be taken away from outside.
                seen = look_at(self._view.open, workspace)
                return seen.error in (0, *_GONE) and seen.inode != self._as_mounted[workspace]
        return status.st_nlink > 0

    # ---- What is within the jail's reach ----

    def _has_come_within_reach(
        self, watched: _Watched, found: Found, could_write: Callable[[str, bool], bool]
    ) -> bool:
        """The host may have given the file, or a folder on its way, another owner or mode."""
        guard = watched.guard
        if guard.is_within_reach or guard.role == Role.SYSTEM or not self._has_begun:
            return False
        ends = () if found.path in guard.spared else (found.path, os.path.dirname(found.path))
        folders = {*map(os.path.dirname, found.way), *ends}
        return any(could_write(x, x in ends) for x in folders) or any(
            self._could_make(x, needs_rights=True) for x in watched.new_links(found)
        )

    def _could_write(self, path: str, even_if_sticky: bool) -> bool:
        with suppress(OSError), held(self._view.open(path)) as place:
            if even_if_sticky or not os.fstat(place).st_mode & stat.S_ISVTX:
                return self._has_rights(place) and self._view.gives_more(place, Access.READ_ONLY)
        return False

    def _has_rights(self, place: int) -> bool:
        """To write. An owner has, whatever the mode is just now."""
        status = os.fstat(place)
        if self._uid != os.geteuid():
            return status.st_uid == self._uid or bool(status.st_mode & 0o022)
        is_owner = status.st_uid == self._uid != _UNMAPPED
        return is_owner or os.access(f"/proc/self/fd/{place}", os.W_OK)

    def _could_make(self, path: str, needs_rights: bool = False) -> bool:
        """If its folder is gone, the jail may have taken that away too, so the next decides."""
        view = self._view
        above = (x for x in ancestors(os.path.dirname(path)) if look_at(view.open_hosts, x).mode)
        folder = next(above, "/")
        try:
            with held(view.open(folder)) as place:
                if view.gives_more(place, Access.READ_ONLY):
                    return not needs_rights or self._has_rights(place)
        except OSError as error:
            if error.errno not in _GONE:  # the jail may bar the way for this very moment
                return True
        return self._is_open_elsewhere(folder)

    def _is_open_elsewhere(self, folder: str) -> bool:
        for mount, alias in mounts_showing(folder, self._processes.mounts()):
            if alias != folder and not mount.is_read_only:
                with suppress(OSError), held(self._view.open(alias)) as place:
                    if not self._view.gives_more(place, Access.READ_ONLY):
                        continue
                return True  # or the jail bars the way
        return False

    # ---- Mending ----

    def _mend(
        self, watched: _Watched, found: Found, look: Callable[[str], Seen]
    ) -> Exposure | None:
        folders = {look(x).inode: x for x in found.way if stat.S_ISDIR(look(x).mode)}
        if not self._has_begun:
            watched.first_folders = set(folders)
        new_stops, watched.way = set(found.way) - watched.way, set(found.way)
        is_followed = self._has_begun and watched.guard.role != Role.SYSTEM
        if is_followed and any(self._could_make(stop, needs_rights=True) for stop in new_stops):
            watched.guard = watched.guard._replace(is_within_reach=True)
        guard, name_before, exposure = watched.guard, watched.name, None
        change = "replaced" if watched.missing_since != -math.inf else "appeared"
        watched.links = found.links
        is_followed_by_host = watched.opener == self._view.open_hosts  # no cover changes that view
        watched.inode = look(found.path).inode if found.mode and is_followed_by_host else None
        if is_at_risk(guard):
            self.needs_tally = True
            folder, name = os.path.split(found.path)
            watch = self._watch(USING, self._view.open, folder)
            watched.name = (watch, name) if watch >= 0 else None
        mode_before, watched.covered_mode = watched.covered_mode, 0
        if not found.mode:
            watched.missing_since = watched.missing_since or time.monotonic()
            return None
        watched.missing_since = None
        with _unless_gone(), held(self._view.open(found.path)) as place:
            status = os.fstat(place)
            fits = guard.role != Role.SYSTEM or stat.S_ISREG(status.st_mode)
            if fits and self._view.gives_more(place, guard.access) and found.path != os.devnull:
                self._cover(guard, found.path, place)
                mode_before = mode_before if watched.name == name_before else 0
                new = {
                    x: self._mount_of(folders[x]) for x in folders.keys() - watched.first_folders
                }
                exposure = Exposure(guard, watched.name, change, os.dup(place), mode_before, new)
            watched.covered_mode = status.st_mode
        with _unless_gone(), held(self._view.open_hosts(found.path)) as place:
            self._count_links(watched, found.path, place)
        return exposure

    def _cover(self, guard: Guard, path: str, place: int) -> None:
        try:
            self._view.cover(Layer(path, guard.access, guard.text), place)
        except FileNotFoundError:  # the kernel says so of a mount whose source is gone, too
            status = os.fstat(place)
            is_harmless = guard.role == Role.SYSTEM or stat.S_ISDIR(status.st_mode)
            if is_harmless or look_at(self._view.open, path).inode != inode_of(status):
                raise
            cause = "it is a mount of a file that has been replaced, so mount it anew"
            raise OSError(errno.ESTALE, cause, path) from None

    def _count_links(self, watched: _Watched, path: str, place: int) -> None:
        status, guard = os.fstat(place), watched.guard
        if guard.role != Role.SYSTEM and stat.S_ISREG(status.st_mode):
            self._journal.watch(place, ATTRIB)
            if status.st_nlink > 1 and not watched.is_linked:
                watched.is_linked = self._tell(Changed(path, "linked"))

    # ---- Plumbing ----

    def _mount_of(self, folder: str) -> bytes:
        with suppress(OSError), held(self._view.open(folder)) as place:
            return trees.mount_id(place)
        return b""

    def _watch(self, events: int, opener: _Opener, folder: str) -> int:
        with suppress(OSError), held(opener(folder)) as place:
            if self._view.is_the_hosts(place):
                return self._journal.watch(place, events)
        return -1


def _is_open_to_all(opener: _Opener, stop: str) -> bool:
    with suppress(OSError), held(opener(stop)) as place:
        mode = os.fstat(place).st_mode
        if stat.S_ISLNK(mode):  # see fs.protected_symlinks
            return not look_at(opener, os.path.dirname(stop)).mode & stat.S_ISVTX
        has_acl = "system.posix_acl_access" in os.listxattr(f"/proc/self/fd/{place}")
        return mode & 0o111 == 0o111 and not has_acl
    return False


def _to_hold(guard: Guard, found: Found) -> Iterator[str]:
    """If the end is missing, only what leads to a link: the rest may be the jail's own."""
    has_end = found.mode or found.path in guard.spared
    return (x for x in found.way if has_end or any(is_within(link, x) for link in found.links))


def is_at_risk(guard: Guard) -> bool:
    return guard.role != Role.SYSTEM and (guard.is_within_reach or guard.access == Access.HIDE)


@contextmanager
def _unless_gone() -> Iterator[None]:
    """Then it has changed once more, and the next look will tell."""
    try:
        yield
    except OSError as error:
        if error.errno not in _GONE:
            raise
