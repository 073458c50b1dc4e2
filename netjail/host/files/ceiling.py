"""The view of the files under a ceiling: at each path, the stricter of the two policies."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from netjail.errors import PolicyError
from netjail.host.files.ceiling_reach import CeilingReach
from netjail.host.files.entries import Entry, entry_for, listed_entries, spelt_entries
from netjail.host.files.layout import SHOWN, Layout
from netjail.host.files.reach import Reach
from netjail.host.files.view import FileView
from netjail.jail.messages import Access
from netjail.linux.lookup import way_to
from netjail.linux.mounts import is_within
from netjail.policy.ceiling import beyond, name_of
from netjail.policy.plan import FileRules, Plan
from netjail.text import printable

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
    variables = {**os.environ, **environment}  # a path may use one that the jail does not get
    view = partial(
        FileView, environment=variables, user=user, secret_files=secret_files, sockets=sockets
    )
    own = view(plan.file_rules)
    if plan.ceiling is None:
        return own
    try:
        ceiling = CeilingReach(view(plan.ceiling.file_rules), environment)
        if plan.file_rules.write is None:  # so the ceiling's own are used
            ceiling.view.check_writable_paths()
    except PolicyError as error:
        raise PolicyError(f"in {name_of(plan.ceiling)}: {error}") from None
    listed = list(listed_entries(plan.file_rules, variables))
    for entry in listed:
        _refuse_ambiguous(entry)
    writable = (entry for entry in listed if entry.access == Access.WRITE)
    if excess := [entry.label for entry in writable if not ceiling.lets_write(entry)]:
        raise beyond(plan.ceiling, excess)

    secrets = {entry.place() for entry in secret_files}  # each is hidden already, behind its copy

    def find(access: Access, spelling: str) -> Entry:
        entry = entry_for(access, "files", spelling, variables)
        return entry._replace(holds_secret=entry.place() in secrets)

    kept = [
        *_of_the_policy(plan.file_rules, find, ceiling),
        *_of_the_ceiling(plan.ceiling.file_rules, find, ceiling.view.layout, own.layout),
    ]
    is_confined = plan.file_rules.write is not None or plan.ceiling.file_rules.write is not None
    both = view(_as_rules(kept, is_confined))
    # Each path has just been looked up anew, and a link may have changed since it was judged.
    if opened := ceiling.exceeded_by(both):
        raise beyond(plan.ceiling, [f"opening {printable(path)}" for path in opened])
    both.shown_paths = list(filter(ceiling.shows, both.shown_paths))
    both.workspaces |= ceiling.view.workspaces  # an earlier policy may have used them all
    both.warnings += (
        f"{entry.label}: the ceiling does not let netjail make the folder, so it is only watched"
        for entry in listed
        if own.will_make(entry) and not ceiling.lets_make(entry)
    )
    return both


def _refuse_ambiguous(entry: Entry) -> None:
    """What is judged must be what is mounted, and a `..` can make the two differ."""
    real = os.path.realpath(entry.path)
    readings = {real, os.path.realpath(real), os.path.realpath(os.path.normpath(entry.path))}
    has_detour = any(not (os.path.lexists(x) or is_within(real, x)) for x in way_to(entry.path))
    if has_detour or len(readings) > 1 or os.path.exists(real) != os.path.exists(entry.path):
        raise entry.mistake(
            "a .. in it follows a link, a file or a missing folder, which is unclear under a "
            "ceiling; write the real path"
        )


def _of_the_policy(rules: FileRules, find: _Find, ceiling: CeilingReach) -> Iterator[_Spelt]:
    for access, spelling in spelt_entries(rules):
        entry = find(access, spelling)
        allowed = spelling if ceiling.lets_make(entry) else spelling.rstrip("/")
        yield access, allowed
        if ceiling.access_at(entry.place()) not in SHOWN and not entry.holds_secret:
            yield _hiding(entry, allowed)  # or, as the more specific entry, it would show the path


def _of_the_ceiling(
    rules: FileRules, find: _Find, ceilings: Layout, own: Layout
) -> Iterator[_Spelt]:
    for access, spelling in spelt_entries(rules):
        entry = find(access, spelling)
        path = entry.place()
        by_policy = own.access_at(path)
        if access != Access.WRITE:
            yield access, spelling  # even if the policy hides it, so that it is pinned and watched
            if by_policy not in SHOWN and not entry.holds_secret:
                yield _hiding(entry, spelling)  # or it would show through the policy's cover
        elif by_policy == Access.WRITE:
            yield access, spelling
        elif by_policy == Access.READ_ONLY and ceilings.around(path) not in SHOWN:
            yield Access.READ_ONLY, spelling  # as `.` must stay in sight under a hidden `~`


def _hiding(entry: Entry, spelling: str) -> _Spelt:
    """Under `read_only`, but not under `hide`, `file/x` stands for the file."""
    place = entry.place()
    is_as_spelt = place == os.path.realpath(entry.path)
    return Access.HIDE, spelling if is_as_spelt else place.replace("$", "$$")


def _as_rules(entries: list[_Spelt], is_confined: bool) -> FileRules:
    write, read_only, hide = (
        tuple(spelling for access, spelling in entries if access == wanted)
        for wanted in (Access.WRITE, Access.READ_ONLY, Access.HIDE)
    )
    return FileRules(write if is_confined else None, read_only, hide)
