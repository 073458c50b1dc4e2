"""The view of the files under a ceiling: at each path, the stricter of the two policies."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from netjail.host.files.entries import Entry, entry_for, spelt_entries
from netjail.host.files.layout import SHOWN, Layout
from netjail.host.files.reach import Reach, way_to
from netjail.host.files.view import FileView
from netjail.jail.messages import Access
from netjail.linux.mounts import is_within
from netjail.policy.ceiling import beyond
from netjail.policy.plan import FileRules, Plan


def view_of(
    plan: Plan,
    environment: Mapping[str, str],
    user: Reach,
    secret_files: Sequence[Entry],
    sockets: Sequence[str] = (),
) -> FileView:
    """Raises PolicyError if the policy would write where its ceiling does not."""

    def view(rules: FileRules) -> FileView:
        return FileView(rules, environment, user, secret_files, sockets)

    own = view(plan.file_rules)
    if plan.ceiling is None:
        return own
    ceilings = view(plan.ceiling.file_rules)
    if excess := [e.label for e in own.entries if _writes_beyond(e, own.layout, ceilings.layout)]:
        raise beyond(plan.ceiling, excess)
    place = partial(_place, environment)
    kept = _of_the_policy(plan.file_rules, ceilings.layout, place)
    kept += _of_the_ceiling(plan.ceiling.file_rules, ceilings.layout, own.layout, place)
    is_confined = plan.file_rules.write is not None or plan.ceiling.file_rules.write is not None
    both = view(_as_rules(kept, is_confined))
    both.shown_paths = ceilings.shown_paths  # listing a path under /run would bring it into sight
    return both


_Spelt = list[tuple[Access, str]]
_Place = Callable[[Access, str], str]


def _place(environment: Mapping[str, str], access: Access, spelling: str) -> str:
    return entry_for(access, "files", spelling, environment).place()


def _writes_beyond(entry: Entry, own: Layout, ceilings: Layout) -> bool:
    place = entry.place()
    if own.access_at(place) != Access.WRITE:
        return False
    # To get to `new/../folder/`, netjail would make `new` too.
    detours = [x for x in way_to(entry.path) if not (os.path.lexists(x) or is_within(place, x))]
    return any(ceilings.access_at(path) != Access.WRITE for path in (place, *detours))


def _of_the_policy(rules: FileRules, ceilings: Layout, place: _Place) -> _Spelt:
    """An entry that is more specific than the ceiling's would otherwise win."""
    return [
        (access, spelling)
        for access, spelling in spelt_entries(rules)
        if access >= ceilings.access_at(place(access, spelling))
    ]


def _of_the_ceiling(rules: FileRules, ceilings: Layout, own: Layout, place: _Place) -> _Spelt:
    """What it protects always stays listed, so that it is pinned and watched."""
    kept: _Spelt = []
    for access, spelling in spelt_entries(rules):
        path = place(access, spelling)
        by_policy = own.access_at(path)
        if access != Access.WRITE or by_policy == Access.WRITE:
            kept.append((access, spelling))
        if access == Access.READ_ONLY and by_policy not in SHOWN:
            kept.append((Access.HIDE, spelling))
        is_an_opening = access == Access.WRITE and ceilings.around(path) not in SHOWN
        if is_an_opening and by_policy == Access.READ_ONLY:
            kept.append((Access.READ_ONLY, spelling))
    return kept


def _as_rules(entries: _Spelt, is_confined: bool) -> FileRules:
    write, read_only, hide = (
        tuple(spelling for access, spelling in entries if access == wanted)
        for wanted in (Access.WRITE, Access.READ_ONLY, Access.HIDE)
    )
    return FileRules(write if is_confined else None, read_only, hide)
