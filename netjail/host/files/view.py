"""From the policy's entries, and the files as they lie now, to the jail's layers."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from netjail.errors import PolicyError
from netjail.host.files.entries import Entry, listed_entries, working_folder
from netjail.host.files.in_run import KeptInRun
from netjail.host.files.installation import hard_linked_code, installation_entries
from netjail.host.files.layout import SHOWN, Layout
from netjail.host.files.links import Links
from netjail.host.files.planted_links import refuse_planted_links
from netjail.host.files.reach import Reach
from netjail.jail.messages import Access, Layer
from netjail.linux.lookup import look_up, way_to
from netjail.linux.mounts import aliases_of, is_within, mount_table, moved, second_views
from netjail.policy.plan import FileRules
from netjail.text import printable

MAX_LAYERS = 500  # init holds a descriptor for each
_OWN_FOLDERS = ("/tmp", "/dev/shm")


class FileView:
    """Making one changes nothing on the host. It raises PolicyError for what it cannot protect."""

    def __init__(
        self,
        rules: FileRules,
        environment: Mapping[str, str],
        user: Reach,
        secret_files: Sequence[Entry] = (),
        sockets: Sequence[str] = (),
    ) -> None:
        self.entries = [*listed_entries(rules, environment), *secret_files]
        self.layout = Layout()
        self.reach = user._replace(is_left_writable=self.layout.is_writable_somehow)
        self.warnings: list[str] = []
        self.own_code: list[Entry] = []
        self.kept_visible: list[str] = []  # what no entry opens, but the jail needs
        self._is_confined = rules.write is not None
        self.shown_paths = [
            e.path for e in self.entries if e.access != Access.HIDE or e.holds_secret
        ]
        self._user = user
        writable = (entry.place() for entry in self.entries if entry.access == Access.WRITE)
        self.workspaces = {working_folder(), *writable}
        if not (self.entries or self._is_confined):
            return
        self._mounts = mount_table()
        if len(self.entries) > MAX_LAYERS:
            raise _too_many()
        home = environment.get("HOME") or "/"
        for entry in self.entries:
            self.layout.add(entry.place(), entry.access)
        if self._is_confined:
            self._confine(home)
        for socket in sockets:
            self._keep_visible(socket, even_in=(Access.OWN, Access.HIDE))
        in_use = KeptInRun({"HOME": home}, self.workspaces)
        refuse_planted_links(self.entries, self.layout, user, home, in_use)
        self._add_aliases()
        if self.layout.access_at(os.getcwd()) == Access.HIDE:
            raise PolicyError(
                "hide: the working folder is hidden; add . to write or read_only, "
                "or start netjail elsewhere"
            )

    @property
    def protected(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.access != Access.WRITE]

    def kept_in_run(self, environment: Mapping[str, str]) -> KeptInRun:
        kept = KeptInRun(environment, self.workspaces)
        judged = {entry.path for entry in self.entries}  # by refuse_planted_links
        for path in self.shown_paths:
            if path in judged:
                kept.keep(path)
            else:
                kept.keep_unless_planted(path)
        return kept

    def make_folders(self, gid: int) -> None:
        for entry in filter(self.will_make, self.entries):
            # Or a jail could have root make a folder for it anywhere.
            if self._user.uid != os.geteuid() and self._user.replaceable_links(entry.path):
                raise entry.mistake("it leads through a symbolic link to nothing; make the folder")
            entry.make_folder(self._user.uid, gid)

    def will_make(self, entry: Entry) -> bool:
        if not entry.is_folder or entry.find():
            return False
        if entry.access == Access.WRITE:
            return True
        # `.git/hooks/` must not bring a `.git` into being.
        has_parent = self.reach.can_write(os.path.dirname(entry.path))
        return has_parent and not self._user.replaceable_links(entry.path)

    def check_writable_paths(self) -> None:
        for entry in self.entries:
            if entry.access == Access.WRITE and not (entry.is_folder or entry.find()):
                raise entry.mistake(
                    f"{printable(entry.path)} does not exist; "
                    "make it, or end the entry with / to have a folder made"
                )

    def search_links(self) -> Links:
        links = Links(self.layout, self.reach)
        for entry in self.protected:
            if (found := entry.find()) and found != "/" and entry not in self.own_code:
                links.search(entry, found)
        for folder in hard_linked_code() if self._is_confined else ():
            links.watch_hard_links(folder)
        return links

    def layers(self) -> list[Layer]:
        """Each comes after those that it lies on."""
        layout = self.layout
        bases = [path for path, access in layout.listed.items() if access == Access.OWN]
        bases += ["/"] if layout.listed.get("/") == Access.READ_ONLY else []
        opened = filter(os.path.exists, [*bases, *layout.openings()])
        wanted = [Layer(path, layout.listed[path]) for path in opened]
        wanted += self._links_out_of_sight()
        wanted += (layer for entry in self.protected for layer in self.covers(entry))
        # For one path the last is kept: the strictest, and then the one that shows no text.
        wanted.sort(key=lambda layer: (layer.access, not layer.text))
        layers = {layer.path: layer for layer in wanted}
        if len(layers) > MAX_LAYERS:
            raise _too_many()
        return sorted(layers.values())

    def covers(self, entry: Entry) -> list[Layer]:
        """The layers that protect an entry as things lie now, pins included."""
        layout, found = self.layout, entry.find()
        aliases = list(self._aliases(found, entry.access)) if found else []
        places = [x for x in (found, *aliases) if x and layout.needs_cover(x, entry.access)]
        # In the jail's own /tmp a listed path is to be seen, and must not be writable.
        if found and entry.access == Access.HIDE and layout.around(found) == Access.OWN:
            places.append(found)
        stops = {stop for way in (entry.path, *aliases) for stop in way_to(way)} - set(places)
        pins = [
            Layer(stop, layout.access_at(stop), is_pin=True)
            for stop in stops
            if layout.access_at(stop) in SHOWN
            if os.path.lexists(stop) and self.reach.can_replace(stop)
        ]
        return sorted([*pins, *(Layer(place, entry.access, entry.text) for place in places)])

    def _confine(self, home: str) -> None:
        layout = self.layout
        layout.listed.setdefault("/", Access.READ_ONLY)
        for folder in map(os.path.realpath, filter(os.path.isdir, _OWN_FOLDERS)):
            layout.listed.setdefault(folder, Access.OWN)
        if layout.listed.get(start := os.getcwd()) == Access.OWN:
            layout.listed[start] = Access.READ_ONLY
            self.warnings.append(
                f"{start} is the working folder, so it is the host's and read-only; "
                "start netjail elsewhere, or add . to write"
            )
        for path in start, home:
            self._keep_visible(path)
        for entry in installation_entries():
            self._protect_own_code(entry)

    def _keep_visible(self, path: str, even_in: Sequence[Access] = (Access.OWN,)) -> None:
        real = os.path.realpath(path)
        is_out_of_sight = self.layout.access_at(real) in even_in and os.path.exists(real)
        if is_out_of_sight and real not in self.layout.listed:
            self.layout.add(real, Access.READ_ONLY)
            self.kept_visible.append(real)
        self.shown_paths.append(os.path.abspath(path))

    def _protect_own_code(self, entry: Entry) -> None:
        real = os.path.realpath(entry.path)
        if self.layout.listed.get(real) == Access.WRITE:
            self.warnings.append(
                f"netjail loads code from {printable(real)}, which write lists, so the command "
                "can change what the next netjail runs; install and start netjail elsewhere"
            )
            return
        self._keep_visible(entry.path)
        is_in_reach = self.reach.can_write(real) or self.reach.can_redirect(entry.path)
        if is_in_reach:
            if self.layout.access_at(real) not in SHOWN:  # the way to it must still be pinned
                entry = entry._replace(access=Access.HIDE)
            if is_within(os.getcwd(), real) and self.reach.can_write(os.getcwd()):
                self.warnings.append(
                    f"netjail loads code from {printable(real)}, so the working folder is "
                    "read-only; install netjail elsewhere, and start it as netjail"
                )
            self.own_code.append(entry)
            self.entries.append(entry)
            self.layout.add(real, entry.access)

    def _add_aliases(self) -> None:
        layout = self.layout
        # The hidden first: an alias that lies in a hidden folder needs nothing more.
        for entry in sorted(self.entries, key=lambda each: -each.access):
            found = entry.find()
            if found and entry.access == Access.WRITE and found != "/":
                for part, alias in second_views(found, self._mounts):
                    layout.add_writable_alias(part, alias)
            elif entry.access != Access.WRITE:
                aliases = self._aliases(found, entry.access) if found else self._to_come(entry)
                for alias in list(aliases):
                    if layout.access_at(alias) in SHOWN:
                        layout.add(alias, entry.access)

    def _to_come(self, entry: Entry) -> Iterator[str]:
        """The aliases that a missing path will have once it is made."""
        place = entry.place()
        folder = str(next(filter(os.path.exists, Path(place).parents)))
        return (moved(place, folder, alias) for alias in aliases_of(folder, self._mounts))

    def _aliases(self, path: str, access: Access) -> Iterator[str]:
        listed = self.layout.listed
        for part, alias in second_views(path, self._mounts) if path != "/" else ():
            # A part may have an entry of its own, under either name, which is more specific.
            has_own_entry = (
                self.layout.access_at(part) < access or listed.get(alias, access) < access
            )
            if part == path or not has_own_entry:
                yield alias

    def _links_out_of_sight(self) -> Iterator[Layer]:
        """A path that is to be seen may lead through a link in /tmp or in a hidden folder."""
        for path in self.shown_paths:
            if self.layout.access_at(os.path.realpath(path)) in SHOWN:
                for link in look_up(path).links:
                    if self.layout.access_at(link) not in SHOWN:
                        yield Layer(link, Access.READ_ONLY)


def _too_many() -> PolicyError:
    return PolicyError(f"files: more than {MAX_LAYERS} paths to mount; list their folders instead")
