"""What a jail still sees of the host's /run: what its policy lists, and its variables name."""

import os
from collections.abc import Iterator, Mapping

from netjail.linux.lookup import Lookup, look_up
from netjail.linux.mounts import is_within, mount_table, run_folders, second_views
from netjail.text import printable

_ALWAYS = ("/run/current-system", "/run/media", "/run/secrets", "/run/wrappers")


class KeptInRun:
    """Each path is looked up once, here. Init follows no link, which might have changed since."""

    def __init__(self, environment: Mapping[str, str], workspaces: set[str]) -> None:
        self.real_paths: list[str] = []
        self.way: list[str] = []  # the folders and links that lead to them
        self._workspaces = workspaces
        self._cut_short: list[tuple[str, str, Lookup]] = []
        for path in os.getcwd(), *_ALWAYS:
            self.keep(path)
        for variable, folder in _named_folders(environment):
            lookup = look_up(folder)
            if link := self._keep_up_to_planted_link(lookup):
                self._cut_short.append((variable, link, lookup))

    def keep(self, path: str) -> None:
        self._keep(look_up(os.path.normpath(path)))

    def keep_unless_planted(self, path: str) -> None:
        self._keep_up_to_planted_link(look_up(path))

    def holds(self, path: str) -> bool:
        return any(is_within(path, kept) for kept in self.real_paths)

    def warnings(self) -> Iterator[str]:
        for variable, link, lookup in self._cut_short:
            if os.path.exists(lookup.end) and not self._works_anyway(lookup):
                yield (
                    f"{variable}: {printable(link)} is a symbolic link into the host's /run, which "
                    "a checkout or an earlier command may have planted, so it leads nowhere in the "
                    f"jail; name {printable(lookup.end)} in {variable} if you mean that"
                )

    def _keep(self, lookup: Lookup) -> None:
        if os.path.exists(lookup.end):
            self.way += filter(is_in_run, lookup.way)
        if is_in_run(lookup.end):
            self.real_paths.append(lookup.end)

    def _keep_up_to_planted_link(self, lookup: Lookup) -> str | None:
        if link := _planted_link(lookup, self._workspaces):
            self.way += filter(is_in_run, lookup.way[: lookup.way.index(link)])
        else:
            self._keep(lookup)
        return link

    def _works_anyway(self, lookup: Lookup) -> bool:
        # Every jail gets the links at the top of /run.
        deeper = (link for link in lookup.links if os.path.dirname(link) not in run_folders())
        has_links = all(self.holds(x) or x in self.way for x in filter(is_in_run, deeper))
        return has_links and (self.holds(lookup.end) or not is_in_run(lookup.end))


def is_in_run(path: str) -> bool:
    return any(is_within(path, run) and path != run for run in run_folders())


def _planted_link(lookup: Lookup, workspaces: set[str]) -> str | None:
    """The first link on a way through /run that a checkout or a command could have made."""
    links = [link for link in lookup.links if link != "/var/run"]
    if not (links and any(map(is_in_run, lookup.way))):
        return None
    table = mount_table()
    folders = workspaces - {"/", *run_folders()}  # they hold the system's own links
    folders |= {alias for folder in folders for _, alias in second_views(folder, table)}
    return next((link for link in links if any(is_within(link, x) for x in folders)), None)


def _named_folders(environment: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for folder in filter(os.path.isabs, environment.get("PATH", "").split(":")):
        yield "PATH", os.path.normpath(folder)
    # The last is where systemd puts a unit's own credentials.
    for variable in "HOME", "TMPDIR", "CREDENTIALS_DIRECTORY":
        if folder := environment.get(variable, ""):
            yield variable, os.path.abspath(folder)
