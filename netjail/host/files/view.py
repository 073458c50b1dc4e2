"""From the policy's entries, and the files as they lie now, to the jail's layout and layers."""

import errno
import os
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import takewhile

from netjail.drafts.checkouts import parts_of, project_of
from netjail.errors import PolicyError
from netjail.host.files.entries import (
    NETJAILS_FOLDER,
    Entry,
    entry_for,
    folder_owners,
    has_wildcard,
    listed_entries,
    netjails_folders,
    pin_of_git,
)
from netjail.host.files.layout import SHOWN, Layout
from netjail.host.files.links import Links
from netjail.host.files.own_code import LinkedCode, installation_entries
from netjail.host.files.wildcards import matches_of
from netjail.jail.messages import Access, Layer, Role
from netjail.linux.folders import state_folder
from netjail.linux.mounts import is_within, outermost, run_folders
from netjail.linux.paths import Found, Resolver, ancestors, working_folder
from netjail.policy.plan import HOMES, FileRules
from netjail.relay.ca_settings import AUTHORITY_FILE, CA_VARIABLES
from netjail.text import printable

_TEMPORARY_FOLDERS = ("/tmp", "/dev/shm")
_ALWAYS_IN_RUN = ("/run/current-system", "/run/media", "/run/secrets", "/run/wrappers")


