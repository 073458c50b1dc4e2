"""A draft for the length of one jail: continued or made, got ready to be mounted, and put away."""

import hashlib
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from netjail.drafts.changes import changes_of
from netjail.drafts.making import LENT_OBJECTS, CheckStore, make
from netjail.drafts.masks import Mask
from netjail.drafts.store import (
    HIDDEN,
    PROGRAM,
    PROJECT,
    READ_ONLY,
    Copy,
    Draft,
    default_name,
    mode_of,
)
from netjail.errors import SetupError
from netjail.linux.folders import remove, reported
from netjail.linux.mounts import is_within
from netjail.linux.paths import Found, ancestors
from netjail.text import printable


class Mount(NamedTuple):
    path: str
    source: str
    is_read_only: bool = False
    overlay: Sequence[str] = ()  # these two as in a Layer
    shared: Sequence[str] = ()


class Session:
    def __init__(
        self,
        name: str | None,
        parts: list[str],
        unseen: Mapping[str, str | None],
        protected: list[Found],
        listed: list[str],
        start: str,
        check_store: CheckStore,
    ) -> None:
        """`unseen` has all that is hidden from the jail, with the text that stands for it, if any.

        What is `listed` comes along, even from a git folder.
        """
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.has_work = False  # once it is finished
        self.draft = draft = Draft(name or default_name(parts[0]))
        draft.lock()
        hidden = {x: y for x, y in unseen.items() if x.startswith(tuple(f"{z}/" for z in parts))}
        is_continued = draft.load() and self._has_work()
        if not is_continued:
            self._start_afresh(parts, unseen, listed, check_store)
        elif draft.base.parts != parts:
            raise SetupError(
                f"the draft {printable(draft.name)} has changes to {printable(draft.base.parts[0])}"
                ", and covers other folders than this run would; apply it, discard it, or give "
                "this jail another --name"
            )
        for found in protected:
            draft.base.close(found, READ_ONLY)
        draft.base.closed |= dict.fromkeys(hidden, HIDDEN)
        draft.base.hidden = sorted({*draft.base.hidden, *unseen})
        for part in parts:
            draft.files.make_folder(part)
        self._hide(hidden, is_continued)
        is_shared = any(is_within(start, x) for x in draft.base.shared)
        if any(is_within(start, x) for x in parts) and not is_shared:
            draft.files.make_folder(start)
        draft.save()
        self._masks: list[Mask] = []
        self.mounts = self._mounts(hidden)
        for mask in self._masks:
            mask.follow()

    def finish(self) -> str:
        """Call once nothing runs in the jail. Returns what to tell the user, if anything."""
        draft = self.draft
        for mask in self._masks:
            mask.stop()
        try:
            with reported("read the draft"), changes_of(draft) as changes:
                summary = changes.summary()
            self.has_work = changes.has_work
            if changes.has_work:
                commands = f"{draft.command('diff')}, and then {draft.command('apply')}"
                return f"the project is unchanged, and its draft has {summary}; run {commands}"
            if changes.has_leftovers:
                return f"the draft has only what apply leaves out; see: {draft.command('diff')}"
            with reported("remove the empty draft"):
                draft.discard()
            return ""
        except SetupError as error:
            return str(error)
        finally:
            draft.unlock()

    def _has_work(self) -> bool:
        draft = self.draft
        try:
            with changes_of(draft) as changes:
                summary = changes.summary()
        except SetupError:  # the jail may mend it
            summary = "commits that cannot be read"
        else:
            if not changes.has_work:
                if changes.has_leftovers:
                    self._set_aside()
                return False
        self.notes.append(
            f"continuing the draft, which has {summary}; to start from the project as it is now, "
            f"first run {draft.command('apply')} or {draft.command('discard')}"
        )
        return True

    def _set_aside(self) -> None:
        """What `apply` has left out stays until it is discarded."""
        draft = self.draft
        names = (f"{draft.name}.{number}" for number in count(1))
        other = next(x for x in map(Draft, names) if not os.path.lexists(x.folder))
        plain = (x for x in draft.base.files.items() if not draft.is_in_git(x[0]))
        untouched = (path for path, copy in plain if copy.is_untouched(draft.files.status(path)))
        spare = [path for path in untouched if not path.endswith("/.git")]
        draft.base.name, draft.base.left_by = other.name, draft.name
        draft.save()
        os.rename(draft.folder, other.folder)
        other.base = draft.base
        for path in spare:
            with suppress(PermissionError):
                other.files.unlink(path)
        draft.unlock()
        draft.lock()
        self.notes.append(f"what the last draft left out is kept; see: {other.command('diff')}")

    def _start_afresh(
        self, parts: list[str], hidden: Collection[str], listed: list[str], check_store: CheckStore
    ) -> None:
        draft = self.draft
        while os.listdir(draft.folder):
            draft.discard()
            draft.lock()
        try:
            self.warnings = make(draft, parts, hidden, listed, check_store)
        except BaseException:
            draft.discard()
            raise

    def _hide(self, hidden: Mapping[str, str | None], is_continued: bool) -> None:
        """The policy may hide more than when the draft was made. The jail's own work stays."""
        draft, files = self.draft, self.draft.base.files
        for path in [
            x for x in files if is_continued and not hidden.keys().isdisjoint(ancestors(x))
        ]:
            if files[path].is_at(draft.files, path, draft.files.status(path)):
                draft.files.make_folder(os.path.dirname(path))
                draft.files.unlink(path)
                del files[path]
                for folder in ancestors(os.path.dirname(path)):
                    if hidden.keys().isdisjoint(ancestors(folder)):
                        break
                    draft.files.remove_if_empty(folder)
        for path, text in hidden.items():
            if text is not None and not draft.files.status(path):
                data, like = text.encode(errors="surrogateescape"), PROJECT.status(path)
                draft.files.write(path, data, 0o700 if like and mode_of(like) == PROGRAM else 0o600)
                if status := draft.files.status(path):
                    files[path] = Copy.of(status, hashlib.sha256(data).hexdigest())

    def _mounts(self, hidden: Mapping[str, str | None]) -> list[Mount]:
        draft, mounts = self.draft, []
        remove(layers := f"{draft.folder}/overlay")
        for number, part in enumerate(draft.base.parts):
            overlay: tuple[str, ...] = ()
            if shared := [x for x in draft.base.shared if is_within(x, part)]:
                overlay = f"{layers}/{number}/mask", f"{layers}/{number}/work"
                for folder in overlay:
                    os.makedirs(folder)
                self._masks.append(Mask(overlay[0], part, shared, hidden))
            inner = [x.removeprefix(part) for x in shared]
            mounts.append(Mount(part, draft.files.root + part, overlay=overlay, shared=inner))
        for number, folder in enumerate(draft.base.objects):
            is_hidden = any(is_within(folder, x) or is_within(x, folder) for x in hidden)
            if PROJECT.is_folder(folder) and not is_hidden:
                mounts.append(Mount(f"{LENT_OBJECTS}/{number}", folder, is_read_only=True))
        return mounts
