"""What `files` comes to in one place, for `check --show` and `why`."""

from collections.abc import Iterator

from netjail.host.files.entries import Entry
from netjail.host.files.view import FileView
from netjail.jail.messages import Access
from netjail.text import printable

_WORDS = {
    Access.WRITE: "writable",
    Access.READ_ONLY: "read-only",
    Access.OWN: "the jail's own",
    Access.HIDE: "hidden",
}


def listing(view: FileView) -> Iterator[str]:
    """One line for each path. The longest that fits a file decides."""
    places = {entry.place(): entry for entry in view.entries}
    for path, access in sorted(view.layout.listed.items()):
        entry = places.get(path)
        is_the_users = entry and entry not in view.own_code
        if is_the_users or access != view.layout.around(path):
            yield f"{_WORDS[access]:<14}  {printable(path)}{_note(entry, view) if entry else ''}"


def _note(entry: Entry, view: FileView) -> str:
    if view.will_make(entry):
        return " (missing, so it is made)"
    if not entry.find():
        return " (missing)" if entry.access == Access.WRITE else " (missing, so it is watched)"
    if entry.holds_secret and view.layout.around(str(entry.find())) != Access.HIDE:
        return " (but for a copy with placeholders)"
    return " (netjail's own installation)" if entry in view.own_code else ""
