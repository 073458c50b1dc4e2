"""All that one run does about files: before the jail starts, while it runs, and after."""

import asyncio
import errno
import os
import select
import stat
from collections.abc import Callable, Mapping
from contextlib import suppress

from netjail.audit.recorder import Recorder
from netjail.errors import PolicyError, SetupError
from netjail.host import unix_sockets
from netjail.host.files.ceiling import view_of
from netjail.host.files.entries import Entry, folder_owners
from netjail.host.files.protection import listed_folders
from netjail.host.files.tracked import refuse_tracked
from netjail.host.files.view import FileView
from netjail.host.secrets import Secrets, secret_files
from netjail.jail.messages import Access, Changed, Done, Ending, LookNow, Role
from netjail.linux.caller import Ids, acting_as, code_search_paths
from netjail.linux.channel import Channel
from netjail.linux.folders import config_folder, made_folder, state_folder
from netjail.linux.mounts import is_within, mount_table, run_folders
from netjail.linux.paths import (
    NOTHING_THERE,
    Found,
    enter_working_folder,
    held,
    inode_of,
    near,
    open_exactly,
    working_folder,
)
from netjail.linux.trees import mount_id
from netjail.policy.plan import Plan
from netjail.text import printable

_IN_PLACE_OF_A_PASSWORD = "# Hidden by netjail: it holds a password.\n"


def checked_view(
    plan: Plan, environment: Mapping[str, str], uid: int, folder: str | None = None
) -> FileView:
    """With the policy's own files. It reads no secret, and changes nothing."""
    enter_working_folder()
    view = view_of(plan, environment, uid)
    _check_working_folder(view, plan, folder)
    view.check_writable_paths()
    for path in dict.fromkeys(plan.policy_files):
        if path in plan.password_files:
            guard(view, path, "the policy", Access.HIDE, _IN_PLACE_OF_A_PASSWORD)
        else:
            guard(view, path, "the policy")
    return view


def _make_own_folders(environment: Mapping[str, str], ids: Ids) -> None:
    """Or they could not be covered."""
    ours, *users = folder_owners(environment, ids[0])
    for folder in config_folder, state_folder:
        with suppress(OSError, PolicyError):
            made_folder(folder(ours))
        for variables in users:
            with suppress(OSError, PolicyError), acting_as(*ids):
                made_folder(folder(variables))


def _check_working_folder(view: FileView, plan: Plan, named: str | None) -> None:
    """A shell's `cd` follows any link, and leaves only PWD to tell of it."""
    start, resolver = working_folder(), view.resolver
    has_files = any(use.from_file or use.also_in for use in plan.secrets.values())
    is_in_run = any(is_within(start, folder) for folder in run_folders())
    if not (view.has_rules or has_files or plan.unix_sockets or is_in_run):
        return  # it decides nothing of what the jail gets
    found = resolver.find(named or os.environ.get("PWD") or start)
    if (link := resolver.planted_link(found)) and (named or not _is_stale(found, start)):
        fix = "give that as cwd" if named else "run: cd -P ., or unset a stale PWD"
        raise PolicyError(
            f"the working folder was reached through the symbolic link {printable(link)}, which a "
            "checkout or an earlier command may have planted; "
            f"if you mean {printable(start)}, {fix}"
        )
    if not named and found.path != start != "/" and is_within(view.home, start):
        raise PolicyError(
            f"the working folder {printable(start)} holds your home, and PWD names another, so a "
            "link that has changed since may have led you there; if you mean it, run: cd -P ., "
            "or unset a stale PWD"
        )
    if named and found.path != start:
        raise PolicyError(f"cwd {printable(named)} changed during the launch; run it again")


def _is_stale(pwd: Found, start: str) -> bool:
    """A walk that was cut short, or passed /proc, need not end where the caller's did."""
    procs = {mount.point for mount in mount_table() if mount.kind == "proc"}
    is_whole = bool(pwd.mode) and not pwd.error and procs.isdisjoint(pwd.way)
    return is_whole and not is_within(start, pwd.path)


