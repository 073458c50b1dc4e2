"""Words for messages. Text from a jail or a policy stays text."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


def printable(text: str) -> str:
    """Spell out control characters, line breaks and invisible characters as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def inert(text: str) -> str:
    """For a word such as a host name: also escape what Markdown, HTML or a CI runner acts on."""
    escaped = re.sub(r"[^A-Za-z0-9_.:-]", lambda match: f"\\x{ord(match[0]):02x}", text)
    return escaped if re.fullmatch(r"[0-9a-f:.]*", escaped) else escaped.replace(":", "\\x3a")


def inert_path(text: str) -> str:
    """For a path or a program's name, as @scope/g++. In Markdown it belongs in a code span."""
    return re.sub(r"[^/@+]+", lambda match: inert(match[0]), text)


def inert_words(text: str) -> str:
    """For a few such words, as in an action."""
    return re.sub(r"[^ ,]+", lambda match: inert_path(match[0]), text)


def quoted(text: str, limit: int = 100) -> str:
    """Quote untrusted text for a message, cut to a readable length."""
    return f'"{printable(text[:limit])}{"..." if len(text) > limit else ""}"'


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    close = get_close_matches(word[:100], choices, n=1)
    return f'did you mean "{close[0]}"?' if close else f"choose from {', '.join(choices)}"


def size_text(amount: float) -> str:
    if amount < 1024:
        return f"{amount} B"
    for unit in ("KiB", "MiB", "GiB"):
        amount /= 1024
        if amount < 1024:
            return f"{amount:.1f} {unit}"
    return f"{amount / 1024:.1f} TiB"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
