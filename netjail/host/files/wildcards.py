"""What a pattern under `hide` matches at launch. A file that git has anyway is not hidden."""

import errno
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase

from netjail.drafts.git import Git, GitFailed, checkout_at, project_of
from netjail.errors import PolicyError
from netjail.host.files.entries import AS_COMMITTED, Entry, entry_for, has_wildcard
from netjail.jail.messages import Access
from netjail.linux.paths import NOTHING_THERE, Resolver, near
from netjail.text import printable, quoted

MAX_MATCHES = 500
MAX_NAMES = 2_000_000
# Installed packages come with such files, which are no secret and are often hard links.
_NOT_ENTERED = (".git", "node_modules", "site-packages")
_MAX_TEXT_BYTES = 1024 * 1024


def matches_of(
    pattern: str, variables: Mapping[str, str], resolver: Resolver, home: str
) -> list[Entry]:
    names = pattern.rstrip("/").split("/")
    first = next(number for number, name in enumerate(names) if has_wildcard(name))
    fixed = "/".join([*names[:first], "."])
    top = entry_for(Access.READ_ONLY, "hide", fixed, variables, resolver)
    top = top._replace(access=Access.HIDE, label=f"hide {quoted(pattern)}")
    start = project_of(top.found.path, resolver, home) if names[0] == "**" else top.found.path
    entries: list[Entry] = []
    for path in _search(start, [x for x in names[first:] if x], resolver, top):
        entries += _unless_committed(top._replace(path=path, found=resolver.find(path)), resolver)
        if len(entries) > MAX_MATCHES:
            raise top.mistake(f"it matches more than {MAX_MATCHES} paths; hide their folders")
    return entries


def _search(start: str, names: list[str], resolver: Resolver, top: Entry) -> Iterator[str]:
    """It follows no link, and does not enter a match."""
    patterns = [name.replace("[", "[[]") for name in names]
    ahead, seen = [(start, {0})], 0
    while ahead:
        folder, places = ahead.pop()
        for number, name in enumerate(patterns[:-1]):  # it may stand for no folder at all
            places |= {number + 1} if number in places and name == "**" else set()
        deep = {x for x in places if patterns[x] == "**"}
        plain = [(x, patterns[x]) for x in places - deep]
        for each in _entries_in(folder, top) if resolver.may_list(folder) else ():
            seen += 1
            after = {x + 1 for x, pattern in plain if fnmatchcase(each.name, pattern)}
            is_a_match = len(patterns) in after
            if is_a_match or each.is_dir(follow_symlinks=False):
                path = os.path.join(folder, each.name)
                after |= deep if each.name not in _NOT_ENTERED else set()
                if is_a_match and resolver.sees(path):
                    yield path
                elif after and resolver.sees(path):
                    ahead.append((path, after))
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


def _unless_committed(entry: Entry, resolver: Resolver) -> Iterator[Entry]:
    """To be tracked is not enough, since a jail can add any name to the index."""
    path, top = entry.path, resolver.checkout_of(os.path.dirname(entry.path))
    tracked: dict[str, str] = {}
    with suppress(PolicyError, GitFailed):  # then it is hidden
        if top and (checkout := checkout_at(top, resolver)):
            git = Git(checkout.git, top)
            tracked = git.index(os.path.relpath(path, top))
    if tracked and entry.found.links and stat.S_ISREG(entry.found.mode):  # its end decides
        end = entry._replace(path=entry.found.path, found=resolver.find(entry.found.path))
        yield from (
            x._replace(path=path, found=entry.found) for x in _unless_committed(end, resolver)
        )
    elif not tracked or entry.found.links:
        yield entry
    elif stat.S_ISDIR(entry.found.mode):
        for each in _entries_in(path, entry):
            inner = os.path.join(path, each.name)
            yield from _unless_committed(
                entry._replace(path=inner, found=resolver.find(inner)), resolver
            )
    else:
        text = None
        with suppress(GitFailed, OSError):
            blob = next(iter(tracked.values())).split()[1]
            if int(git.text("cat-file", "-s", blob)) <= _MAX_TEXT_BYTES:
                text = git.run("cat-file", "blob", blob)
                with open(resolver.open_to_read(path), "rb") as file:
                    if file.read(len(text) + 1) == text:
                        return
        if text is not None:
            entry = entry._replace(text=text.decode(errors="surrogateescape"), note=AS_COMMITTED)
        yield entry
