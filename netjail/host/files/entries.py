"""From a path as a policy spells it to the file that it stands for."""

import errno
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from string import Template
from typing import NamedTuple

from netjail.errors import PolicyError
from netjail.jail.messages import Access, Role
from netjail.linux.folders import config_folder, state_folder
from netjail.linux.mounts import is_within
from netjail.linux.paths import (
    NOTHING_THERE,
    Found,
    Resolver,
    ancestors,
    anchored,
    held,
    near,
    up_to_a_file,
)
from netjail.policy.plan import FileRules, OptionalPath, Plan
from netjail.text import printable, quoted

COPY = "but for a copy with placeholders"
NETJAILS_FOLDER = "netjail's own folder"
AS_COMMITTED = "but for the version that git has"


class Entry(NamedTuple):
    access: Access
    path: str  # absolute, with its links still in it
    found: Found
    label: str  # for messages
    is_folder: bool = False  # it ends in a slash, so it is made if it is missing
    note: str = ""  # why it is there, if the policy does not list it
    text: str = ""  # what the jail sees in place of a hidden file
    role: Role = Role.PROTECTED
    spared: tuple[str, ...] = ()  # real paths on its way that are to be left alone
    holds_a_secret: bool = False  # so a new file beside it may well be the next value
    is_by_a_link: bool = False  # one in a protected folder, which must not take the workspace away
    is_netjails: bool = False  # its state folder, in which a link is a jail's and means nothing
    is_optional: bool = False

    @property
    def closes(self) -> bool:
        """Otherwise only the way is guarded, as that of a link to /dev/null is."""
        return self.access != Access.WRITE and self.found.path not in self.spared

    @property
    def is_as_listed(self) -> bool:
        """Otherwise it has come to another file than the user meant, and may only close that."""
        is_beneath_a_file = self.access != Access.WRITE and self.found.error == errno.ENOTDIR
        return not is_beneath_a_file and self.found.path != os.devnull

    @property
    def is_a_copy(self) -> bool:
        """The jail sees `text` there, even in a hidden folder."""
        return self.note in (COPY, AS_COMMITTED)

    def sparing(self, *paths: str) -> "Entry":
        return self._replace(spared=(*self.spared, *paths))

    def make_folder(self, resolver: Resolver, uid: int, gid: int) -> None:
        try:
            for folder, name in map(os.path.split, reversed([*ancestors(self.found.path)])):
                if name and not resolver.look(os.path.join(folder, name)).mode:
                    # It may have been made since, for another entry or by another jail.
                    with suppress(FileExistsError), held(resolver.open_place(folder)) as parent:
                        os.mkdir(name, dir_fd=parent)
                        if uid != os.geteuid():
                            os.chown(name, uid, gid, dir_fd=parent, follow_symlinks=False)
        except OSError as error:
            raise self.mistake(
                f"cannot make the folder ({error.strerror}); make it, or remove the entry"
            ) from None

    def mistake(self, problem: str) -> PolicyError:
        return PolicyError(f"{self.label}: {problem}")


def listed_entries(
    rules: FileRules, variables: Mapping[str, str], resolver: Resolver
) -> list[Entry]:
    lists = {Access.WRITE: rules.write, Access.READ_ONLY: rules.read_only, Access.HIDE: rules.hide}
    spelt = {(access, x, type(x)): x for access, each in lists.items() for x in each or ()}
    plain = ((access, x) for (access, _, _), x in spelt.items() if not has_wildcard(x))
    entries = (
        entry_for(access, access.name.lower(), x, variables, resolver) for access, x in plain
    )
    return [entry for entry in entries if entry.found.mode or not entry.is_optional]


def has_wildcard(spelling: str) -> bool:
    return "*" in spelling or "?" in spelling


def writable_paths(plan: Plan, variables: Mapping[str, str]) -> Iterator[str]:
    """Of a policy and its ceiling. A run reports any entry that is at fault."""
    for each in filter(None, (plan, plan.ceiling)):
        for spelling in (*(each.file_rules.write or ()), *each.file_rules.draft):
            with suppress(PolicyError):
                yield entry_for(Access.WRITE, "write", spelling, variables, Resolver()).found.path


