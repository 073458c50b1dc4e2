"""Keeps the guarded paths covered, for what no mount can prevent.

A path that does not exist cannot be covered, and a rename from outside drops a cover. Either is
covered as soon as it is seen. If the jail may have been quicker, it is ended at once.
"""

import os
import select
import socket
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from netjail.jail.keeper.evidence import (
    NAMING,
    Exposure,
    Inquiry,
    Journal,
    Name,
)
from netjail.jail.keeper.guards import Guards, is_at_risk
from netjail.jail.keeper.processes import Processes, Tally
from netjail.jail.listing import Listing
from netjail.jail.messages import (
    Access,
    Changed,
    Done,
    Ending,
    LookNow,
    Protection,
)
from netjail.jail.view import View
from netjail.linux.channel import Channel
from netjail.linux.paths import held
from netjail.text import printable

_TICK_SECONDS = 0.5
_SOON_SECONDS = 0.05
_REST = 100  # times as long as the work, so that a busy folder costs little
_MAX_COMPLAINTS = 50  # the channel has room for these, whether or not the supervisor reads


class Watcher:
    def __init__(
        self, protection: Protection, descriptors: list[int], end_jail: Callable[[], None]
    ) -> None:
        """The first look is taken here, before any command runs."""
        root, backstage, here, namespace, channel = descriptors
        self.channel = Channel(socket.socket(fileno=channel))
        self._view = view = View(root, backstage, here, protection.start, namespace)
        self._end_jail = end_jail
        self._can_lift_covers = protection.can_lift_covers
        self._processes = Processes(view.open("/proc"))
        self._journal = Journal()
        self._guards = Guards(protection, view, self._journal, self._processes, self._tell)
        is_open = self._guards.takes_later_mounts
        self._mount_table = self._processes.open_mount_table() if is_open else None
        self._listings: dict[int, Listing] = {}
        # A new mount would not reach a nested sandbox, which would then see an empty file.
        for number, listed in enumerate(() if self._can_lift_covers else protection.listed):
            with suppress(FileNotFoundError):  # init could not make it
                listing = Listing(view, number, listed)
                watch = self._journal.watch(listing.hosts, NAMING)
                self._listings[watch if watch >= 0 else -1 - number] = listing
        self._calm: Tally = None  # from before every change that is not judged yet
        self._renamed: set[Name] = set()
        self._is_stirred = self._has_ended = False
        self._next_tick = self._next_tally = self._rest_until = 0.0
        self._look_at_guards(is_first=True)
        self._follow(everything=True)

    def wait(self, other: Channel) -> None:
        """Watches until the other channel has a message."""
        while not self._has_ended:
            now, journal = time.monotonic(), self._journal
            is_resting = now < self._rest_until
            has_duties = self._guards.needs_tally or not journal.is_whole or self._has_names_due()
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
        if self._guards.needs_tally and (is_urgent or is_tick or began >= self._next_tally):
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
            self._is_stirred |= self._guards.note_change((watch, name), is_arrival) or not name

    def _look_at_guards(self, is_first: bool = False) -> None:
        self._is_stirred = False
        complaints, exposures = self._guards.look(self._calm)
        if not is_first:
            complaints += self._judge(exposures)
        for exposure in exposures:
            os.close(exposure.place)
        if complaints:
            self._end(complaints)

    def _judge(self, exposures: list[Exposure]) -> Iterator[Changed]:
        # A cover on a folder does not reach whoever stands in it, and keeps us from seeing that.
        at_risk = [
            x for x in exposures if is_at_risk(x.guard) or stat.S_ISDIR(os.fstat(x.place).st_mode)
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

    # ---- Acting ----

    def _end(self, complaints: list[Changed]) -> None:
        self._has_ended = True
        self.channel.send(Ending())
        self._end_jail()
        unique = {os.path.normpath(x.path): x for x in (*self._guards.last_suspects(), *complaints)}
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
            ways, hidden = self._guards.hidden_ways, self._guards.hidden
            for path in listing.follow(names, ways, hidden, self._processes.mount_points):
                self._is_stirred |= self._guards.is_on_a_way(path)

    def _has_names_due(self) -> bool:
        return any(listing.due for listing in self._listings.values())
