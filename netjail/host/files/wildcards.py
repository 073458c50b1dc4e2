"""What a pattern under `hide` matches at launch."""

import errno
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase

from netjail.host.files.entries import Entry, entry_for, has_wildcard, pin_of_git
from netjail.jail.messages import Access
from netjail.linux.mounts import is_within
from netjail.linux.paths import NOTHING_THERE, Resolver, ancestors, near, working_folder
from netjail.text import printable, quoted

MAX_MATCHES = 500
MAX_NAMES = 2_000_000
# Installed packages come with such files, which are no secret and are often hard links.
_NOT_ENTERED = (".git", "node_modules", "site-packages")


def matches_of(
    pattern: str, variables: Mapping[str, str], resolver: Resolver, home: str
) -> list[Entry]:
    """With an entry that pins the work tree's `.git`, if the search starts from there."""
    names = pattern.rstrip("/").split("/")
    first = next(number for number, name in enumerate(names) if has_wildcard(name))
    fixed = "/".join([*names[:first], "."])
    top = entry_for(Access.READ_ONLY, "hide", fixed, variables, resolver)
    top = top._replace(access=Access.HIDE, label=f"hide {quoted(pattern)}")
    resolver.refuse_planted_link(top.found, top.label)  # the matches would tell what is behind it
    start, entries = top.path.removesuffix("/.") or "/", []
    if names[0] == "**":  # not from the nearest, since an earlier jail may have left a stray .git
        tops = (x for x in ancestors(top.found.path) if not is_within(home, x))
        if checkouts := [x for x in tops if resolver.look(f"{x}/.git").mode]:
            start = checkouts[-1]
            entries.append(pin_of_git(start, top.label, resolver))
    for path in _search(start, [x for x in names[first:] if x], resolver, top):
        entries.append(top._replace(path=path, found=resolver.find(path)))
        if len(entries) > MAX_MATCHES:
            raise top.mistake(f"it matches more than {MAX_MATCHES} paths; hide their folders")
    return entries


def _search(start: str, names: list[str], resolver: Resolver, top: Entry) -> Iterator[str]:
    """It does not enter a match. `**` follows no link, and no name follows a planted one."""
    patterns = [name.replace("[", "[[]") for name in names]
    here = working_folder()
    ahead, seen = [(start, resolver.find(start).path, {0})], 0
    while ahead:
        spelt, folder, places = ahead.pop()
        for number, name in enumerate(patterns[:-1]):  # it may stand for no folder at all
            places |= {number + 1} if number in places and name == "**" else set()
        deep = {x for x in places if patterns[x] == "**"}
        plain = [(x, patterns[x]) for x in places - deep]
        for each in _entries_in(folder, top) if resolver.may_list(folder) else ():
            seen += 1
            after = {x + 1 for x, pattern in plain if fnmatchcase(each.name, pattern)}
            is_a_folder = each.is_dir(follow_symlinks=False)
            if not (after or is_a_folder) or not resolver.sees(os.path.join(folder, each.name)):
                continue
            path, real = os.path.join(spelt, each.name), os.path.join(folder, each.name)
            if len(patterns) in after:
                yield path
            elif is_a_folder:
                after |= deep if each.name not in _NOT_ENTERED or is_within(here, real) else set()
                ahead += [(path, real, after)] if after else []
            elif stat.S_ISDIR((end := resolver.find(real)).mode) and not resolver.planted_link(end):
                ahead.append((path, end.path, after))
        if seen > MAX_NAMES:
            raise top.mistake(f"more than {MAX_NAMES:,} names would be searched; start it lower")


def _entries_in(folder: str, top: Entry) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(near(folder)))
    except OSError as error:
        with suppress(OSError):  # an earlier jail may have closed one of ours, to keep us out
            is_others = (
                error.errno == errno.EACCES and os.lstat(near(folder)).st_uid != os.geteuid()
            )
            if is_others and not os.access(near(folder), os.X_OK):
                return []
        if error.errno in NOTHING_THERE:
            return []
        raise top.mistake(
            f"cannot search {printable(folder)} ({error.strerror}); "
            "give it chmod u+rx, or remove it"
        ) from None
