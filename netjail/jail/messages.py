"""What the supervisor and the jail's processes say about the jail. See also `command_messages`."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

# The NFLOG groups on which the ruleset reports, and the supervisor listens.
REJECTED_GROUP = 1
HELD_GROUP = 2

WHY_PATH = "/run/netjail/why"  # for `netjail why` in a nested sandbox that has a network of its own


# ---- With init ----


class Access(IntEnum):
    """What the jail gets at a path. The higher the number, the less of the host's."""

    WRITE = 0
    READ_ONLY = 1
    OWN = 2  # a writable folder in memory, in place of the host's
    HIDE = 3


class Layer(NamedTuple):
    """One mount, at a real path."""

    path: str
    access: Access
    text: str = ""  # what a hidden file shows
    source: str = ""  # the folder that is shown there, if not the host's own: a draft or a home
    overlay: Sequence[str] = ()  # a mask and a work folder, if the host's shows through the source
    shared: Sequence[str] = ()  # what can be read of the host's then, from `path` on


class Role(IntEnum):
    PROTECTED = 0  # by the policy, or it is a policy
    LOG = 1
    SYSTEM = 2  # as resolv.conf: the jail has its own, but the host's is no secret


class Guard(NamedTuple):
    """A path that must stay read-only or hidden, whatever the host does to it."""

    path: str  # with its links still in it
    access: Access
    text: str
    role: Role
    is_within_reach: bool  # without its cover, the jail could change it or the way to it
    spared: Sequence[str] = ()  # real paths on its way that are neither followed nor covered


class Listed(NamedTuple):
    """A folder of which the jail gets a listing of its own."""

    path: str
    takes_new_names: bool


class Protection(NamedTuple):
    """What init sets up, and the keeper then keeps. It goes to both."""

    guards: list[Guard]
    listed: list[Listed]  # each after any that it lies in
    workspaces: list[str]  # writable folders that hold guarded paths, and so must stay in place
    can_lift_covers: bool  # the jail may mount in namespaces of its own
    takes_later_mounts: bool  # of the host's
    uid: int  # the jail's
    start: str  # the working folder

    @classmethod
    def of(cls, fields: Sequence[Any]) -> "Protection":
        """A channel delivers lists in place of the inner tuples."""
        guards, listed, *rest = fields
        return cls([Guard(*x) for x in guards], [Listed(*x) for x in listed], *rest)


class JailSpec(NamedTuple):
    """What every process in the jail sees. Every path is real."""

    files: dict[str, str]  # path: the text that the jail sees there
    ceiling: list[Layer]  # inside which the others are made
    layers: list[Layer]  # each after any that it lies on
    way: dict[str, str]  # the links, and with no text the folders, that lead to what is shown
    protection: Protection
    host_sockets: list[str]
    open_sockets: list[str]
    folders_in_use: list[str]  # HOME and TMPDIR, which no cover may hide
    runtime_folder: str  # XDG_RUNTIME_DIR, which the jail gets empty
    nested_sandboxes: bool
    shows_terminal: bool  # a started jail outlives its caller's use of it
    uid: int
    gid: int
    groups: list[int] | None  # None: the caller's own ids, unchanged


class ViewMade(NamedTuple):
    """Init's first answer. It comes with the descriptors that make a View, in their order."""


class InitReady(NamedTuple):
    """Init's answer, once it is confined.

    It comes with the jail's /proc, a channel for each Spawn, and any listener at WHY_PATH.
    """

    has_landlock: bool


# ---- To the keeper, which answers each with Done ----


class IdsMapped(NamedTuple):
    """The answer to the keeper's first Done, which says that the user namespace exists."""


class LoadRuleset(NamedTuple):
    ruleset: str


class ReadCounter(NamedTuple):
    name: str  # in the ruleset


class Listen(NamedTuple):
    address: str
    port: int
    kind: int


class ListenAbstract(NamedTuple):
    name: str


class NewSocket(NamedTuple):
    family: int
    kind: int
    protocol: int


class NewMarkingSocket(NamedTuple):
    """A raw socket whose packets carry this mark."""

    family: int
    mark: int


class OpenNflog(NamedTuple):
    group: int


class Watch(NamedTuple):
    """It comes with what ViewMade brought, and a channel for the watcher."""

    protection: Protection


class EndProcesses(NamedTuple):
    pass


class Done(NamedTuple):
    """It comes with the socket, if one was asked for."""

    number: int = 0


# ---- With the watcher ----


class LookNow(NamedTuple):
    """The watcher sends its news, and then Done."""


class Ending(NamedTuple):
    """The watcher is about to end the jail, and will then say why."""


class Changed(NamedTuple):
    path: str
    change: str  # appeared, replaced, removed or linked
    complaint: str = ""  # if the jail was ended for it
    moved_to: str = ""
