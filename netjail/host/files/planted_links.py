"""An earlier run may have left a symbolic link where an entry expects a folder."""

import os
from collections.abc import Iterable

from netjail.host.files.entries import Entry
from netjail.host.files.layout import SHOWN, Layout
from netjail.host.files.reach import Reach
from netjail.jail.messages import Access
from netjail.linux.lookup import way_to
from netjail.linux.mounts import is_within
from netjail.text import printable


def refuse_planted_links(entries: Iterable[Entry], layout: Layout, user: Reach, home: str) -> None:
    """Raises PolicyError if a link that a jail could have made would open what it leads to."""
    for entry in entries:
        target = os.path.realpath(entry.path)
        is_to_be_seen = entry.access == Access.READ_ONLY or entry.holds_secret
        if entry.access == Access.WRITE or (is_to_be_seen and _is_unseen(target, layout, home)):
            for link in user.replaceable_links(entry.path):
                if not _is_the_users_own(link, layout, home):
                    raise entry.mistake(
                        f"{printable(link)} is a symbolic link, which an earlier command may have "
                        f"planted; remove it, or list {printable(target)} if you mean that"
                    )


def _is_unseen(path: str, layout: Layout, home: str) -> bool:
    """Whether the jail would not see the path, were it not listed."""
    in_use = [each for each in (os.getcwd(), os.path.realpath(home)) if is_within(each, "/run")]
    is_in_use = any(is_within(path, folder) for folder in in_use)
    return layout.around(path) not in SHOWN or (is_within(path, "/run") and not is_in_use)


def _is_the_users_own(link: str, layout: Layout, home: str) -> bool:
    """People do link ~/.cache elsewhere. A jail that could have done so had better ways out."""
    folder = os.path.dirname(link)
    is_of_home = folder == os.path.realpath(home) or link in way_to(home)
    return is_of_home and folder != os.getcwd() and layout.access_at(folder) != Access.WRITE
