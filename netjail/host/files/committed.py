"""A wildcard's match that git has too. The jail could read that version, so it gets it.

To be tracked is not enough, since a jail can add any name to the index. And git itself would
follow a planted link to another repository, so it gets only files that netjail has opened.
"""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from tempfile import TemporaryDirectory
from typing import NamedTuple

from netjail.drafts.git import Git, GitFailed, checkout_at, has_git, new_repository
from netjail.errors import PolicyError
from netjail.host.files.entries import AS_COMMITTED, Entry
from netjail.host.files.layout import Layout
from netjail.host.files.wildcards import entries_in
from netjail.linux.folders import made_folder, state_folder
from netjail.linux.mounts import is_within
from netjail.linux.paths import Resolver, held, near
from netjail.wire.git_index import staged_objects

_MAX_INDEX_BYTES = 512 * 1024 * 1024
_MAX_TEXT_BYTES = 1024 * 1024


class Tracked(NamedTuple):
    entry: Entry
    objects: str  # git's folder of them
    blob: str


def sort_matches(matches: list[Entry], resolver: Resolver) -> tuple[list[Entry], list[Tracked]]:
    """Those that git does not track, and the files that it does. A link's end decides."""
    by_top: dict[str | None, list[Entry]] = {}
    for each in matches:
        by_top.setdefault(resolver.checkout_of(os.path.dirname(each.found.path)), []).append(each)
    untracked, tracked = by_top.pop(None, []), []
    for top, ahead in by_top.items():
        objects, blobs = _staged(top or "/", [x.found.path for x in ahead], resolver)
        for entry in ahead:
            path, mode = entry.found.path, entry.found.mode
            if stat.S_ISREG(mode) and path in blobs:
                tracked.append(Tracked(entry, objects, blobs[path]))
            elif not entry.found.links and any(x.startswith(f"{path}/") for x in blobs):
                inside = (os.path.join(path, x.name) for x in entries_in(path, entry))
                ahead += (entry._replace(path=x, found=resolver.find(x)) for x in inside)
            else:
                untracked.append(entry)
    return untracked, tracked


def _staged(top: str, paths: list[str], resolver: Resolver) -> tuple[str, dict[str, str]]:
    with suppress(PolicyError, OSError):  # then they are hidden
        if checkout := checkout_at(top, resolver):
            with open(resolver.open(f"{checkout.git}/index", os.O_NONBLOCK, ""), "rb") as file:
                index = file.read(min(os.fstat(file.fileno()).st_size, _MAX_INDEX_BYTES)) or b""
            names = tuple(os.fsencode(os.path.relpath(x, top)) for x in paths)
            staged = staged_objects(index, under=names).items()
            blobs = {os.path.join(top, os.fsdecode(name)): blob for name, blob in staged}
            return f"{checkout.common}/objects", blobs
    return "", {}


def still_to_hide(tracked: list[Tracked], resolver: Resolver, layout: Layout) -> Iterator[Entry]:
    """`layout` has all else that is hidden."""
    for entry, objects, blob in tracked:
        inside = (x for x in layout.listed if is_within(x, objects))
        is_a_folder = stat.S_ISDIR(resolver.look(objects).mode)
        if not (is_a_folder and all(map(layout.shows, (objects, *inside)))):
            yield entry
        elif not _has_content(entry.found.path, blob, resolver):
            text = _read_blob(objects, blob, resolver)
            yield entry if text is None else entry._replace(text=text, note=AS_COMMITTED)


def _has_content(path: str, blob: str, resolver: Resolver) -> bool:
    with suppress(OSError), open(resolver.open_to_read(path), "rb") as file:
        data = file.read(_MAX_TEXT_BYTES) or b""
        digest = hashlib.new(_format_of(blob), b"blob %d\0" % len(data) + data)
        return digest.hexdigest() == blob and not file.read(1)
    return False


def _read_blob(objects: str, blob: str, resolver: Resolver) -> str | None:
    names = [f"{blob[:2]}/{blob[2:]}"]
    with suppress(OSError):
        packs = os.listdir(near(f"{objects}/pack"))
        names += (f"pack/{x}" for x in packs if x.endswith((".pack", ".idx")))
    with suppress(OSError, PolicyError, GitFailed), ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory(dir=made_folder(state_folder())))
        new_repository(folder, {"extensions.objectformat": _format_of(blob)})
        files = []
        for name in (x for x in names if stat.S_ISREG(resolver.look(f"{objects}/{x}").mode)):
            files.append(stack.enter_context(held(resolver.open_to_read(f"{objects}/{name}"))))
            os.makedirs(os.path.dirname(link := f"{folder}/objects/{name}"), exist_ok=True)
            os.symlink(f"/proc/self/fd/{files[-1]}", link)
        git = Git(folder, files=files)
        if has_git() and int(git.text("cat-file", "-s", blob)) <= _MAX_TEXT_BYTES:
            return git.run("cat-file", "blob", blob).decode(errors="surrogateescape")
    return None


def _format_of(blob: str) -> str:
    return "sha1" if len(blob) == 40 else "sha256"
