"""A wildcard's match that git has too. The jail could read that version, so it gets it.

A jail can put any name in the index, so the index alone opens nothing. And git itself would
follow a planted link to another repository, so it gets only files that netjail has opened.
"""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from tempfile import TemporaryDirectory
from typing import NamedTuple

from netjail.drafts.checkouts import Checkout, checkout_at, stores_of
from netjail.drafts.git import Git, new_repository
from netjail.errors import PolicyError, SetupError
from netjail.host.files.entries import AS_COMMITTED, Entry
from netjail.host.files.git_indexes import indexes
from netjail.host.files.layout import Layout
from netjail.host.files.wildcards import MAX_MATCHES
from netjail.linux.folders import made_folder, state_folder
from netjail.linux.paths import Resolver, held, near
from netjail.wire.git_index import staged_objects

_MAX_TEXT_BYTES = 1024 * 1024


class Tracked(NamedTuple):
    entry: Entry
    checkout: Checkout
    blob: str
    is_in_a_folder: bool = False  # one that is hidden


def sort_matches(matches: list[Entry], resolver: Resolver) -> tuple[list[Entry], list[Tracked]]:
    """Those to hide whatever git has, and the files that it tracks. A link's end decides."""
    by_top: dict[str | None, list[Entry]] = {}
    for each in matches:
        by_top.setdefault(resolver.checkout_of(os.path.dirname(each.found.path)), []).append(each)
    hidden, tracked = by_top.pop(None, []), []
    for top, entries in by_top.items():
        checkout, blobs = _staged(top or "/", [x.found.path for x in entries], resolver)
        for entry in entries:
            if stat.S_ISREG(entry.found.mode) and entry.found.path in blobs:
                tracked.append(Tracked(entry, checkout, blobs[entry.found.path]))
                continue
            hidden.append(entry)
            for path in (x for x in blobs if x.startswith(f"{entry.found.path}/")):
                if (found := resolver.find(path)).path == path and stat.S_ISREG(found.mode):
                    inner = entry._replace(path=path, found=found)
                    tracked.append(Tracked(inner, checkout, blobs[path], is_in_a_folder=True))
            if len(tracked) > MAX_MATCHES:
                raise entry.mistake(f"git tracks more than {MAX_MATCHES} matches; narrow it")
    return hidden, tracked


def _staged(top: str, paths: list[str], resolver: Resolver) -> tuple[Checkout, dict[str, str]]:
    with suppress(PolicyError, OSError):  # then they are hidden
        if checkout := checkout_at(top, resolver):
            names = tuple(os.fsencode(os.path.relpath(x, top)) for x in paths)
            blobs: dict[str, str] = {}
            for index, _ in reversed(list(indexes(resolver, checkout.git, ""))):
                staged = staged_objects(index, under=names).items()
                blobs |= {os.path.join(top, os.fsdecode(name)): blob for name, blob in staged}
            return checkout, blobs
    return Checkout(top, top, top), {}


def still_to_hide(tracked: list[Tracked], resolver: Resolver, layout: Layout) -> Iterator[Entry]:
    """`layout` has all else that is hidden."""
    for checkout in {x.checkout for x in tracked}:
        files = [x for x in tracked if x.checkout == checkout]
        texts = _read_blobs(checkout, {x.blob for x in files}, resolver, layout)
        for entry, _, blob, is_in_a_folder in files:
            if (text := texts.get(blob)) is None:
                yield from [] if is_in_a_folder else [entry]
            elif is_in_a_folder or not _has_content(entry.found.path, text, resolver):
                yield entry._replace(text=text.decode(errors="surrogateescape"), note=AS_COMMITTED)


def _has_content(path: str, text: bytes, resolver: Resolver) -> bool:
    with suppress(OSError), open(resolver.open_to_read(path), "rb") as file:
        return file.read(len(text) + 1) == text
    return False


def _shown_stores(checkout: Checkout, resolver: Resolver, layout: Layout) -> Iterator[str]:
    """As far as the jail sees them whole."""
    with suppress(PolicyError):
        for store in stores_of(checkout, resolver):
            if not layout.shows_all_of(store.path):
                return  # what it borrows from is a secret too
            yield store.path


def _read_blobs(
    checkout: Checkout, blobs: set[str], resolver: Resolver, layout: Layout
) -> dict[str, bytes]:
    """Those that the jail could read, if they are small enough."""
    paths: dict[str, str] = {}
    texts = {}
    for store in _shown_stores(checkout, resolver, layout):
        names = [f"{blob[:2]}/{blob[2:]}" for blob in blobs]
        with suppress(OSError):
            packs = os.listdir(near(f"{store}/pack"))
            names += (f"pack/{x}" for x in packs if x.endswith((".pack", ".idx")))
        paths |= {x: f"{store}/{x}" for x in names if resolver.look(f"{store}/{x}").mode}
    with suppress(OSError, SetupError, PolicyError), ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory(dir=made_folder(state_folder())))
        new_repository(folder, {"extensions.objectformat": _format_of(min(blobs))})
        files = []
        for name, path in paths.items():
            with layout.as_the_user():
                files.append(stack.enter_context(held(resolver.open_to_read(path))))
            if stat.S_ISREG(os.fstat(files[-1]).st_mode):
                os.makedirs(os.path.dirname(link := f"{folder}/objects/{name}"), exist_ok=True)
                os.symlink(f"/proc/self/fd/{files[-1]}", link)
        git = Git(folder, files=files)
        sizes = git.run("cat-file", "--batch-check", given="\n".join(blobs).encode()).decode()
        for blob, size in re.findall(r"(?m)^(\w+) blob (\d+)$", sizes):
            if int(size) <= _MAX_TEXT_BYTES:
                texts[blob] = git.run("cat-file", "blob", blob)
    return texts


def _format_of(blob: str) -> str:
    return "sha1" if len(blob) == 40 else "sha256"
