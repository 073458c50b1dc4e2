"""Keeps the guarded paths covered, for what no mount can prevent.

A path that does not exist cannot be covered, and a rename from outside drops a cover. Either is
covered as soon as it is seen. If the jail may have been quicker, it is ended at once.
"""

import errno
import math
import os
import select
import socket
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
    Inquiry,
    Journal,
    Name,
)
from netjail.jail.keeper.processes import Processes, Tally
from netjail.jail.listing import Listing
from netjail.jail.messages import (
    Access,
    Changed,
    Done,
    Ending,
    Guard,
    Layer,
    LookNow,
    Protection,
    Role,
)
from netjail.jail.view import View, follow
from netjail.linux import trees
from netjail.linux.channel import Channel
from netjail.linux.mounts import is_within, mounts_showing, mounts_showing_any_of
from netjail.linux.paths import Found, Inode, Seen, ancestors, held, inode_of, look_at
from netjail.text import printable

_TICK_SECONDS = 0.5
_SOON_SECONDS = 0.05
_REST = 100  # times as long as the work, so that a busy folder costs little
_UNMAPPED = 65534  # the owner of every file that is not the user's
_MAX_COMPLAINTS = 50  # the channel has room for these, whether or not the supervisor reads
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
    first_folders: set[Inode] = field(default_factory=set)  # on the way at launch
    covered_mode: int = 0  # of the file, if it had its cover at the last look
    inode: Inode | None = None  # of what it led to at the last look
    is_linked: bool = False
    end: str = ""  # where it leads now, unless that is spared

    def new_links(self, found: Found) -> list[str]:
        return [link for link, target in found.links.items() if self.links.get(link) != target]


