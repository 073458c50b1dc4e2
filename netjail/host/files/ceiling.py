"""The view of the files under a ceiling: at each path, the stricter of the two policies.

The policy's paths are looked up among what the ceiling shows, so the rest does not exist for it.
"""

import os
import pwd
import stat
import subprocess
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path

from netjail.errors import PolicyError, SetupError
from netjail.host.files.entries import Entry, writable_paths
from netjail.host.files.layout import SHOWN
from netjail.host.files.view import FileView
from netjail.host.secrets import secret_files
from netjail.jail.messages import Access
from netjail.linux.mounts import is_within, run_folders
from netjail.linux.paths import Resolver, ancestors, near, working_folder
from netjail.policy.ceiling import beyond, name_of
from netjail.policy.plan import Plan
from netjail.text import printable


def view_of(plan: Plan, environment: Mapping[str, str], uid: int) -> FileView:
    """Raises PolicyError if the policy would write where its ceiling does not."""
    if plan.ceiling is None:
        return FileView(plan.file_rules, environment, uid, Resolver())
    try:
        variables = {**os.environ, **environment}
        resolver = Resolver(writable_paths(plan, variables))
        view = FileView(plan.ceiling.file_rules, environment, uid, resolver, is_a_ceiling=True)
        for _, entry in secret_files(plan.secrets, variables, view.resolver):
            view.protect(entry)
        ceiling = _Ceiling(view)
        if plan.file_rules.write is None and not plan.file_rules.draft:  # the ceiling's hold
            ceiling.view.check_writable_paths()
    except PolicyError as error:
        raise PolicyError(f"in {name_of(plan.ceiling)}: {error}") from None
    in_sight = view.resolver.within(ceiling.shows, ceiling.may_list)
    writable = [entry.found for entry in view.writable]
    own = FileView(plan.file_rules, environment, uid, in_sight, ceilings_writable=writable)
    excess = [entry.label for entry in own.writable if not ceiling.lets_write(entry)]
    excess += (f"a draft of {printable(x)}" for x in own.drafts if not ceiling.lets_draft(x))
    if excess:
        raise beyond(plan.ceiling, excess)
    return ceiling.narrowed_by(own)


