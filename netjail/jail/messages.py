"""What the supervisor and the jail's processes say about the jail. See also `command_messages`."""

from enum import IntEnum
from typing import NamedTuple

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
    """One mount. No folder on the way to its path is a symbolic link."""

    path: str
    access: Access
    text: str = ""  # what a hidden file shows
    is_pin: bool = False  # it changes no access, and only keeps the path from being renamed


class JailSpec(NamedTuple):
    """What every process in the jail sees."""

    files: dict[str, str]  # path: the text that the jail sees there
    read_only: list[str]
    layers: list[Layer]  # those of `files`, each after any that it lies on
    host_sockets: list[str]
    open_sockets: list[str]
    folders_in_use: list[str]  # HOME and TMPDIR, which no cover may hide
    kept_in_run: list[str]  # real paths, such as those on PATH, that stay visible under /run
    way_through_run: list[str]  # the folders and links there that lead to what the jail needs
    runtime_folder: str  # XDG_RUNTIME_DIR, which the jail gets empty
    nested_sandboxes: bool
    shows_terminal: bool  # as root's /dev/console; a started jail outlives its caller's use of it
    uid: int
    gid: int
    groups: list[int] | None  # None: the caller's own ids, unchanged


class NoCommand(NamedTuple):
    """In place of a CommandSpec, for a jail that only waits for commands."""


class InitReady(NamedTuple):
    """Init's answer, once it is confined.

    It comes with the mount namespace, the jail's /proc, a channel for each later ExecSpec, and any
    listener at WHY_PATH.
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


class CoverAgain(NamedTuple):
    """It comes with a descriptor of the mount namespace."""

    layers: list[Layer]


class EndProcesses(NamedTuple):
    pass


class Done(NamedTuple):
    """It comes with the socket, if one was asked for."""

    number: int = 0