class Watcher:
    def __init__(
        self, protection: Protection, descriptors: list[int], end_jail: Callable[[], None]
    ) -> None:
        """The first look is taken here, before any command runs."""
        root, backstage, here, namespace, channel = descriptors
        self.channel = Channel(socket.socket(fileno=channel))
        self._view = view = View(root, backstage, here, protection.start, namespace)
        self._end_jail = end_jail
        self._can_lift_covers, self._uid = protection.can_lift_covers, protection.uid
        self._processes = Processes(view.open("/proc"))
        self._journal = Journal()
        self._watched = [_Watched(guard, view.open_unsteered) for guard in protection.guards]
        self._watched += (
            _Watched(x, view.open_hosts) for x in protection.guards if x.role != Role.SYSTEM
        )
        self._workspaces = {x: view.open_hosts(x) for x in protection.workspaces}
        is_open_to_mounts = protection.takes_later_mounts and any(
            x.role != Role.SYSTEM for x in protection.guards
        )
        self._mount_table = self._processes.open_mount_table() if is_open_to_mounts else None
        self._listings: dict[int, Listing] = {}
        # A new mount would not reach a nested sandbox, which would then see an empty file.
        for number, listed in enumerate(() if self._can_lift_covers else protection.listed):
            with suppress(FileNotFoundError):  # init could not make it
                listing = Listing(view, number, listed)
                watch = self._journal.watch(listing.hosts, NAMING)
                self._listings[watch if watch >= 0 else -1 - number] = listing
        self._needs_tally = False
        self._calm: Tally = None  # from before every change that is not judged yet
        self._hidden: set[str] = set()
        self._hidden_ways: set[str] = set()
        self._stops: dict[Name, set[str]] = {}  # the paths on the guards' ways, by journal name
        self._arrived = Counter[str]()  # how many new files each has got since the last look
        self._renamed: set[Name] = set()
        self._is_stirred = self._was_blind = self._has_ended = self._has_begun = False
        self._next_tick = self._next_tally = self._rest_until = 0.0
        self._look_at_guards()
        self._first_ends = {(x.end, x.guard.access) for x in self._watched}
        self._first_table = self._processes.mounts()
        self._follow(everything=True)
        self._has_begun = True

    def wait(self, other: Channel) -> None:
        """Watches until the other channel has a message."""
        while not self._has_ended:
            now, journal = time.monotonic(), self._journal
            is_resting = now < self._rest_until
            has_duties = self._needs_tally or not journal.is_whole or self._has_names_due()
            until = self._rest_until if is_resting else self._next_tick if has_duties else None
            poll = select.poll()
            for each in (
                other.socket,
                self.channel.socket,
                None if is_resting else journal.descriptor,
            ):
                if each is not None:
                    poll.register(each, select.POLLIN)
            if self._mount_table is not None:
                poll.register(self._mount_table, select.POLLPRI)
            seconds = 0 if self._is_stirred else until and max(0, until - now)
            ready = dict(poll.poll(seconds and seconds * 1000))
            self._is_stirred |= self._mount_table in ready
            is_asked = self.channel.socket.fileno() in ready
            if is_asked:
                self.channel.receive(LookNow)
            self.look(is_forced=is_asked)
            if is_asked and not self._has_ended:
                self.channel.send(Done())
            if other.socket.fileno() in ready:
                return

    def look(self, is_forced: bool) -> None:
        if self._has_ended:
            return
        try:
            self._look(is_forced)
        except OSError as error:
            cause = f"{printable(error.filename or 'a protected path')}: {error.strerror}"
            self._end([Changed("", "", f"cannot keep the files covered: {cause}; run it again")])

    def finish(self) -> None:
        """Call once nothing runs in the jail."""
        self.look(is_forced=True)
        self._has_ended = True
        self.channel.close()

    def _look(self, is_forced: bool) -> None:
        journal, began = self._journal, time.monotonic()
        is_tick = began >= self._next_tick
        if is_tick:
            self._next_tick = began + _TICK_SECONDS
        self._read_journal()
        is_blind = journal.has_overflowed or (is_tick and not journal.is_whole)
        is_urgent = self._is_stirred or is_forced or is_blind
        if is_urgent:
            self._look_at_guards()
        if self._has_ended:
            return
        self._follow(everything=is_blind)
        # A tally counts once all that came before it has been judged.
        if self._needs_tally and (is_urgent or is_tick or began >= self._next_tally):
            tally = self._processes.tally()
            self._read_journal()
            if not journal.is_whole:
                self._look_at_guards()
            is_busy = tally is None or tally != self._calm
            if not self._is_stirred and not journal.has_overflowed:
                self._calm = tally
            self._next_tally = time.monotonic() + _REST * (time.monotonic() - began)
            if is_busy:  # it may be about to wait
                self._next_tick = min(self._next_tick, max(self._next_tally, began + _SOON_SECONDS))
        if not (is_urgent or is_tick or self._is_stirred):
            self._rest_until = time.monotonic() + 0.001

    def _read_journal(self) -> None:
        changes = self._journal.read(self._calm)
        for watch, name, is_arrival in changes:
            if watch in self._listings and name:
                self._renamed.add((watch, name))
            if (watch, name) in self._stops or not name:
                self._is_stirred = True
                if is_arrival:
                    self._arrived.update(self._stops.get((watch, name), ()))

    # ---- Guards ----

    def _look_at_guards(self) -> None:
        journal, self._is_stirred = self._journal, False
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
        self._stops, self._hidden_ways, self._hidden = {}, set(), set()
        for watched in self._watched:
            look_at_way = partial(look, watched.opener)
            found = follow(watched.guard, look_at_way)
            if watched.guard.access == Access.HIDE:
                self._hidden_ways.update(found.way)
                self._hidden.add(found.path)
            watched.end = "" if found.path in watched.guard.spared else found.path
            if self._has_come_within_reach(watched, found, could_write):
                watched.guard = watched.guard._replace(is_within_reach=True)
            if watched.guard.is_within_reach and watched.guard.access == Access.READ_ONLY:
                for stop in (x for x in found.way[:-1] if stat.S_ISDIR(look_at_way(x).mode)):
                    watch_mode_of(watched.opener, stop)
            complaints += self._closed_anew(watched, found, look_at_way)
            if self._has_begun and (complaint := self._suspect(watched, found)):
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
        if self._has_begun:
            complaints += self._judge(exposures)
        for exposure in exposures:
            os.close(exposure.place)
        if complaints:
            self._end(complaints)

    def _suspect(self, watched: _Watched, found: Found) -> Changed | None:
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
        if not (made or is_taken) or self._was_idle(self._calm):
            return None
        change = "appeared" if made and was_missing else "replaced"
        change = change if made or found.mode else "removed"
        what = change if change == "appeared" else f"was {change}"
        complaint = f"{what} during the run, and the command could have done that"
        return Changed(made or guard.path, change, complaint)

    def _closed_anew(
        self, watched: _Watched, found: Found, look: Callable[[str], Seen]
    ) -> list[Changed]:
        """A pin holds a folder's name, but not its mode. git passes over a hook that is shut in."""
        modes = {stop: look(stop).mode for stop in found.way}
        closed = {x for x, mode in modes.items() if stat.S_ISDIR(mode) and not mode & stat.S_IXUSR}
        shut_out = [os.path.dirname(x) for x in found.way if look(x).error == errno.EACCES][:1]
        new, watched.closed = {*closed, *shut_out} - watched.closed, {*closed, *shut_out}
        # A hidden path may be shut in, so long as we can still see to its cover.
        is_at_risk = bool(shut_out) or watched.guard.access == Access.READ_ONLY
        if not (is_at_risk and watched.guard.is_within_reach and self._has_begun):
            return []
        complaint = "was closed during the run, and a protected path lies behind it"
        return [Changed(folder, "removed", complaint) for folder in sorted(new)]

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

    def _shown_by_other_mounts(self) -> Iterator[Changed]:
        """Those that the launch could not cover: new, moved, laid bare, or with a link's new end.

        They are judged by the table alone, since the jail can keep us from getting to a mount.
        """
        covered = (x for x in self._watched if x.end and x.guard.role != Role.SYSTEM)
        ends = {(x.end, x.guard.access): x for x in covered}
        first, table = self._first_table, self._processes.mounts()
        present = {mount.identity: mount.point for mount in table}
        is_settled = self._mount_table is None and all(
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
                return False
        return status.st_nlink > 0

    def _could_make(self, path: str, needs_rights: bool = False) -> bool:
        """If its folder is gone, the jail may have taken that away too, so the next decides."""
        view = self._view
        above = (x for x in ancestors(os.path.dirname(path)) if look_at(view.open_hosts, x).mode)
        folder = next(above, "/")
        with suppress(OSError), held(view.open(folder)) as place:
            if view.gives_more(place, Access.READ_ONLY):
                return not needs_rights or self._has_rights(place)
        return self._is_open_elsewhere(folder)

    def _is_open_elsewhere(self, folder: str) -> bool:
        for mount, alias in mounts_showing(folder, self._processes.mounts()):
            if alias != folder and not mount.is_read_only:
                with suppress(OSError), held(self._view.open(alias)) as place:
                    if not self._view.gives_more(place, Access.READ_ONLY):
                        continue
                return True  # or the jail bars the way
        return False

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
        if _is_at_risk(guard):
            self._needs_tally = True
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

    def _judge(self, exposures: list[Exposure]) -> Iterator[Changed]:
        # A cover on a folder does not reach whoever stands in it, and keeps us from seeing that.
        at_risk = [
            x for x in exposures if _is_at_risk(x.guard) or stat.S_ISDIR(os.fstat(x.place).st_mode)
        ]
        if not at_risk:
            return
        if self._can_lift_covers:
            complaint = "changed during the run, and no new cover reaches into a nested sandbox"
            yield from (Changed(each.guard.path, "replaced", complaint) for each in at_risk)
            return
        used = Inquiry(self._journal, self._processes, self._calm, self._read_journal).of(at_risk)
        for exposure in at_risk:
            guard = exposure.guard
            if exposure in used:
                what = "appeared" if exposure.change == "appeared" else "was replaced"
                risk = "read" if guard.access == Access.HIDE else "written to"
                complaint = f"{what} during the run, and the command may have {risk} it"
                yield Changed(guard.path, "replaced", complaint)
            else:
                self._tell(Changed(guard.path, exposure.change))
        if not self._is_stirred:  # otherwise a name may have changed hands again since its cover
            self._journal.unjudged.clear()

    def _was_idle(self, since: Tally) -> bool:
        return since is not None and since == self._processes.tally()

    # ---- Acting ----

    def _end(self, complaints: list[Changed]) -> None:
        self._has_ended = True
        self.channel.send(Ending())
        self._end_jail()
        self._calm = None
        look = cache(look_at)  # it may have made more in the meantime
        more = (self._suspect(x, follow(x.guard, partial(look, x.opener))) for x in self._watched)
        unique = {os.path.normpath(each.path): each for each in (*filter(None, more), *complaints)}
        for each in list(map(self._settled, unique.values()))[:_MAX_COMPLAINTS]:
            self.channel.send(each)
        self.channel.close()

    def _settled(self, news: Changed) -> Changed:
        """What has appeared is set aside, so that nothing outside takes it for the user's."""
        if not news.path:
            return news
        outcome, moved_to = "review it before anything uses it", ""
        if news.change == "appeared":
            folder, name = os.path.split(news.path)
            new_name = f"{name[:200]}.netjail-{os.urandom(4).hex()}"
            try:
                with held(self._view.open(folder)) as parent:
                    os.rename(name, new_name, src_dir_fd=parent, dst_dir_fd=parent)
                moved_to = os.path.join(folder, new_name)
                outcome = f"it was set aside as {printable(moved_to)}, for you to review"
            except OSError as error:
                outcome = f"it could not be set aside ({error.strerror}), so {outcome}"
        complaint = f"{printable(news.path)} {news.complaint}, so the jail was ended; {outcome}"
        return news._replace(complaint=complaint, moved_to=moved_to)

    def _tell(self, news: Changed) -> bool:
        """Watching goes on while the supervisor is stopped, so this must not wait for it."""
        poll = select.poll()
        poll.register(self.channel.socket, select.POLLOUT)
        if has_room := bool(poll.poll(0)):
            self.channel.send(news)
        return has_room

    # ---- Listings ----

    def _follow(self, everything: bool) -> None:
        renamed, self._renamed = self._renamed, set()
        for watch, listing in self._listings.items():
            names = listing.names() if everything else {x for w, x in renamed if w == watch}
            ways, hidden = self._hidden_ways, self._hidden
            for path in listing.follow(names, ways, hidden, self._processes.mount_points):
                self._is_stirred |= any(path in paths for paths in self._stops.values())

    def _has_names_due(self) -> bool:
        return any(listing.due for listing in self._listings.values())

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


def _to_hold(guard: Guard, found: Found) -> Iterator[str]:
    """If the end is missing, only what leads to a link: the rest may be the jail's own."""
    has_end = found.mode or found.path in guard.spared
    return (x for x in found.way if has_end or any(is_within(link, x) for link in found.links))


def _is_at_risk(guard: Guard) -> bool:
    return guard.role != Role.SYSTEM and (guard.is_within_reach or guard.access == Access.HIDE)


@contextmanager
def _unless_gone() -> Iterator[None]:
    """Then it has changed once more, and the next look will tell."""
    try:
        yield
    except OSError as error:
        if error.errno not in _GONE:
            raise
