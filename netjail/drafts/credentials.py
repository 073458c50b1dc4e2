"""Takes credentials out of git's own files, for the jail's copy of them."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from netjail.drafts.git import GitFailed, has_git, setting_lines, settings_of
from netjail.drafts.store import PROJECT

_SETTINGS = ("config", "config.worktree")
# The others may hold a credential, as http, credential and url do, or need a key, as commit does.
_SECTIONS = (
    *("branch", "core", "diff", "extensions", "feature", "filter", "index", "lfs", "merge"),
    *("pull", "push", "rebase", "remote", "submodule", "user"),
)
# The index has the originals' inodes and times of change, so git would take every copy for changed.
_FOR_COPIES = ("core.checkstat", "minimal"), ("core.trustctime", "false")
_USER_IN_URL = re.compile(rb"(?i)(?<=://)(?:(?<=http://)|(?<=https://)|(?=[^/@\s]*:))[^/\s]*@")
_GITS_OWN = re.compile(
    r"[A-Z_]+|config(\.worktree)?|commondir|description|gitdir|hooks|index|info|lfs|locked|logs"
    r"|modules|objects|packed-refs|rebase-(apply|merge)|refs|reftable|rr-cache|sequencer|shallow"
    r"|sharedindex\.\w+|worktrees"
)
_WITH_URLS = re.compile(r"(.*)/(?:config|config\.worktree|FETCH_HEAD|logs/HEAD)|(.*?)/logs/refs/.*")


def is_a_git_folder(path: str) -> bool:
    """A folder of refs may have a HEAD too."""
    return bool(PROJECT.status(f"{path}/HEAD")) and any(
        PROJECT.status(f"{path}/{name}") for name in ("refs", "commondir")
    )


def is_gits_own(name: str) -> bool:
    """Of a name in a git folder. Other tools keep keys and tokens there."""
    return bool(_GITS_OWN.fullmatch(name))


def without_credentials(path: str) -> bytes | None:
    """None for a regular file that is not one of git's, or can hold none."""
    match = _WITH_URLS.fullmatch(path)
    if not (match and is_a_git_folder(folder := match[1] or match[2])):
        return None
    with PROJECT.open(path) as file:
        text = file.read()
    if path in (f"{folder}/{name}" for name in _SETTINGS):
        settings = []
        with suppress(GitFailed):  # then we cannot tell what is in it
            settings = settings_of(text) if has_git() else []
        kept = (x for x in settings if x[0].partition(".")[0] in _SECTIONS)
        text = os.fsencode(setting_lines((*kept, *_FOR_COPIES)))
    return _USER_IN_URL.sub(b"", text)


def cleaned_files_in(top: str) -> Iterator[tuple[str, bytes | None]]:
    """Those of every repository in a folder, with their texts. What is not git's own has none."""
    ahead = [(top, False)] if PROJECT.is_folder(top) else []
    while ahead:
        folder, is_in_git = ahead.pop()
        entries = []
        with suppress(OSError):  # gone, or another user's
            entries = list(os.scandir(folder))
        is_in_git = is_in_git or any(x.name == "HEAD" for x in entries)
        if is_in_git and "/.git/" in f"{folder}/" and is_a_git_folder(folder):
            yield from ((x.path, None) for x in entries if not is_gits_own(x.name))
            entries = [x for x in entries if is_gits_own(x.name)]
        ahead += ((x.path, is_in_git) for x in entries if x.is_dir(follow_symlinks=False))
        for entry in (x for x in entries if is_in_git and x.is_file(follow_symlinks=False)):
            with suppress(FileNotFoundError, PermissionError):
                if (text := without_credentials(entry.path)) is not None:
                    yield entry.path, text