def entry_for(
    access: Access, key: str, spelling: str, variables: Mapping[str, str], resolver: Resolver
) -> Entry:
    label = f"{key} {quoted(spelling)}"
    try:
        path = anchored(_expanded(spelling, variables)).rstrip("/") or "/"
    except KeyError as error:
        problem = f"the variable {error.args[0]} is unset or empty; set it, or remove the entry"
    except ValueError:
        problem = "a $ must start a variable's name; write $$ for the sign itself"
    else:
        found = resolver.find(path)
        if access == Access.READ_ONLY:
            found = up_to_a_file(found, resolver.look)
        is_optional = isinstance(spelling, OptionalPath)
        is_missing = is_optional and _is_closed_by_another(found, resolver)
        if is_missing or not (problem := _problem_with(found, access, spelling)):
            return Entry(
                access, path, found, label, spelling.endswith("/"), is_optional=is_optional
            )
    raise PolicyError(f"{label}: {problem}")


def _is_closed_by_another(found: Found, resolver: Resolver) -> bool:
    """An earlier jail may have closed a folder of ours, and the next could open it again."""
    closed = (x for x in found.way if resolver.look(x).error == errno.EACCES)
    folder = os.path.dirname(next(closed, ""))
    return bool(folder) and os.lstat(near(folder)).st_uid != os.geteuid()


def pin_of_git(top: str, label: str, resolver: Resolver) -> Entry:
    """Or a jail could take it away, and the next run would take another folder for the project."""
    found = up_to_a_file(resolver.find(head := f"{top}/.git/HEAD"), resolver.look)
    entry = Entry(Access.READ_ONLY, head, found, label, note="it marks the project")
    return entry if found.path == f"{top}/.git" else entry.sparing(found.path)


def folder_owners(environment: Mapping[str, str], uid: int) -> list[Mapping[str, str]]:
    """The variables that say where netjail's folders are: ours, and those of a `--user`."""
    users = [] if uid == os.geteuid() else [{"HOME": environment.get("HOME", "/")}]
    return [os.environ, *users]


def netjails_folders(variables: Mapping[str, str], resolver: Resolver) -> Iterator[Entry]:
    """netjail's two. One that is missing is watched."""
    folders = (config_folder(variables), Access.READ_ONLY), (state_folder(variables), Access.HIDE)
    for path, access in folders:
        found, label = resolver.find(path), f"netjail's folder {printable(path)}"
        entry = Entry(access, path, found, label, note=NETJAILS_FOLDER)
        if found.mode or found.error in NOTHING_THERE:
            yield entry._replace(is_netjails=access == Access.HIDE)
        elif not _is_closed_by_another(found, resolver):
            cause = os.strerror(found.error)
            raise entry.mistake(f"cannot look at it ({cause}); give its way chmod u+rx")


def _expanded(spelling: str, variables: Mapping[str, str]) -> str:
    if spelling == "~" or spelling.startswith("~/"):
        spelling = "$HOME" + spelling[1:]  # with --user, it is not netjail's own
    # An empty variable would turn $CACHE/ into the whole machine.
    filled = {name: value for name, value in variables.items() if value} if "$" in spelling else {}
    return os.path.expanduser(Template(spelling).substitute(filled))


def _problem_with(found: Found, access: Access, spelling: str) -> str:
    if spelling.startswith("~") and os.path.expanduser(spelling) == spelling:
        return "there is no such user; start a path in your own home folder with ~/"
    if any(is_within(stop, "/proc") for stop in found.way):
        return "the jail has a /proc of its own, and this leads there; name a file elsewhere"
    if access == Access.HIDE and found.path == "/":
        return "no program could run; hide the folders that matter"
    if found.error not in (0, *NOTHING_THERE):
        cause = os.strerror(found.error)
        return (
            f"cannot look at {printable(found.path)} ({cause}); put that right, or remove the entry"
        )
    return ""
