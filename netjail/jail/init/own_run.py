"""Puts an empty likeness in place of /run, since programs expect its folders and links."""

import os
from contextlib import suppress

from netjail.jail.messages import KEPT_IN_RUN, JailSpec
from netjail.linux.lookup import way_to
from netjail.linux.mounts import Kept, copy_owner_and_mode, cover_folder, is_within, make_folders


def set_up(spec: JailSpec, in_use: list[str]) -> None:
    named = map(os.path.normpath, [*in_use, *KEPT_IN_RUN, *spec.kept_in_run])
    needed = [path for path in named if os.path.isabs(path) and os.path.exists(path)]
    for run in {os.path.realpath(path) for path in ("/run", "/var/run") if os.path.isdir(path)}:
        _cover(run, needed, spec)


def _cover(run: str, needed: list[str], spec: JailSpec) -> None:
    """A link is made anew. A mount in its place would be a way round what covers its target."""
    real_paths = set(map(os.path.realpath, needed)) - {run}
    kept = [Kept(path) for path in sorted(real_paths) if is_within(path, run)]
    top = [entry.path for entry in os.scandir(run)]
    on_the_way = {stop for path in needed for stop in way_to(path) if is_within(stop, run)}
    links, folders = _links_and_folders({*top, *on_the_way} - {run})

    cover_folder(run)
    for path, status in folders.items():
        make_folders(path)
        if path in top:
            copy_owner_and_mode(status, path)
    for path, target in links.items():
        os.symlink(target, path)
    runtime = spec.runtime_folder
    if is_within(runtime, run) and is_within(os.path.realpath(runtime), run):
        make_folders(runtime)
        os.chown(runtime, spec.uid, spec.gid)
        os.chmod(runtime, 0o700)
    for each in kept:
        each.show()
        each.close()


def _links_and_folders(paths: set[str]) -> tuple[dict[str, str], dict[str, os.stat_result]]:
    links, folders = {}, {}
    for path in paths:
        with suppress(FileNotFoundError, PermissionError):
            if os.path.islink(path):
                links[path] = os.readlink(path)
            elif os.path.isdir(path):
                folders[path] = os.stat(path)
    return links, folders