class FileView:
    """Making one changes nothing on the host. It raises PolicyError for what it cannot protect."""

    def __init__(
        self,
        rules: FileRules,
        environment: Mapping[str, str],
        uid: int,
        resolver: Resolver,
        is_a_ceiling: bool = False,
        ceilings_writable: Sequence[Found] | None = None,
    ) -> None:
        """`ceilings_writable` is None unless a ceiling's view lies under this one."""
        # A path may use a variable that the jail does not get.
        variables = {**os.environ, **environment}
        self.entries = listed_entries(rules, variables, resolver)
        self.is_confined = rules.write is not None or bool(rules.draft)
        self.has_rules = self.is_confined or bool(self.entries or rules.hide or rules.home)
        drafts = [entry_for(Access.WRITE, "draft", x, variables, resolver) for x in rules.draft]
        self.resolver = resolver.with_writable(x.found.path for x in (*self.writable, *drafts))
        self.layout = Layout(uid, resolver.sees)
        self.ceiling: list[Layer] = []
        self.warnings: list[str] = []
        self.shown: list[Found] = []  # the jail needs the way to each of these
        self._start = working_folder()
        self.home = self.resolver.folder_named(home := environment.get("HOME") or "/root")
        self._own_folders: dict[str, Access] = {}  # with what the jail would have had there
        self._kept: list[str] = []  # in sight there, though no entry says so
        self._cut_short: list[tuple[str, Found]] = []  # variables that lead through a planted link

        self.drafts = self._parts_of(drafts)
        self.own_home = rules.home
        self.copied_in = [
            entry_for(Access.WRITE, "copy_in", x, variables, resolver) for x in rules.copy_in
        ]
        patterns = filter(has_wildcard, rules.hide)
        unlisted = [y for x in patterns for y in matches_of(x, variables, self.resolver, self.home)]
        if rules.home == "kept" and (top := self.resolver.checkout_of(self._start)):
            is_a_project = not is_within(self.home, top)
            unlisted += [pin_of_git(top, "files.home", self.resolver)] if is_a_project else []
        owners = folder_owners(environment, uid) if ceilings_writable is None else []
        netjails = [y for x in owners for y in netjails_folders(x, self.resolver)]
        if matches := [x for x in unlisted if x.access == Access.HIDE]:
            from netjail.host.files import committed  # no other policy pays for running git

            untracked, tracked = committed.sort_matches(matches, self.resolver)
            self.entries += untracked
        # As if they were listed, so that no link brings a part of one into sight.
        self.entries += (x for x in netjails if x.access == Access.HIDE)

        # First what the policy says by itself. No planted link has a part in that.
        for entry in self.entries:
            is_a_guess = not resolver.sees_all(entry.found) or (
                entry.found.mode and entry.found.error == errno.ENOENT
            )
            if entry.access == Access.WRITE or is_a_guess:
                self.resolver.refuse_planted_link(entry.found, entry.label)
        planted = self.resolver.planted_link
        direct = [x for x in self.entries if x.is_as_listed and not planted(x.found)]
        for entry in direct:
            self.layout.add(entry.found.path, entry.access)
        self.listed_as_read_only = [x.found.path for x in direct if x.access == Access.READ_ONLY]
        for part in self.drafts:  # the jail sees the host's files there, and cannot change them
            self.layout.add(part, Access.READ_ONLY)
        self._add_own_folders()
        # Only what protects a link's target may follow it into what a ceiling hides.
        self._guarding = self.resolver
        if is_a_ceiling:
            self.resolver = self.resolver.with_writable(())
            self.resolver.sees_past_links = self.layout.is_in_sight
        self.entries = list(map(self._sparing_the_jails_own, self.entries))
        listed = list(self.entries)
        for entry in (each for each in direct if each.access == Access.HIDE):
            self._close_other_names(entry)
        self._keep_what_programs_need(environment)
        for found in ceilings_writable if ceilings_writable and not self.is_confined else ():
            self._keep(found._replace(mode=found.mode or stat.S_IFDIR))  # it is about to be made
        for part in self.drafts:
            self._stand_in_for(part, Access.READ_ONLY, "a draft")
        if rules.home:
            listed = self._give_own_home(environment, listed)
        own_code = list(installation_entries(self._guarding)) if self.is_confined else []
        for entry in own_code:
            self._keep(entry.found)
        named = {*self.drafts, *(entry.found.path for entry in direct)}
        self.links = Links(self.layout, named, self._guarding, self._start, home, is_a_ceiling)
        for entry in listed:
            self.links.refuse_prying(entry, entry.found, planted(entry.found))

        # All else only closes, hiding first, so none can open another.
        self._close_with_targets([x for x in listed if x.access == Access.HIDE])
        read_only = [x for x in listed if x.access == Access.READ_ONLY]
        for entry in (x for x in read_only if not self.layout.shows(x.found.path)):
            self.resolver.refuse_planted_link(entry.found, entry.label)
        self._close_with_targets(read_only)
        self.shown += (entry.found for entry in listed if entry.access in SHOWN)
        for entry in (
            committed.still_to_hide(tracked, self.resolver, self.layout) if matches else ()
        ):
            self.links.refuse_prying(entry, entry.found, planted(entry.found))
            self.protect(entry)
        pins = (x for x in unlisted if not self.is_drafted(x.path))
        for entry in (x for x in (*pins, *netjails) if x.access == Access.READ_ONLY):
            self.protect(entry)
        for entry in own_code:
            self._protect_own_code(entry)
        self._report_dead_ends()
        self._refuse_opening_netjails_folders()
        self._refuse_hidden_system()
        self.refuse_hidden_start()

    @property
    def writable(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.access == Access.WRITE]

    @property
    def protected(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.closes]

    def protect(self, entry: Entry) -> None:
        """Add what netjail itself protects. It brings nothing of the host's into sight."""
        self.entries.append(entry := self._sparing_the_jails_own(entry))
        self._close_with_targets([entry])
        if entry.is_a_copy:
            self.shown.append(entry.found)

    def join(self, other: "FileView") -> None:
        """Take over what another view found, once the layout holds that of both."""
        is_newly_confined = other.is_confined and not self.is_confined
        self.is_confined |= other.is_confined
        self.has_rules |= other.has_rules
        writable = [x.found.path for x in other.writable]
        self.resolver = self.resolver.with_writable(writable)
        self._guarding = self._guarding.with_writable(writable)
        self.shown += other.shown
        self.listed_as_read_only = (self if self.drafts else other).listed_as_read_only
        self.drafts = outermost([*other.drafts, *self.drafts])
        self.own_home = min(
            filter(None, (self.own_home, other.own_home)), key=HOMES.index, default=None
        )
        self.copied_in += other.copied_in
        self.layout.closed |= other.layout.closed
        self.warnings += other.all_warnings()
        self.links.suspects.join(other.links.suspects)
        # The next netjail finds its code by ways that the other may not have seen.
        for entry in installation_entries(self._guarding) if is_newly_confined else ():
            self._protect_own_code(entry)

    def copy_linked_code(self) -> None:
        """For a run, once the layout is final. What cannot be copied is checked at the end."""
        if self.is_confined:
            code = LinkedCode(self.layout, self.entries, self._guarding)
            suspects = self.links.suspects
            suspects.files |= code.replace_with_copies()
            suspects.files = {x: y for x, y in suspects.files.items() if x not in code.replaced}
            code.refuse_old_mappings()

    def all_warnings(self) -> list[str]:
        return list(dict.fromkeys([*self.warnings, *self.links.warnings]))

    def check_writable_paths(self) -> None:
        for part in (x for x in self.drafts if not self.layout.shows(x)):
            raise PolicyError(
                f"the draft would show {printable(part)}, which is hidden; hide the paths in it "
                "instead, or start netjail at the top of the project"
            )
        for entry in self.writable:
            if any(entry.found.path.startswith(f"{part}/") for part in self.drafts):
                raise entry.mistake("it lies in a draft, where all is writable; remove the entry")
            if not (entry.is_folder or entry.found.mode):
                raise entry.mistake(
                    f"{printable(entry.path)} does not exist; "
                    "make it, or end the entry with / to have a folder made"
                )

    def _refuse_opening_netjails_folders(self) -> None:
        """The most specific entry wins, but not over these."""
        for folder in (x for x in self.protected if x.note == NETJAILS_FOLDER):
            for name in self.layout.names_of(folder.found.path):
                for path, access in self.layout.listed.items():
                    if access < folder.access and is_within(path, name):
                        state = "hidden" if folder.access == Access.HIDE else "read-only"
                        raise folder.mistake(
                            f"it is {state} in every jail, and {printable(path)} lies in it; "
                            "use a path elsewhere"
                        )

    def _refuse_hidden_system(self) -> None:
        shown = [x for x, access in self.layout.listed.items() if access in SHOWN]
        for entry in (x for x in self.protected if x.found.path in ("/usr", "/dev")):
            if entry.access == Access.HIDE and not any(
                is_within(x, entry.found.path) for x in shown
            ):
                raise entry.mistake("no program could run; hide the folders that matter")

    def refuse_hidden_start(self) -> None:
        is_at_home = self.own_home and self._start == self.home
        if self.layout.access_at(self._start) == Access.HIDE and not is_at_home:
            raise PolicyError(
                "hide: the working folder is hidden; add . to write or read_only, "
                "or start netjail elsewhere"
            )

    def will_make(self, entry: Entry) -> bool:
        is_missing = entry.is_folder and entry.is_as_listed and not entry.found.mode
        is_moot = entry.access != Access.WRITE and self.is_stored(entry.found.path)
        if not is_missing or is_moot or self.resolver.planted_link(entry.found):
            return False
        # `.git/hooks/` must not bring a `.git` into being.
        parent = os.path.dirname(entry.found.path)
        return entry.access == Access.WRITE or self.layout.can_write(parent)

    # ---- What it comes to ----

    def is_drafted(self, path: str) -> bool:
        return any(is_within(path, part) for part in self.drafts)

    def is_stored(self, path: str) -> bool:
        """Whether the jail has a draft there, or its own home, in place of the host's files."""
        way = takewhile(lambda x: x != self.home, ancestors(path))
        is_in_home = self.own_home is not None and is_within(path, self.home)
        return self.is_drafted(path) or (is_in_home and not any(map(self.layout.shows, way)))

    def layers(self) -> list[Layer]:
        """Each comes after those that it lies on. A draft and a home are yet to be laid on top."""
        texts = {x.found.path: x.text for x in self.entries if x.text}
        copies = {x.found.path for x in self.entries if x.is_a_copy}
        layers = [
            Layer(path, access, texts.get(path, ""))
            for path, access in self.layout.listed.items()
            if access != self.layout.around(path) or path in copies
        ]
        inside = tuple(f"{part}/" for part in self.drafts)
        layers = [x for x in layers if not x.path.startswith(inside)]  # the draft sees to those
        # Init hides one that lies above the working folder.
        closed = (x for x in self.layout.closed if not is_within(self._start, x))
        return sorted([*layers, *(Layer(x, Access.HIDE) for x in closed if self.layout.shows(x))])

    def sight(self) -> Callable[[str], bool]:
        """Whether the jail finds the host's name at a path, as the layout is now."""
        way = self.way()
        return lambda path: path in way or self.layout.is_in_sight(path)

    def way(self) -> dict[str, str]:
        """What is to be seen may lie behind a link in /run, in /tmp or in a hidden folder."""
        layout, way = self.layout, {}
        copies = {x.found.path for x in self.entries if x.is_a_copy}
        for found in self.shown:
            link = self.resolver.planted_link(found)
            is_shown = layout.shows(link or found.path) or found.path in copies
            if is_shown or stat.S_ISSOCK(found.mode):
                for stop in found.way[: found.way.index(link) if link else None]:
                    is_passed = stop in found.links or stat.S_ISDIR(self.resolver.look(stop).mode)
                    if is_passed and not (layout.shows(stop) or self.is_drafted(stop)):
                        way[stop] = found.links.get(stop, "")
        return way

    # ---- The jail's own folders, and what stays in sight there ----

    def _add_own_folders(self) -> None:
        layout = self.layout
        own = set(run_folders())
        if self.is_confined:
            layout.listed.setdefault("/", Access.READ_ONLY)
            temporary = (self.resolver.find(folder) for folder in _TEMPORARY_FOLDERS)
            own |= {each.path for each in temporary if each.mode} - layout.listed.keys()
        if self._start in own - run_folders():
            own.remove(self._start)
            self.warnings.append(
                f"{self._start} is the working folder, so it is the host's; "
                "start netjail elsewhere, or add . to write"
            )
        self._own_folders = {folder: layout.access_at(folder) for folder in own}
        layout.listed |= dict.fromkeys(own, Access.OWN)

    def _keep_what_programs_need(self, environment: Mapping[str, str]) -> None:
        for path in self._start, *_ALWAYS_IN_RUN, AUTHORITY_FILE:
            self._keep(self.resolver.find(path))
        for variable, path in _named_paths(environment):
            found = self.resolver.find(path)
            is_kept_in_tmp = variable == "HOME" or variable in CA_VARIABLES
            is_in_run = any(is_within(found.path, folder) for folder in run_folders())
            if is_kept_in_tmp or is_in_run or self.layout.shows(found.path):
                self._keep(found)
                if self.resolver.planted_link(found):
                    self._cut_short.append((variable, found))

    def _keep(self, found: Found) -> None:
        """In sight, though it lies in a folder of the jail's own."""
        if not found.mode:
            return
        self.shown.append(found)
        is_out_of_sight = self.layout.access_at(found.path) == Access.OWN
        if is_out_of_sight and not self.resolver.planted_link(found):
            folder = self._own_folder_of(found.path)
            access = self._own_folders[folder]
            if access in SHOWN and folder != found.path:
                self.layout.add(found.path, access)
                self._kept.append(found.path)

    def _report_dead_ends(self) -> None:
        """The jail follows a planted link by itself, and gets only what it would see anyway."""
        way = self.way() if self._cut_short else {}
        for variable, found in self._cut_short:
            # Every jail gets the links at the top of /run.
            links = (x for x in found.links if os.path.dirname(x) not in run_folders())
            needed = (x for x in (found.path, *links) if x not in way)
            unseen = next((x for x in needed if self.layout.access_at(x) == Access.OWN), None)
            if found.mode and unseen:
                if variable == "HOME":
                    self.resolver.refuse_planted_link(found, variable)
                link = printable(self.resolver.planted_link(found) or "")
                self.warnings.append(
                    f"{variable}: {link} is a symbolic link into the host's "
                    f"{self._own_folder_of(unseen)}, which a checkout or an earlier command may "
                    "have planted, so it leads nowhere in the jail; "
                    f"name {printable(found.path)} in {variable} if you mean that"
                )

    def _own_folder_of(self, path: str) -> str:
        return next(x for x in ancestors(path) if x in self._own_folders)

    def _give_own_home(self, environment: Mapping[str, str], listed: list[Entry]) -> list[Entry]:
        """To the layout, the real one is hidden. Returns the entries that still close something."""
        home, layout, resolver = self.home, self.layout, self.resolver
        resolver.refuse_planted_link(resolver.find(environment.get("HOME") or "/"), "HOME")
        if home == "/" or not stat.S_ISDIR(resolver.look(home).mode):
            raise PolicyError("files.home: HOME must name a folder that exists, and not /; set it")
        roots = (resolver.find(x) for name, x in _named_paths(environment) if name in CA_VARIABLES)
        needed = [self._start, *(x.path for x in roots if x.mode and not resolver.planted_link(x))]
        before = {x: layout.access_at(x) for x in needed if x.startswith(f"{home}/")}
        for path in [x for x in self._kept if is_within(x, home)]:
            self._kept.remove(path)
            del layout.listed[path]
        layout.add(home, Access.HIDE)
        self._stand_in_for(home, Access.HIDE, "the jail's own home")
        for path, access in before.items():
            if access in SHOWN and not layout.shows(path) and path not in layout.listed:
                layout.add(path, access)
                self._kept.append(path)
        shows = []
        for entry in (x for x in listed if x.access == Access.READ_ONLY):
            path, link = entry.found.path, resolver.planted_link(entry.found)
            is_in_home = self.is_stored(os.path.dirname(path)) and not self.is_drafted(path)
            if not is_in_home or (link and layout.shows(path)):
                continue
            if link and entry.is_optional:
                self.warnings.append(
                    f"{entry.label}: {printable(link)} is a symbolic link, so the jail does not "
                    f"get it; list {printable(path)} if you mean that"
                )
            elif not layout.shows(path):
                resolver.refuse_planted_link(entry.found, entry.label)
            self._close_other_names(entry)
            shows.append(entry)
        self.shown += (entry.found for entry in shows)
        self.entries = [x.sparing(x.found.path) if x in shows else x for x in self.entries]
        return [entry for entry in listed if entry not in shows]

    def _parts_of(self, drafts: list[Entry]) -> list[str]:
        parts: list[str] = []
        for entry in drafts:
            self.resolver.refuse_planted_link(entry.found, entry.label)
            if not stat.S_ISDIR(entry.found.mode):
                raise entry.mistake(f"{printable(entry.path)} is no folder; name one that exists")
            project, *gits = parts_of(
                project_of(entry.found.path, self.resolver, self.home), self.resolver
            )
            if any(is_within(project, git) for git in gits):
                raise entry.mistake(
                    "this work tree lies within its own git folder, from which no file crosses; "
                    "put it elsewhere, with git worktree move"
                )
            parts += project, *gits
            state = self.resolver.find(state_folder()).path
            needed = (self.home, state, "/tmp", *run_folders())
            if any(is_within(part, state) or is_within(x, part) for x in needed for part in parts):
                raise entry.mistake(
                    "a draft cannot be made of your home, of /tmp or /run, or of netjail's own "
                    "folder; start netjail in a project"
                )
        return outermost(parts)

    def _stand_in_for(self, path: str, access: Access, note: str) -> None:
        """The host's folder is closed under its other names, and its way is held."""
        entry = Entry(access, path, self.resolver.find(path), printable(path), note=note)
        self._close_other_names(entry)
        self.entries.append(entry.sparing(path))
        self.shown.append(entry.found)

    # ---- Closing ----

    def _sparing_the_jails_own(self, entry: Entry) -> Entry:
        """A shell's history may lead to /dev/null."""
        is_spared = entry.found.path == os.devnull or entry.found.path in self._own_folders
        return entry.sparing(entry.found.path) if is_spared else entry

    def _close_with_targets(self, entries: list[Entry]) -> None:
        """A mount covers one name, so what its links lead to is covered too."""
        searched = (
            x for x in entries if x.closes and x.role == Role.PROTECTED and not x.is_netjails
        )
        self._close_all(entries, [y for x in searched for y in self.links.search(x)])

    def _close_all(self, entries: list[Entry], targets: list[Entry]) -> None:
        for each in sorted((*entries, *targets), key=lambda each: -each.access):
            if each.closes:
                self._close(each)
            elif self.links.closes_own_folder(each) or (
                each.found.path in self._own_folders and not each.note
            ):
                self._close_other_names(each)
        self.entries += targets

    def _close(self, entry: Entry) -> None:
        layout, path = self.layout, entry.found.path
        error = 0 if entry.found.mode else self.resolver.look(path).error
        if not entry.found.mode and error != errno.ENOENT:  # no mount could lie there
            if error == errno.ENOTDIR:  # so it is only watched, under each name
                self._close_other_names(entry)
            elif error == errno.EACCES:
                self.refuse_other_names(entry)
            return
        if entry.access == Access.HIDE and layout.uid != os.geteuid():
            self._refuse_bridge(entry)
        # A cover on what is out of sight anyway would only tell the jail that it exists.
        is_needed = layout.is_in_sight(path) or entry.is_a_copy or entry.text
        if layout.shows(path) or (entry.access == Access.HIDE and is_needed):
            if is_within(self._start, path) and entry.is_by_a_link:
                layout.listed.setdefault(self._start, layout.access_at(self._start))
            layout.add(path, entry.access)
        self._close_other_names(entry)

    def refuse_other_names(self, entry: Entry) -> None:
        """Of a path in a closed folder, where we cannot tell what they are."""
        for part, alias in self.layout.views_of(entry.found.path)[1:]:
            raise entry.mistake(
                f"{printable(part)} lies in a closed folder, so it cannot be guarded, and a second "
                f"mount may show it at {printable(alias)}; name that, or unmount it"
            )

    def _refuse_bridge(self, entry: Entry) -> None:
        """The way through a hidden folder is made anew, without what closed it to `--user`."""
        path, as_listed = entry.found.path, self.links.as_listed
        inside = (x for x in as_listed.listed if x != path and is_within(x, path))
        if as_listed.shows(path) and (shown := next(filter(as_listed.shows, inside), None)):
            raise entry.mistake(
                f"a link leads to {printable(path)}, which lies above {printable(shown)}; "
                "with --user, list that folder under hide, or remove the link"
            )

    def _protect_own_code(self, entry: Entry) -> None:
        layout, path = self.layout, entry.found.path
        if any(path == each.found.path for each in self.writable):
            raise PolicyError(
                f"write lists {printable(path)}, and netjail loads code from there, so the command "
                "could change what the next netjail runs. Start it as netjail, not with python -m, "
                "and set PYTHONPATH or LD_LIBRARY_PATH only in the jail, as in: "
                "netjail run -- env PYTHONPATH=. COMMAND"
            )
        could_write_here = layout.can_write(self._start)
        is_open = stat.S_ISDIR(entry.found.mode) and layout.can_write_in(path)
        if is_open or layout.can_write(path) or layout.can_redirect(entry.found):
            self.entries.append(entry)
            if layout.shows(path):
                layout.add(path, entry.access)
            self._close_other_names(entry)
        if could_write_here and not layout.can_write(self._start):
            self.warnings.append(
                f"netjail loads code from {printable(path)}, so the working folder is "
                "read-only; install netjail elsewhere, and start it as netjail"
            )
        self._close_all([], self.links.search_own_code(entry))

    def _close_other_names(self, entry: Entry) -> None:
        layout, path = self.layout, entry.found.path
        plain: list[str] = []
        aliases: list[str] = []
        if path not in ("/", os.devnull):
            plain = self._aliases(entry, layout.views_of(path)[1:])
            aliases = plain + self._aliases(entry, layout.masked_views_of(path))
        if "/" in aliases and entry.access == Access.HIDE:
            raise entry.mistake(f"{printable(path)} holds a second mount of /; unmount it")
        for alias in (x for x in aliases if x not in self._own_folders and x != os.devnull):
            if layout.shows(alias) or layout.access_at(alias) < entry.access:
                is_new = layout.listed.get(alias, Access.WRITE) < entry.access
                layout.add(alias, entry.access)
                if is_new:
                    note = f"a second mount of {printable(path)}"
                    found = self.resolver.find(alias)
                    other = entry._replace(path=alias, found=found, is_folder=False, note=note)
                    self.entries.append(other)
                    if alias in plain:  # it may hold mounts of its own
                        self._close_other_names(other)
        for kept in self._kept:  # it is no entry, so it does not win by being more specific
            is_spared = kept == self._start and entry.is_by_a_link and is_within(kept, path)
            if not is_spared and any(is_within(kept, x) for x in (path, *aliases)):
                layout.add(kept, entry.access)

    def _aliases(self, entry: Entry, views: list[tuple[str, str]]) -> list[str]:
        path, access, listed = entry.found.path, entry.access, self.layout.listed
        aliases = []
        for part, alias in views:
            # A part may have an entry of its own, under either name, which is more specific.
            way = (x for x in ancestors(part) if x in listed and x not in self._kept)
            nearest, own = next(way, "/"), access
            if nearest != path and is_within(nearest, path):
                own = max(listed[nearest], self._own_folders.get(nearest, Access.WRITE))
            is_ours = alias in self._kept or alias in self._own_folders
            other = access if is_ours else listed.get(alias, access)
            if part == path or min(own, other) >= access:
                aliases.append(alias)
        return aliases


def _named_paths(environment: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for folder in filter(os.path.isabs, environment.get("PATH", "").split(":")):
        yield "PATH", folder
    # The last is where systemd puts a unit's own credentials.
    for variable in "HOME", "TMPDIR", "CREDENTIALS_DIRECTORY", *CA_VARIABLES:
        text = environment.get(variable, "")
        paths = text.split(":") if variable == "SSL_CERT_DIR" else [text]
        yield from ((variable, path) for path in paths if path)