def guard(
    view: FileView,
    path: str,
    name: str,
    access: Access = Access.READ_ONLY,
    text: str = "",
    role: Role = Role.PROTECTED,
) -> None:
    """The policy or a log. What has no name, as most pipes have not, needs no guard."""
    found, label = view.resolver.find(path), f"{name} {printable(path)}"
    view.resolver.refuse_planted_link(found, label)
    if found.is_descriptor:
        status, real = os.stat(found.path), _name_behind(view, found.path, label)
        found = view.resolver.find(path := real) if real else found
        if not real or found.error == errno.EACCES:
            entry = Entry(access, path, found, label, note=name)
            if stat.S_ISREG(status.st_mode):
                view.links.refuse_nameless_mounts(entry, {found.path: status})
            if real:
                view.refuse_other_names(entry)
                view.layout.shut_out(found.path)
                view.protect(entry.sparing(found.path))  # the folders above could be swapped
            return
    if found.error not in (0, errno.EACCES, *NOTHING_THERE):
        raise PolicyError(f"{label}: cannot guard it ({os.strerror(found.error)}); use another")
    if role == Role.LOG and not found.mode:  # it has just been made
        found = found._replace(mode=view.resolver.afresh().look(found.path).mode)
    is_a_pipe = stat.S_ISFIFO(found.mode)  # read-only would not close it
    if stat.S_ISREG(found.mode) or is_a_pipe:
        access = Access.HIDE if is_a_pipe else access
        whole = os.path.join(working_folder(), path)
        view.protect(entry := Entry(access, whole, found, label, note=name, text=text, role=role))
        view.links.refuse_nameless_mounts(entry, {found.path: os.lstat(near(found.path))})


def _name_behind(view: FileView, descriptor: str, label: str) -> str | None:
    """The kernel's word for it may be of another mount namespace, so the file must be found there.

    Returns None if there is nothing to guard.
    """
    path, status = view.resolver.look(descriptor).target, os.stat(descriptor)
    is_a_file = stat.S_ISREG(status.st_mode) or stat.S_ISFIFO(status.st_mode)
    if not (is_a_file and status.st_nlink and os.path.isabs(path)):
        return None
    found = view.resolver.afresh().find(path)
    if not found.links and view.resolver.afresh().look(found.path).inode == inode_of(status):
        return path
    if path.endswith(" (deleted)"):
        raise PolicyError(f"{label}: its file has got another name since; open it again")
    if found.error == errno.EACCES:
        if folder := view.layout.could_open(found.path):
            raise PolicyError(
                f"{label}: it lies in {printable(folder)}, which is closed; give that chmod u+rx"
            )
        if status.st_nlink == 1 and not found.links and _is_mounted_here(descriptor):
            return path
    raise PolicyError(
        f"{label}: its file cannot be found at {printable(path)}, so it cannot be guarded; "
        "give its path here, or a pipe"
    )


def _is_mounted_here(descriptor: str) -> bool:
    with held(os.open(descriptor, os.O_PATH)) as place:
        return mount_id(place).decode() in (mount.number for mount in mount_table())


def for_check(plan: Plan) -> FileView:
    """What a run in this folder would come to."""
    view = checked_view(plan, os.environ, os.geteuid())
    for _, entry in secret_files(plan.secrets, os.environ, view.resolver):
        view.protect(entry)
    refuse_tracked(view)
    return view


