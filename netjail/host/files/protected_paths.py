"""Watches the read-only and hidden paths, for what no mount can prevent.

A path that does not exist cannot be covered, and a rename from outside drops a cover. Either is
covered as soon as it is seen, and announced. If the jail itself could have done it, the run fails.
"""

import os
from collections.abc import Callable
from contextlib import suppress

from netjail.errors import NetjailError, SetupError
from netjail.host.files.entries import Entry
from netjail.host.files.view import FileView
from netjail.host.files.watching import MAX_COVERS
from netjail.host.jail_handle import JailHandle
from netjail.jail.messages import Access
from netjail.linux.lookup import look_up, way_to
from netjail.text import printable


class _Sighting:
    """How one entry lay at one moment. It holds those files, or others could get their inodes."""

    def __init__(self, entry: Entry, view: FileView) -> None:
        self.entry = entry
        self.found, self.links = entry.find(), _links_on_the_way(entry)
        self.layers = view.covers(entry)
        self.is_within_reach = view.reach.can_redirect(entry.path)
        missing = next((stop for stop in way_to(entry.path) if not os.path.lexists(stop)), None)
        self.can_be_made = missing is not None and view.reach.can_replace(missing)
        self._held: dict[str, int] = {}
        for layer in self.layers:
            with suppress(OSError):  # the next look will tell
                self._held[layer.path] = os.open(layer.path, os.O_PATH | os.O_NOFOLLOW)

    def leads_as_before(self) -> bool:
        return (self.entry.find(), _links_on_the_way(self.entry)) == (self.found, self.links)

    def is_in_place(self) -> bool:
        return self.leads_as_before() and all(self.still_holds(x.path) for x in self.layers)

    def still_holds(self, path: str) -> bool:
        with suppress(OSError, KeyError):
            return os.path.samestat(os.fstat(self._held[path]), os.lstat(path))
        return False

    def close(self) -> None:
        for descriptor in self._held.values():
            os.close(descriptor)


def _links_on_the_way(entry: Entry) -> list[str]:
    return look_up(entry.path).links


class ProtectedPaths:
    def __init__(self, view: FileView, say: Callable[[str], None]) -> None:
        self._view = view
        self._say = say
        self._sightings = [_Sighting(entry, view) for entry in view.protected]
        self._covers = 0
        self._announced: set[str] = set()
        self._complaints: dict[str, str] = {}

    def paths_to_watch(self) -> set[str]:
        names = (name for each in self._sightings for name in (each.entry.path, each.found) if name)
        return set(map(os.path.dirname, names))

    def look(self, jail: JailHandle) -> None:
        try:
            for index, before in enumerate(self._sightings):
                if not before.is_in_place():
                    now = _Sighting(before.entry, self._view)
                    self._judge(before, now)
                    self._cover_again(now, jail)
                    self._sightings[index] = now
                    before.close()
        except NetjailError as error:
            raise SetupError(str(error)) from None

    def finish(self) -> str | None:
        """Returns why the paths cannot be trusted, now that the run is over."""
        for before in self._sightings:
            try:
                if not before.is_in_place():
                    self._judge(before, _Sighting(before.entry, self._view))
            except NetjailError as error:
                self._complaints[before.entry.path] = str(error)
        return "\n".join(self._complaints.values()) or None

    def _judge(self, before: _Sighting, now: _Sighting) -> None:
        entry = now.entry
        could_be_the_jail = before.is_within_reach and self._view.reach.can_lift_covers
        if before.found:
            what = "was replaced" if now.found else "was removed"
        elif now.found or now.links != before.links:
            what = "appeared"
            could_be_the_jail |= before.can_be_made
            could_be_the_jail &= entry.access != Access.HIDE  # its own file is no secret to it
        else:
            return  # only a folder above it is new
        news = f"{printable(entry.path)} {what} during the run"
        if could_be_the_jail:
            self._complaints.setdefault(
                entry.path,
                f"{news}, and the command could have done that, though the policy protects it; "
                "review it before anything uses it",
            )
        lost_a_layer = any(not before.still_holds(layer.path) for layer in now.layers)
        if now.found and lost_a_layer and entry.path not in self._announced:
            self._announced.add(entry.path)
            risk = "read" if entry.access == Access.HIDE else "written to"
            ending = "; this run will end with status 125" if could_be_the_jail else ""
            self._say(f"{news}; the command may have {risk} it before it was covered{ending}")

    def _cover_again(self, now: _Sighting, jail: JailHandle) -> None:
        # A process that stands in a folder stays under any new mount there, and misses what is
        # mounted on that later. So no folder is pinned twice, and the deepest layer goes first.
        layers = [
            layer
            for layer in reversed(now.layers)
            if not (layer.is_pin and any(x.still_holds(layer.path) for x in self._sightings))
        ]
        name = printable(now.entry.path)
        self._covers += len(layers)
        if self._covers > MAX_COVERS:
            raise SetupError(f"{name} keeps being replaced; protect its folder instead")
        try:
            jail.cover_again(layers)
        except SetupError as error:
            if now.is_in_place():  # or it was replaced once more, and the next look will tell
                raise SetupError(f"{name} was replaced: {error}; run it again") from None
