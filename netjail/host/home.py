"""A home of the jail's own. Its folder holds `files`, which is the jail's, and `home.json`."""

import fcntl
import hashlib
import json
import os
import re
import stat
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

from netjail.drafts.checkouts import checkout_at
from netjail.drafts.git import (
    NAMED_AS_GITS,
    RULE_FILES,
    Git,
    GitFailed,
    Setting,
    has_git,
    setting_lines,
)
from netjail.errors import PolicyError, SetupError
from netjail.host.files.entries import Entry
from netjail.host.files.view import FileView
from netjail.host.jail_files import JailFiles
from netjail.jail.messages import Access
from netjail.linux.confinement import Sight
from netjail.linux.folders import Folder, config_folder, remove, stored_folder
from netjail.linux.mounts import is_within
from netjail.linux.paths import Resolver, Seen, ancestors, held, walk
from netjail.relay.vault import with_placeholders
from netjail.text import printable

VERSION = 1
MAX_COPIED_BYTES = 1024 * 1024
_RECORD = "/home.json"
_TEMPORARY = ".temporary"  # ends a name
_GIT = "/.config/git"
# Who commits, and what a commit takes from the work tree.
_GIT_KEYS = re.compile(
    r"user\.(name|email)|init\.defaultbranch|core\.(autocrlf|eol|safecrlf)|filter\..*"
)


