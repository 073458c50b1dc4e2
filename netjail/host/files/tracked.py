"""A hidden file that git tracks looks emptied, and `git commit -a` in the jail would record that.

git itself is not asked: a checkout's settings can make it run a program.
"""

import os
import stat

from netjail.host.files.entries import AS_COMMITTED, Entry
from netjail.host.files.git_indexes import indexes, read_in_git
from netjail.host.files.view import FileView
from netjail.jail.messages import Access
from netjail.linux.mounts import is_within
from netjail.linux.paths import Found, Resolver, ancestors, working_folder
from netjail.text import printable
from netjail.wire.git_index import tracked_paths


def refuse_tracked(view: FileView) -> None:
    """Only in the repositories that the jail is there to work on."""
    resolver, layout = view.resolver, view.layout
    folders = [working_folder(), *(entry.found.path for entry in view.writable), *view.drafts]

    def is_worked_on(top: str) -> bool:
        is_the_project = is_within(folders[0], top) and not is_within(view.home, top)
        is_meant = is_the_project or top == resolver.checkout_of(folders[0])
        is_meant = is_meant or any(is_within(top, x) for x in folders)
        return is_meant and resolver.checkout_of(top) == top

    hidden: dict[str, list[Entry]] = {}
    above_folders = {x for folder in folders for x in ancestors(folder)}
    for entry in (each for each in view.protected if each.access == Access.HIDE):
        path = entry.found.path
        # The top itself may be hidden, with only some folders and its .git in sight.
        tops = [x for x in above_folders if is_within(x, path) and not layout.shows(x)]
        is_emptied = entry.note != AS_COMMITTED and not entry.is_netjails
        if is_emptied and entry.found.mode and layout.shows(os.path.dirname(path)):
            # Not only the nearest, since an earlier jail may have left a stray `.git`.
            tops += ancestors(os.path.dirname(path))
        for top in filter(is_worked_on, tops):
            hidden.setdefault(top, []).append(entry)
    for top, entries in hidden.items():
        found = _git_folder(resolver, top, entries[0].label)
        passed = {*view.way(), *(x for path in layout.listed for x in ancestors(path))}
        is_in_sight = all(layout.shows(x) or x in passed for x in found.way)
        git_folder = found.path
        is_a_guess = resolver.sees_past_links and found.links and not is_in_sight
        is_drafted = view.is_drafted(git_folder)
        if is_a_guess or (is_in_sight and (is_drafted or layout.can_write(git_folder))):
            if link := resolver.planted_link(found):
                raise entries[0].mistake(
                    f"cannot tell whether git tracks it, since {printable(link)} is a symbolic "
                    f"link; remove that, or add {printable(git_folder)} to read_only"
                )
            names = {_name_in(top, x.found.path): x for x in entries}
            for index, options in indexes(resolver, git_folder, entries[0].label):
                _refuse_any_in(index, options, names, top, view)


def _name_in(top: str, path: str) -> bytes:
    return b"" if is_within(top, path) else os.fsencode(os.path.relpath(path, top))


def _refuse_any_in(
    index: bytes, options: str, names: dict[bytes, Entry], top: str, view: FileView
) -> None:
    try:
        paths = tracked_paths(index, under=tuple(names))
    except ValueError as error:
        raise next(iter(names.values())).mistake(
            f"cannot tell whether git tracks it ({error}); add .git to read_only"
        ) from None
    as_committed = {x.found.path for x in view.entries if x.note == AS_COMMITTED}
    for name, path in paths:
        whole = os.path.join(top, os.fsdecode(path))
        if not (view.layout.shows(whole) or whole in as_committed):
            raise names[name].mistake(
                f"git tracks {printable(whole)}, so a commit in the jail would record what the "
                "jail sees in its place. Stop protecting it, or have git leave it alone: "
                f"git update-index {options} {printable(os.path.relpath(whole))}"
            )


def _git_folder(resolver: Resolver, top: str, label: str) -> Found:
    found = resolver.find(os.path.join(top, ".git"))
    if stat.S_ISREG(found.mode):  # in a worktree or a submodule
        text = os.fsdecode(read_in_git(resolver, os.path.join(top, ".git"), label))
        found = resolver.find(
            os.path.join(top, text.removeprefix("gitdir: ").partition("\0")[0].rstrip("\r\n"))
        )
    return found
