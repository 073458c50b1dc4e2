"""What a jail has in netjail's state folder in place of the host's files: a draft, and a home."""

import os
from collections.abc import Callable, Mapping

from netjail.drafts.checkouts import project_of
from netjail.drafts.session import Session
from netjail.errors import PolicyError
from netjail.host.files.entries import Entry
from netjail.host.files.view import FileView
from netjail.host.home import Home
from netjail.host.jail_files import JailFiles
from netjail.host.options import Options
from netjail.jail.messages import Access, Layer
from netjail.linux.folders import reported
from netjail.linux.mounts import is_within
from netjail.linux.paths import Found, working_folder
from netjail.policy.plan import Plan
from netjail.text import printable


class Stored:
    def __init__(
        self,
        plan: Plan,
        options: Options,
        files: JailFiles,
        environment: Mapping[str, str],
        say: Callable[[str], None],
    ) -> None:
        """The view is final."""
        if options.user is not None:
            raise PolicyError("draft and home do not go with --user; start netjail as that user")
        view, start = files.view, working_folder()
        self.layers: list[Layer] = []
        self._say = (lambda _: None) if options.quiet else say
        self._session: Session | None = None
        self._home: Home | None = None
        if view.drafts:
            with reported("make the draft"):
                self._session = _session(options.name, view, start)
            self._refuse_hidden_stores(self._session, view)
            for warning in self._session.warnings:
                say(f"warning: {warning}")
            for note in self._session.notes:
                self._say(note)
            for path, source, is_read_only, overlay, shared in self._session.mounts:
                access = Access.READ_ONLY if is_read_only else Access.OWN
                self.layers.append(Layer(path, access, "", source, overlay, shared))
        if view.own_home:
            project = view.drafts[0] if view.drafts else project_of(start, view.resolver, view.home)
            with reported("make the jail's home"):
                self._home = Home(plan.name, project, is_kept=view.own_home == "kept")
                for warning in self._home.furnish(files, environment, project):
                    say(f"warning: {warning}")
            self.layers.append(Layer(view.home, Access.OWN, source=self._home.files.root))

    def _refuse_hidden_stores(self, session: Session, view: FileView) -> None:
        """The jail could name a commit there, and `apply` would bring its names to the project."""
        base = session.draft.base
        for each in base.repositories:
            for store in each.stores:
                is_gits = session.draft.is_in_git(store) or "/.git/" in store
                is_taken = store in base.objects or store in view.listed_as_read_only
                is_shared = any(is_within(store, x) for x in base.shared)
                is_taken |= is_shared and store.endswith("/.git/objects")
                is_left_out = view.is_drafted(store) and is_gits and not is_taken
                if is_left_out or not view.layout.shows_all_of(store):
                    session.finish()
                    raise _hidden_store(each.top, store)

    def finish(self) -> str | None:
        """Returns the draft's name, if it has anything to apply."""
        if self._home:
            self._home.close()
        if self._session and (news := self._session.finish()):
            self._say(news)
        return self._session.draft.name if self._session and self._session.has_work else None


def _session(name: str | None, view: FileView, start: str) -> Session:
    texts = {x.found.path: x.text for x in view.protected if x.text or x.is_a_copy}
    hidden = {x: texts.get(x) for x in view.layout.unseen()}
    protected = [x.found for x in view.entries if _keeps_changes_out(x, view)]

    def check_store(top: str, store: Found) -> None:
        if not view.layout.shows_all_of(store.path):
            raise _hidden_store(top, store.as_written)

    listed = view.listed_as_read_only
    return Session(name, view.drafts, hidden, protected, listed, start, check_store)


def _keeps_changes_out(entry: Entry, view: FileView) -> bool:
    """A whole part is protected only by name. A worktree's .git stands for no path beneath it."""
    path = entry.found.path
    is_a_stand_in = os.path.basename(path) == ".git" and not entry.is_as_listed
    return entry.access != Access.WRITE and not (
        is_a_stand_in or (entry.note and path in view.drafts)
    )


def _hidden_store(top: str, store: str) -> PolicyError:
    return PolicyError(
        f"{printable(top)} has objects in {printable(store)}, which the jail cannot see; "
        "list that under read_only, or hide the whole git folder"
    )
