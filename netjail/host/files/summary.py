"""A view in words, for `check --show` and `why`."""

from collections.abc import Iterator

from netjail.host.files.entries import COPY, Entry
from netjail.host.files.view import FileView
from netjail.jail.messages import Access
from netjail.text import printable

WATCHED = "missing, so it is watched"
_WORDS = {
    Access.WRITE: "writable",
    Access.READ_ONLY: "read-only",
    Access.OWN: "the jail's own",
    Access.HIDE: "hidden",
}


def summary(view: FileView, is_for_the_jail: bool = False) -> Iterator[str]:
    """One line for each path. The longest that fits decides."""
    entries = {x.found.path: x for x in reversed(view.entries) if x.found.path not in x.spared}
    is_in_use = view.has_rules or any(entry.note == COPY for entry in view.entries)
    for path, access in sorted(view.layout.listed.items()) if is_in_use else ():
        entry, word, note = entries.get(path), _WORDS[access], ""
        is_listed = entry and (entry.is_a_copy or not entry.note)
        # A wildcard's match would tell the jail what a hidden folder holds.
        if is_for_the_jail and access == Access.HIDE and entry and not entry.is_a_copy:
            is_listed = False
        if path in view.drafts:
            word = "a draft"
        elif view.own_home and path == view.home:
            word, note = _WORDS[Access.OWN], view.own_home
        elif not is_listed and access == view.layout.around(path):
            continue
        elif entry:
            note = entry.note or _if_missing(view, entry)
        if is_for_the_jail and "/" in note:  # that path may be hidden
            note = "another name of a protected path"
        yield f"{word:<14}  {printable(path)}{f' ({note})' if note else ''}"


def _if_missing(view: FileView, entry: Entry) -> str:
    if entry.found.mode:
        return ""
    if view.will_make(entry):
        return "missing, so it is made"
    return "missing" if entry.access == Access.WRITE else WATCHED