class Home:
    def __init__(self, policy: str, project: str, is_kept: bool) -> None:
        homes = stored_folder("homes")
        key = hashlib.sha256(os.fsencode(f"{policy}\0{project}")).hexdigest()[:16]
        name = (
            f"{os.path.basename(project)[:40]}-{key}"
            if is_kept
            else os.urandom(8).hex() + _TEMPORARY
        )
        self._folder, self._is_kept = os.path.join(homes, name), is_kept
        self._about = {"version": VERSION, "policy": policy, "project": project}
        self.files = Folder(f"{self._folder}/files")
        with held(os.open(homes, os.O_RDONLY)) as all_of_them:
            fcntl.flock(all_of_them, fcntl.LOCK_EX)
            _remove_abandoned(homes)
            os.makedirs(self.files.root, 0o700, exist_ok=True)
            self._lock = os.open(self._folder, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX)  # a kept one, only while it is furnished
            self._in_use = os.open(f"{self._folder}/in-use", os.O_RDONLY | os.O_CREAT, 0o600)

    def furnish(self, host: JailFiles, environment: Mapping[str, str], project: str) -> list[str]:
        """Returns warnings. A copy is renewed only when the user's file has changed."""
        view, warnings = host.view, list[str]()
        os.chmod(self.files.root, 0o700)
        record, places = self._recorded(), dict(_places(host))
        copied, is_alone = record.get("copied", {}), self._is_alone()
        sharing = _sharing(view, places, {} if is_alone else record)
        way = {x: y for x, y in view.way().items() if y and view.is_stored(x)}
        links = {x.removeprefix(view.home): y for x, y in way.items()}
        wanted = dict(_git_files(project, host, environment, warnings))
        for path, text in (wanted | dict(_copies(view, warnings))).items():
            data = os.fsencode(with_placeholders(host.secrets.vault.items(), text))
            digest = hashlib.sha256(data).hexdigest()
            end = walk(view.home + path, lambda x: Seen(target=way.get(x, ""))).path
            if is_within(end, view.home) and view.is_stored(end) and not view.is_drafted(end):
                path = end.removeprefix(view.home)
                self.files.make_folder(os.path.dirname(path))  # the jail may have closed it
                if copied.get(path) != digest or not self.files.status(path):
                    self.files.write(path, data)
                    copied[path] = digest
        unused = set(record.get("places", ())) - places.keys() - links.keys()
        while unused and is_alone:  # another jail may have a mount on each
            self._clear(deepest := max(unused))
            unused.remove(deepest)
        for path, is_folder in places.items():
            self.files.make_folder(os.path.dirname(path))
            self.files.make_place(path, is_folder)
        for path, target in links.items():
            self.files.make_folder(os.path.dirname(path))
            if (status := self.files.status(path)) and not stat.S_ISLNK(status.st_mode):
                self.files.set_aside(path)
            self.files.link(path, os.fsencode(target))
        record = self._about | sharing | {"copied": copied, "places": [*places, *links, *unused]}
        Folder(self._folder).write(_RECORD, json.dumps(record, indent=1).encode())
        if self._is_kept:
            fcntl.flock(self._lock, fcntl.LOCK_UN)
        return warnings

    def close(self) -> None:
        if not self._is_kept:
            with suppress(OSError):  # the next launch tries again
                remove(self._folder)
        os.close(self._in_use)
        os.close(self._lock)

    def _is_alone(self) -> bool:
        """From now on, it counts as in use."""
        try:
            fcntl.flock(self._in_use, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            return False
        finally:
            fcntl.flock(self._in_use, fcntl.LOCK_SH)

    def _recorded(self) -> dict[str, Any]:
        with suppress(FileNotFoundError, ValueError), Folder(self._folder).open(_RECORD) as file:
            if (record := dict(json.load(file)))["version"] != VERSION:
                raise SetupError(
                    f"a newer netjail made the home {printable(self._folder)}; upgrade"
                )
            return record
        return {}

    def _clear(self, path: str) -> None:
        """A place that no mount lies on any more would read as an empty file."""
        with suppress(OSError):
            status = self.files.status(path)
            if status and stat.S_ISDIR(status.st_mode):
                self.files.remove_if_empty(path)
            elif status and (stat.S_ISLNK(status.st_mode) or not status.st_size):
                self.files.unlink(path)


def _remove_abandoned(homes: str) -> None:
    for name in (x for x in os.listdir(homes) if x.endswith(_TEMPORARY)):
        with suppress(OSError), held(os.open(path := f"{homes}/{name}", os.O_RDONLY)) as folder:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            remove(path)


def _sharing(view: FileView, places: Collection[str], others: Mapping[str, Any]) -> dict[str, Any]:
    """What the jails that have this home now have in it, given the record of the `others`.

    A jail can move any place but its own. So one with a cover in it must be a place of them all.
    """
    covered = [x.found.path for x in view.protected if not view.is_stored(x.found.path)]
    shown = (x for x in places if view.layout.shows(view.home + x))
    guarded = {x for x in shown if any(y.startswith(f"{view.home}{x}/") for y in covered)}
    guarded.update(others.get("guarded", ()))
    common = set(others.get("common", places)).intersection(places)
    if path := min(guarded - common, default=None):
        raise SetupError(
            f"another jail has this kept home, and only one of the two has ~{printable(path)}; "
            "end that jail, start this one in the same way, or use home: temporary"
        )
    return {"guarded": sorted(guarded), "common": sorted(common)}


def _places(host: JailFiles) -> Iterator[tuple[str, bool]]:
    """For the mounts in it. Init makes none among files that outlast the jail."""
    view = host.view
    paths = [*(x.path for x in view.layers()), *(x.path for x in host.sockets.values())]
    paths += (path for path, target in view.way().items() if not target)
    for path in sorted({*paths, *view.drafts}):
        is_in_home = path.startswith(f"{view.home}/") and view.is_stored(os.path.dirname(path))
        is_in_draft = any(path.startswith(f"{part}/") for part in view.drafts)
        if is_in_home and not is_in_draft and (seen := view.resolver.afresh().look(path)).mode:
            yield path.removeprefix(view.home), stat.S_ISDIR(seen.mode)


def _copies(view: FileView, warnings: list[str]) -> Iterator[tuple[str, str]]:
    for entry in (x for x in view.copied_in if x.found.mode):
        top = next(
            x
            for x in ancestors(os.path.normpath(entry.path))
            if x == "/" or view.resolver.find(x).path == view.home
        )
        if top == "/" or not stat.S_ISREG(entry.found.mode):
            raise entry.mistake(
                "only a file in your home can be copied; list others under read_only"
            )
        if (text := _text_of(entry, view, warnings)) is not None:
            yield os.path.normpath(entry.path).removeprefix(top), text


def _may_be_copied(entry: Entry, view: FileView, warnings: list[str]) -> bool:
    hidden = (x.found.path for x in view.protected if x.access == Access.HIDE)
    if not stat.S_ISREG(entry.found.mode) or any(is_within(entry.found.path, x) for x in hidden):
        return False
    if link := view.resolver.planted_link(entry.found):
        warnings.append(
            f"{entry.label}: {printable(link)} is a symbolic link, so it is not copied to the "
            "jail's home; put a copy in its place"
        )
    return not link


def _text_of(entry: Entry, view: FileView, warnings: list[str]) -> str | None:
    """None if the jail is not to get it."""
    if not _may_be_copied(entry, view, warnings):
        return None
    with open(view.resolver.open_to_read(entry.found.path), "rb") as file:
        data = file.read(MAX_COPIED_BYTES + 1)
    if len(data) > MAX_COPIED_BYTES:
        raise entry.mistake("it is larger than the limit of 1 MiB; list it under read_only")
    return os.fsdecode(data)


def _git_settings(project: str, hidden: list[str], warnings: list[str]) -> list[Setting]:
    """In the project if that can be done, since the user's may depend on it."""
    if not has_git():
        return []
    with suppress(PolicyError, GitFailed):
        if checkout := checkout_at(project, Resolver()):
            return Git.to_read(checkout, Sight(checkout, hidden)).all_settings
    try:
        is_a_project = not is_within(os.path.realpath(os.path.expanduser("~")), project)
        return Git(os.devnull, sight=Sight([project] * is_a_project, hidden)).all_settings
    except GitFailed as failure:
        warnings.append(f"{failure}, so the jail's git does not know you; mend your settings")
        return []


def _git_files(
    project: str, host: JailFiles, environment: Mapping[str, str], warnings: list[str]
) -> Iterator[tuple[str, str]]:
    """So that a commit is as it would be outside. It is signed only through an ssh agent."""
    # A project can name any file in its own settings, and the jail gets those anyway.
    settings = _git_settings(project, host.view.layout.unseen(), warnings)
    settings = [x for x in settings if x.scope == "global"]
    files = {x.file: host.view.resolver.find(x.file) for x in settings}
    entries = (Entry(Access.WRITE, x, y, "git's settings") for x, y in files.items())
    copied = {x.path for x in entries if _may_be_copied(x, host.view, warnings)}
    users = {x.key: x.value for x in settings if x.file in copied}

    def text_at(path: str, key: str) -> str | None:
        """A jail in a repository of dotfiles may have written the setting."""
        found = host.view.resolver.find(path := os.path.join(project, os.path.expanduser(path)))
        if stat.S_ISREG(found.mode) and not NAMED_AS_GITS.search(os.path.basename(found.path)):
            warnings.append(
                f"git's {key}: {printable(found.path)} is not copied, since its name does not "
                "tell that it is git's; put ignore or attributes in its name"
            )
            return None
        return _text_of(Entry(Access.WRITE, path, found, f"git's {key}"), host.view, warnings)

    for name, key in RULE_FILES.items():
        usual = f"{os.path.dirname(config_folder())}/git/{name}"
        if (text := text_at(users.get(key, usual), key)) is not None:
            yield f"{_GIT}/{name}", text
    kept = {key: value for key, value in users.items() if _GIT_KEYS.fullmatch(key)}
    if environment.get("SSH_AUTH_SOCK") in host.sockets and users.get("gpg.format") == "ssh":
        key = users.get("user.signingkey", "")
        public = text_at(key.removesuffix(".pub") + ".pub", "user.signingkey")
        key = (public or key).partition("\n")[0].strip().removeprefix("key::")
        kept |= {"user.signingkey": f"key::{key}", "gpg.format": "ssh"}
        kept |= {"commit.gpgsign": users.get("commit.gpgsign", "false")}
    yield f"{_GIT}/config", setting_lines(kept.items())