class _Ceiling:
    """What a jail could do to a path if this were its only policy. In doubt, it could not."""

    def __init__(self, view: FileView) -> None:
        self.view = view
        self._uid = view.layout.uid
        layout = view.layout
        ends = (
            *(x for x in layout.listed if layout.shows(x) or layout.around(x) in SHOWN),
            working_folder(),
        )
        self._ways = {*view.way(), *(x for path in ends for x in ancestors(path))}
        made = filter(view.will_make, view.entries)
        self._made_anyway = {stop for entry in made for stop in ancestors(entry.found.path)}
        self._may_search = cache(partial(_may_search, self._uid))

    def sees(self, path: str) -> bool:
        if os.path.dirname(path) in run_folders():  # every jail gets these folders and links
            mode = self.view.resolver.look(path).mode
            if stat.S_ISDIR(mode) or stat.S_ISLNK(mode):
                return True
        return path in self._ways or self._access_at(path) in SHOWN

    def shows(self, path: str) -> bool:
        """To the policy. A planted link must not make its search pass over a folder."""
        if self.sees(path):
            return True
        view = self.view
        top = next((x for x in ancestors(path) if x in view.layout.listed), "/")
        is_by_a_link = not view.layout.shows(top) and view.links.as_listed.shows(path)
        if is_by_a_link and stat.S_ISDIR(view.resolver.look(top).mode):
            raise PolicyError(
                f"the policy needs to look in {printable(top)}, which the ceiling hides only "
                "because a link leads there; remove the link, or list that folder in the ceiling"
            )
        return False

    def may_list(self, folder: str) -> bool:
        if self._uid in (0, os.geteuid()):
            return True
        with self.view.layout.as_the_user():
            return os.access(near(folder), os.R_OK, effective_ids=True)

    def lets_write(self, entry: Entry) -> bool:
        return self._access_at(entry.found.path) == Access.WRITE and self._lets_make(entry)

    def lets_draft(self, part: str) -> bool:
        is_drafted = self.view.is_drafted(part) and self.view.layout.shows(part)
        return is_drafted or self._access_at(part) == Access.WRITE

    def narrowed_by(self, own: FileView) -> FileView:
        """The ceiling's view becomes that of both."""
        both, layout = self.view, self.view.layout
        both.ceiling = both.layers()
        paths = {*layout.listed, *filter(self.sees, own.layout.listed)}
        # What the user cannot get to counts as hidden, so `..` must not lead there either.
        way_down = reversed([*ancestors(working_folder())]) if own.has_rules else ()
        if closed := next((x for x in way_down if not self._user_gets_to(x)), None):
            paths |= {closed, working_folder()}
        listed = {x: max(own.layout.access_at(x), self._access_at(x)) for x in paths}
        # A folder of the jail's own inside a hidden one is no more than hidden.
        own_folders = {
            x for each in (own.layout, layout) for x in paths if each.listed.get(x) == Access.OWN
        }
        kept = [
            x for x in both.entries if x.access != Access.WRITE or listed[x.found.path] == x.access
        ]
        for entry in own.entries:
            if not self._lets_make(entry):
                if own.will_make(entry):
                    both.warnings.append(
                        f"{entry.label}: the ceiling does not let netjail make the folder, "
                        "so it is only watched"
                    )
                entry = entry._replace(is_folder=False)
            if entry.closes and not entry.note and (why := self._why_unsearched(entry.found.path)):
                both.warnings.append(
                    f"{entry.label}: {why}, so links to and from the host's are not sought; "
                    "list it in the ceiling too"
                )
            # Or its guard would follow a link that the ceiling hides.
            kept.append(entry.sparing(*(x for x in entry.found.way if not self.sees(x))))
        # Through `..`, a way may pass what the ceiling hides, which must not come into sight.
        own.shown = [x._replace(way=list(filter(self.sees, x.way))) for x in own.shown]
        layout.listed = {x: y for x, y in listed.items() if y != Access.OWN or x in own_folders}
        layout.listed |= {
            x: Access.HIDE for x, y in listed.items() if y == Access.OWN and layout.shows(x)
        }
        both.entries = kept
        both.join(own)
        both.refuse_hidden_start()
        return both

    def _access_at(self, path: str) -> Access:
        return self.view.layout.access_at(path) if self._user_gets_to(path) else Access.HIDE

    def _why_unsearched(self, path: str) -> str:
        if self.view.layout.access_at(path) == Access.OWN:
            return "under the ceiling the jail has a folder of its own there"
        return "" if self._user_gets_to(path) else "under the ceiling the user cannot get there"

    def _lets_make(self, entry: Entry) -> bool:
        """netjail makes a missing folder with its own rights, and every folder above it."""
        if not entry.is_folder:
            return True
        missing = {x for x in ancestors(entry.found.path) if not self.view.resolver.look(x).mode}
        return self.sees(entry.found.path) and all(
            map(self._could_make, missing - self._made_anyway)
        )

    def _could_make(self, path: str) -> bool:
        is_the_kernels = path.startswith(("/sys/", "/dev/")) and not path.startswith("/dev/shm/")
        if is_the_kernels or self._access_at(path) != Access.WRITE:
            return False
        parent = os.path.dirname(path)  # if that is missing too, it is judged by itself
        if _holds_only_sockets(parent):  # so a jail gets an empty folder in its place
            return False
        if self._uid == os.geteuid() or not os.path.exists(parent):
            return True
        return os.stat(parent).st_uid == self._uid

    def _user_gets_to(self, path: str) -> bool:
        """Under `--user`, root mounts a listed path, even one that the user cannot get to."""
        if self._uid in (0, os.geteuid()):
            return True
        start = working_folder() if is_within(path, working_folder()) else "/"
        folders = (x for x in reversed([*ancestors(path)][1:]) if is_within(x, start))
        look, shows = self.view.resolver.look, self.view.layout.shows
        return all(self._may_search(x) for x in folders if shows(x) and stat.S_ISDIR(look(x).mode))


def _holds_only_sockets(folder: str) -> bool:
    try:
        modes = [path.lstat().st_mode for path in Path(folder).iterdir()]
    except OSError:  # a jail does not cover such a folder either
        return False
    return bool(modes) and all(map(stat.S_ISSOCK, modes))


def _may_search(uid: int, folder: str) -> bool:
    """The kernel is asked, since the mode does not show what an ACL says of one user."""
    user = pwd.getpwuid(uid)
    try:
        trial = subprocess.run(
            ["/bin/sh", "-c", "test -x . && echo yes"],  # a status is lost if SIGCHLD is ignored
            cwd=folder,  # root enters it, so the folders above do not count
            user=uid,
            group=user.pw_gid,
            extra_groups=os.getgrouplist(user.pw_name, user.pw_gid),
            env={},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
        return trial.stdout == b"yes\n" or os.stat(folder).st_uid == uid  # an owner can chmod
    except OSError as error:
        raise SetupError(
            f"cannot find out whether {user.pw_name} may enter {printable(folder)} "
            f"({error.strerror}); with --ceiling, --user needs /bin/sh, and root must get in there"
        ) from None