class JailFiles:
    def __init__(
        self,
        plan: Plan,
        environment: Mapping[str, str],
        ids: Ids,
        folder: str | None,
        say: Callable[[str], None],
    ) -> None:
        self._say = say
        _make_own_folders(environment, ids)
        self.view = view = checked_view(plan, environment, ids[0], folder)
        self.secrets = Secrets(plan.secrets, {**os.environ, **environment}, view.resolver)
        hidden_policies = self._real_paths(plan.password_files)
        for entry in self.secrets.files:
            if entry.found.path in hidden_policies:
                raise entry.mistake(
                    "a copy of the policy would show its password; remove the entry"
                )
            view.protect(entry)
        self.sockets = dict(unix_sockets.find_listed(x, view.resolver) for x in plan.unix_sockets)
        view.shown += self.sockets.values()
        refuse_tracked(view)
        for entry in list(filter(view.will_make, view.entries)):
            entry.make_folder(view.resolver, *ids[:2])
        view.copy_linked_code()
        self._policies = {x: os.lstat(near(x)) for x in self._real_paths(plan.policy_files)}
        view.links.suspects.take_digests(self._policies)
        self._workspace = self._hold_workspace()
        self._watcher: Channel | None = None
        self._news: list[Changed | Ending] = []
        self._complaints: list[str] = []
        self.has_ended_jail = False

    def warnings(self) -> list[str]:
        return [*self.secrets.warnings, *self.view.all_warnings()]

    def warn_of_search_paths(self) -> None:
        """For a jail that waits for `exec`, which loads code anew each time, outside the jail."""
        layout = self.view.layout
        for name, folders in code_search_paths().items():
            for found in map(self.view.resolver.find, folders) if not self.view.is_confined else ():
                if layout.can_write(found.path) or (not found.mode and layout.can_redirect(found)):
                    self._say(
                        f"warning: the jail can write to {printable(found.path)}, and exec and "
                        f"stop load code from there; set {name} inside the jail, with: "
                        f"env {name}=..."
                    )

    def variables(self) -> dict[str, str]:
        """A listing is a filesystem of its own, at which git would stop looking for its folder."""
        checkouts = (self.view.resolver.checkout_of(x.path) for x in listed_folders(self.view))
        return {"GIT_DISCOVERY_ACROSS_FILESYSTEM": "1"} if any(checkouts) else {}

    def with_usable_tmpdir(self, environment: dict[str, str]) -> dict[str, str]:
        if not (self.view.has_rules and (folder := environment.get("TMPDIR"))):
            return environment
        with suppress(PolicyError):  # the working folder is gone
            if self.view.layout.access_at(self.view.resolver.find(folder).path) == Access.WRITE:
                return environment
        return environment | {"TMPDIR": "/tmp"}

    def check_workspace(self) -> None:
        """The jail's mount stays with a folder that is moved or removed, and not with its path."""
        for path, descriptor in self._workspace.items():
            with suppress(OSError):
                if os.path.samestat(os.fstat(descriptor), os.lstat(near(path))):
                    continue
            raise SetupError(
                f"{printable(path)} was removed or replaced since the jail started, so the jail "
                "no longer has it; stop the jail, and start another"
            )

    # ---- The keeper's watcher ----

    def listen(self, watcher: Channel, recorder: Recorder, end_jail: Callable[[], None]) -> None:
        self._watcher, self._recorder, self._end_jail = watcher, recorder, end_jail
        watcher.socket.setblocking(False)
        asyncio.get_running_loop().add_reader(watcher.socket.fileno(), self.take_news)

    def look_now(self) -> bool:
        """Returns once what has just changed is covered, and whether the jail was cleared of it."""
        if self._watcher:
            self._watcher.send(LookNow())
            self._receive(until_done=True)
            asyncio.get_running_loop().call_soon(self.take_news)  # a line may be half-way out
        return not self.has_ended_jail

    def take_news(self) -> None:
        self._receive(until_done=False)
        news, self._news = self._news, []
        for each in news:
            if isinstance(each, Ending):
                self._end_jail()
            elif each.change == "linked":
                self.view.links.suspects.files |= {
                    x: y for x, y in self._policies.items() if x == each.path
                }
            else:
                self._record(each)

    def finish(self) -> list[str]:
        """Why files cannot be trusted, now that the run is over."""
        self.take_news()
        return [*self._complaints, *filter(None, [self.view.links.suspects.finish()])]

    def _receive(self, until_done: bool) -> None:
        while self._watcher:
            try:
                message = self._watcher.receive(Changed, Ending, Done).message
            except BlockingIOError:
                if not until_done:
                    return
                poll = select.poll()
                poll.register(self._watcher.socket, select.POLLIN)
                poll.poll()
            except EOFError:
                asyncio.get_running_loop().remove_reader(self._watcher.socket.fileno())
                self._watcher = None
            else:
                if not isinstance(message, Changed | Ending):
                    return
                self._news.append(message)
                self.has_ended_jail |= isinstance(message, Ending)

    def _record(self, news: Changed) -> None:
        self._complaints += filter(None, [news.complaint])
        if news.path:
            outcome = "ended" if news.complaint else "covered"
            moved = {"moved_to": news.moved_to} if news.moved_to else {}
            self._recorder.note(
                "file", path=news.path, change=news.change, outcome=outcome, **moved
            )

    def _real_paths(self, paths: tuple[str, ...]) -> list[str]:
        return [x.path for x in map(self.view.resolver.find, paths) if stat.S_ISREG(x.mode)]

    def _hold_workspace(self) -> dict[str, int]:
        """Held, or what takes the place of one could get its inode number."""
        start, places = working_folder(), {}
        for path, access, *_ in self.view.layers():
            is_the_hosts = path != "/" and not self.view.is_stored(path)
            if is_the_hosts and (access == Access.WRITE or path == start):
                with suppress(OSError):  # closed to us, or gone already
                    places[path] = open_exactly(path)
        return places
