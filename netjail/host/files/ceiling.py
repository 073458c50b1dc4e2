"""The view of the files under a ceiling: at each path, the stricter of the two policies."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from netjail.errors import PolicyError
from netjail.host.files.entries import Entry, entry_for, spelt_entries
from netjail.host.files.layout import SHOWN, Layout
from netjail.host.files.reach import Reach, way_to
from netjail.host.files.view import FileView
from netjail.jail.messages import Access
from netjail.linux.mounts import is_within
from netjail.policy.ceiling import beyond, name_of
from netjail.policy.plan import FileRules, Plan

_Spelt = tuple[Access, str]
_Find = Callable[[Access, str], Entry]


def view_of(
    plan: Plan,
    environment: Mapping[str, str],
    user: Reach,
    secret_files: Sequence[Entry],
    sockets: Sequence[str] = (),
) -> FileView:
    """Raises PolicyError if the policy would write where its ceiling does not."""
    view = partial(
        FileView, environment=environment, user=user, secret_files=secret_files, sockets=sockets
    )
    own = view(plan.file_rules)
    if plan.ceiling is None:
        return own
    try:
        ceiling = _Ceiling(view(plan.ceiling.file_rules), environment.get("HOME") or "/")
        if plan.file_rules.write is None:  # so the ceiling's own are used
            ceiling.view.check_writable_paths()
    except PolicyError as error:
        raise PolicyError(f"in {name_of(plan.ceiling)}: {error}") from None
    writable = (entry for entry in own.entries if entry.access == Access.WRITE)
    if excess := [entry.label for entry in writable if not ceiling.lets_write(entry)]:
        raise beyond(plan.ceiling, excess)

    def find(access: Access, spelling: str) -> Entry:
        return entry_for(access, "files", spelling, environment)

    kept = [
        *_of_the_policy(plan.file_rules, find, ceiling),
        *_of_the_ceiling(plan.ceiling.file_rules, find, ceiling.view.layout, own.layout),
    ]
    is_confined = plan.file_rules.write is not None or plan.ceiling.file_rules.write is not None
    return view(_as_rules(kept, is_confined))


class _Ceiling:
    """What a jail could do if the ceiling were its only policy."""

    def __init__(self, view: FileView, home: str) -> None:
        self.view = view
        in_sight = map(os.path.realpath, [*view.shown_paths, os.getcwd(), home])
        self._seen_in_run = list(filter(_is_in_run, in_sight))
        made = filter(view.will_make, view.entries)
        self._made_anyway = {stop for entry in made for stop in way_to(entry.path)}

    def access_at(self, path: str) -> Access:
        is_seen = any(is_within(path, folder) for folder in self._seen_in_run)
        if _is_in_run(path) and not is_seen:  # every jail has its own
            return Access.OWN
        return self.view.layout.access_at(path)

    def lets_write(self, entry: Entry) -> bool:
        return self.access_at(entry.place()) == Access.WRITE and self.lets_make(entry)

    def lets_make(self, entry: Entry) -> bool:
        """netjail makes a missing folder with its own rights, and every folder on the way to it."""
        missing = (stop for stop in way_to(entry.path) if not os.path.lexists(stop))
        wanted = set(missing) - self._made_anyway if entry.is_folder else ()
        return all(self.access_at(x) == Access.WRITE and self._user_can_make(x) for x in wanted)

    def _user_can_make(self, path: str) -> bool:
        """Under `--user`, root makes it and hands it over. A missing parent is judged by itself."""
        uid, parent = self.view.reach.uid, os.path.dirname(path)
        return uid == os.geteuid() or not os.path.exists(parent) or os.stat(parent).st_uid == uid


def _is_in_run(path: str) -> bool:
    return path.startswith("/run/")


def _of_the_policy(rules: FileRules, find: _Find, ceiling: _Ceiling) -> Iterator[_Spelt]:
    for access, spelling in spelt_entries(rules):
        entry = find(access, spelling)
        # As the more specific entry, it would otherwise show what the ceiling hides.
        stricter = access if ceiling.access_at(entry.place()) in SHOWN else Access.HIDE
        yield stricter, spelling if ceiling.lets_make(entry) else spelling.rstrip("/")


def _of_the_ceiling(
    rules: FileRules, find: _Find, ceilings: Layout, own: Layout
) -> Iterator[_Spelt]:
    for access, spelling in spelt_entries(rules):
        path = find(access, spelling).place()
        by_policy = own.access_at(path)
        if access != Access.WRITE:
            yield access, spelling  # even if the policy hides it, so that it is pinned and watched
            if by_policy not in SHOWN:
                yield Access.HIDE, spelling  # or it would show through the policy's cover
        elif by_policy == Access.WRITE:
            yield access, spelling
        elif by_policy == Access.READ_ONLY and ceilings.around(path) not in SHOWN:
            yield Access.READ_ONLY, spelling  # as `.` must stay in sight under a hidden `~`


def _as_rules(entries: list[_Spelt], is_confined: bool) -> FileRules:
    write, read_only, hide = (
        tuple(spelling for access, spelling in entries if access == wanted)
        for wanted in (Access.WRITE, Access.READ_ONLY, Access.HIDE)
    )
    return FileRules(write if is_confined else None, read_only, hide)
