"""Puts an empty likeness in place of /run, since programs expect its folders and links."""

import os
from contextlib import suppress

from netjail.jail.messages import JailSpec
from netjail.linux.mounts import (
    Kept,
    copy_owner_and_mode,
    cover_folder,
    is_within,
    make_folders,
    run_folders,
)


def set_up(spec: JailSpec) -> None:
    for run in run_folders():
        _cover(run, spec)


def _cover(run: str, spec: JailSpec) -> None:
    """A link is made anew. A mount in its place would be a way round what covers its target."""
    kept = [Kept(path) for path in _outermost(spec.kept_in_run) if _is_real_in(run, path)]
    top = [entry.path for entry in os.scandir(run)]
    on_the_way = (stop for stop in spec.way_through_run if is_within(stop, run))
    links, folders = _links_and_folders({*top, *on_the_way})

    cover_folder(run)
    for path, status in folders.items():
        make_folders(path)
        if path in top:
            copy_owner_and_mode(status, path)
    for path, target in links.items():
        os.symlink(target, path)
    runtime = spec.runtime_folder
    if is_within(runtime, run) and is_within(runtime := os.path.realpath(runtime), run):
        make_folders(runtime)
        os.chown(runtime, spec.uid, spec.gid)
        os.chmod(runtime, 0o700)
    for each in kept:
        each.show()
        each.close()


def _outermost(paths: list[str]) -> list[str]:
    """What lies inside another comes along with it, and a command may be changing it now."""
    unique = set(paths)
    return [path for path in unique if not any(is_within(path, x) for x in unique - {path})]


def _is_real_in(run: str, path: str) -> bool:
    return is_within(path, run) and os.path.exists(path) and os.path.realpath(path) == path


def _links_and_folders(paths: set[str]) -> tuple[dict[str, str], dict[str, os.stat_result]]:
    links, folders = {}, {}
    for path in paths:
        with suppress(FileNotFoundError, PermissionError):
            if os.path.islink(path):
                links[path] = os.readlink(path)
            elif os.path.isdir(path):
                folders[path] = os.stat(path)
    return links, folders
