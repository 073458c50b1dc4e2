"""The control protocol: all that a caller and a running supervisor say to each other.

Each supervisor listens on an abstract Unix socket. Such a name exists only in the host's network
namespace, so no jail can reach it on any kernel, and it vanishes with its process.

The caller sends a request on a `Channel`, and gets an `Answer` or a `Refusal`. One more request is
`ExecSpec`, which hands the connection to init; `jail.command_messages` has what is said from then
on. The Python API also gives its launcher a connection from the start, as the jail's *owner*.
"""

from binascii import crc32
from typing import Any, Literal, NamedTuple

CONTROL_PREFIX = "netjail/control/"
# A jail also binds a socket that spells its name and its id, so it is found without calling any
# other, which may be stopped. Anyone can bind any name, so this only says whom to call.
NAMED_PREFIX = "netjail/named/"
_KEY_BYTES = 24  # a socket's name holds 107


def key_of(name: str) -> str:
    spelt = name.encode(errors="surrogatepass")
    return f"{spelt[:_KEY_BYTES].hex()}{crc32(spelt):08x}"


# ---- Requests ----


class Describe(NamedTuple):
    """A caller waits for this answer first, so no change lies queued while the jail is stopped."""


class ChangeRules(NamedTuple):
    action: Literal["allow", "deny"]
    rules: list[dict[str, Any]]  # see `rules`
    is_saved: bool


class AnswerQuestion(NamedTuple):
    """It fails unless that very question is still open."""

    question: int
    answer: Literal["once", "allow", "deny"]
    is_saved: bool


class Publish(NamedTuple):
    port: str


class Watch(NamedTuple):
    """Events follow the answer. A refusal has the rule that would lift it, as `suggestion`.

    While bytes move, `traffic` events give the totals so far. They are not in the log.
    """


class News(NamedTuple):
    """What netjail has said since the status had this count as `said`."""

    since: int


class Stop(NamedTuple):
    """The answer comes when the jail has ended."""


class CatchUp(NamedTuple):
    """The owner's. It is answered by a `mark` event, behind all the events so far."""


Request = Describe | ChangeRules | AnswerQuestion | Publish | Watch | News | Stop


# ---- Replies ----


class Answer(NamedTuple):
    fields: dict[str, Any]


class Refusal(NamedTuple):
    """It also comes unasked, from a jail that has failed."""

    text: str
    is_about_policy: bool = False


class Logged(NamedTuple):
    line: str  # an event, as the log has it
