"""What the CLI and a running supervisor say to each other: one JSON object a line."""

from binascii import crc32
from typing import Any, Literal, TypedDict

CONTROL_PREFIX = "netjail/control/"
EXEC_PREFIX = "netjail/exec/"
# A jail also binds a socket that spells its name and its id, so it is found without calling any
# other, which may be stopped. Anyone can bind any name, so this only says whom to call.
NAMED_PREFIX = "netjail/named/"
MAX_MESSAGE_BYTES = 1024 * 1024
_KEY_BYTES = 24  # a socket's name holds 107


def key_of(name: str) -> str:
    spelt = name.encode(errors="surrogatepass")
    return f"{spelt[:_KEY_BYTES].hex()}{crc32(spelt):08x}"


class ChangeRules(TypedDict):
    action: Literal["allow", "deny"]
    rules: list[dict[str, Any]]
    is_saved: bool


class AnswerQuestion(TypedDict):
    """It fails unless that very question is still open."""

    action: Literal["answer"]
    question: int
    answer: Literal["once", "allow", "deny"]
    is_saved: bool


class Publish(TypedDict):
    action: Literal["publish"]
    port: str


class Watch(TypedDict):
    """Events follow the answer. A refusal has the rule that would lift it, as `suggestion`.

    While bytes move, `traffic` events give the totals so far. They are not in the log.
    """

    action: Literal["watch"]


class News(TypedDict):
    """What netjail has said since the status had this count as `said`."""

    action: Literal["news"]
    since: int


class Stop(TypedDict):
    """The answer comes when the jail has ended."""

    action: Literal["stop"]


ControlRequest = ChangeRules | AnswerQuestion | Publish | Watch | News | Stop
