"""What keeps a view as it is while the host's files change: guards, and the jail's own listings."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from netjail.host.files.entries import Entry
from netjail.host.files.layout import SHOWN
from netjail.host.files.view import FileView
from netjail.jail.messages import Access, Guard, Listed
from netjail.linux.mounts import is_within
from netjail.linux.paths import Seen, ancestors, walk, working_folder

_KERNELS_FOLDERS = ("/dev", "/sys", "/proc")


def guards(view: FileView) -> list[Guard]:
    texts = {x.found.path: x.text for x in view.entries if x.text}
    guards: dict[tuple[str, Access, tuple[str, ...]], Guard] = {}
    layout = view.layout
    passed = {x for layer in view.layers() if layer.access in SHOWN for x in ancestors(layer.path)}

    def is_the_jails(stop: str) -> bool:
        """In a draft or its own home, the jail may do what it likes with any other name."""
        return view.is_stored(stop) and stop not in passed

    for entry in (each for each in view.entries if each.access != Access.WRITE):
        end = entry.found.path
        is_open = layout.around(end) == Access.WRITE and layout.user_can_write(end)
        is_within_reach = (entry.closes and is_open) or layout.can_redirect(entry.found)
        is_covered = entry.closes and not view.is_stored(end)
        is_only_shown = view.own_home and entry.is_optional and not entry.closes
        way = (x for x in entry.found.way if x not in entry.spared)
        ways = [(entry.path, entry.spared)]
        if is_only_shown or is_covered != entry.closes or any(map(is_the_jails, way)):
            ways = list(_hosts_stretches(view, entry, is_the_jails))
        # The end stays guarded even if the way comes to lead elsewhere.
        for path, spared in (*ways, (end, entry.spared)) if is_covered else ways:
            text, key = texts.get(end, ""), (path, entry.access, spared)
            new = Guard(path, entry.access, text, entry.role, is_within_reach, spared)
            old = guards.get(key, new)  # of two entries for one path, the stricter holds
            guards[key] = new._replace(
                role=min(old.role, new.role),
                is_within_reach=old.is_within_reach or is_within_reach,
            )
    return sorted(guards.values(), key=lambda guard: -guard.access)


def _hosts_stretches(
    view: FileView, entry: Entry, is_the_jails: Callable[[str], bool]
) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Of a way through a draft or a home: each that the jail could change, with what to spare."""
    found = entry.found
    links = ((x, rest) for x, rest in found.turns if is_the_jails(x))
    onward = (os.path.join(os.path.dirname(x), found.links[x]) + rest for x, rest in links)
    for path in entry.path, *onward:
        stretch = walk(path, lambda x: Seen() if is_the_jails(x) else view.resolver.look(x))
        spared = (*entry.spared, *filter(is_the_jails, stretch.way), stretch.path)
        if any(view.layout.can_change(x) for x in stretch.way if x not in spared):
            yield path, spared


def workspaces(view: FileView) -> list[str]:
    """The writable folders that would take a protected path along if the host moved them."""
    ends = (x.found.path for x in view.protected if view.has_rules or x.access == Access.HIDE)
    holders = {folder for end in ends for folder in ancestors(end)} - {"/"}
    named = holders & {working_folder(), *(entry.found.path for entry in view.writable)}
    return sorted(x for x in named if view.layout.access_at(x) == Access.WRITE)


def listed_folders(view: FileView) -> list[Listed]:
    """Those in which the host could take away a hidden name's cover, and the jail need not."""
    takes_new_names: dict[str, bool] = {}
    made = {x for each in filter(view.will_make, view.entries) for x in ancestors(each.found.path)}
    can_be_listed = partial(_can_be_listed, view, made=made)
    for entry in (x for x in view.entries if x.access == Access.HIDE and not x.is_netjails):
        found = entry.found
        names = [*found.links.keys() - {"/var/run"}]
        if entry.closes and view.layout.around(found.path) in SHOWN:
            missing = [x for x in ancestors(found.path) if not view.resolver.look(x).mode]
            names.append([found.path, *(x for x in missing if x not in made)][-1])
        for folder in filter(can_be_listed, map(os.path.dirname, names)):
            is_plain = not entry.holds_a_secret
            takes_new_names[folder] = takes_new_names.get(folder, True) and is_plain
            for above in filter(partial(_may_be_rearranged, view), ancestors(folder)):
                if can_be_listed(above):
                    takes_new_names.setdefault(above, True)
    return [Listed(*each) for each in sorted(takes_new_names.items())]


def _may_be_rearranged(view: FileView, folder: str) -> bool:
    """By the user outside. Root could rearrange any, but seldom does beyond its home."""
    is_the_users = view.layout.uid != 0 or is_within(folder, view.home)
    return is_the_users and view.layout.user_can_write(folder)


def _can_be_listed(view: FileView, folder: str, made: set[str]) -> bool:
    layout = view.layout
    is_the_kernels = any(is_within(folder, x) for x in _KERNELS_FOLDERS)
    if view.is_stored(folder):
        return False
    if folder == "/" or (is_the_kernels and not is_within(folder, "/dev/shm")):
        return False
    if layout.uid != os.geteuid():
        with suppress(OSError):  # it may close the folder to that user, and a listing has none
            return not os.getxattr(folder, "system.posix_acl_access")
    is_writable = layout.access_at(folder) == Access.WRITE and layout.user_can_write(folder)
    is_a_folder = folder in made or stat.S_ISDIR(view.resolver.look(folder).mode)
    return is_a_folder and layout.shows(folder) and not is_writable
