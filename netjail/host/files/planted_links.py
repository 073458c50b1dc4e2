"""An earlier run may have left a symbolic link where an entry expects a folder."""

import os
from collections.abc import Iterable

from netjail.host.files.entries import Entry
from netjail.host.files.in_run import KeptInRun, is_in_run
from netjail.host.files.layout import SHOWN, Layout
from netjail.host.files.reach import Reach
from netjail.jail.messages import Access
from netjail.linux.lookup import way_to
from netjail.text import printable


def refuse_planted_links(
    entries: Iterable[Entry], layout: Layout, user: Reach, home: str, in_use: KeptInRun
) -> None:
    """Raises PolicyError if a link that a jail could have made would open what it leads to."""
    for entry in entries:
        target = os.path.realpath(entry.path)
        is_to_be_seen = entry.access == Access.READ_ONLY or entry.holds_secret
        if entry.access == Access.WRITE or (is_to_be_seen and _is_unseen(target, layout, in_use)):
            for link in user.replaceable_links(entry.path):
                if not _is_the_users_own(link, layout, home):
                    raise entry.mistake(
                        f"{printable(link)} is a symbolic link, which an earlier command may have "
                        f"planted; remove it, or list {printable(target)} if you mean that"
                    )


def _is_unseen(path: str, layout: Layout, in_use: KeptInRun) -> bool:
    """Whether the jail would not see the path, were it not listed."""
    return layout.around(path) not in SHOWN or (is_in_run(path) and not in_use.holds(path))


def _is_the_users_own(link: str, layout: Layout, home: str) -> bool:
    """People do link ~/.cache elsewhere. A jail that could have done so had better ways out."""
    folder = os.path.dirname(link)
    is_of_home = folder == os.path.realpath(home) or link in way_to(home)
    return is_of_home and folder != os.getcwd() and layout.access_at(folder) != Access.WRITE
