"""The user's own labels, which every line of a jail's log carries."""

import re
from collections.abc import Iterable

from netjail.text import quoted

MAX_LABELS = 16
MAX_VALUE_LENGTH = 256
_KEY = re.compile(r"[A-Za-z0-9][A-Za-z0-9_./-]{0,62}")


def parse_labels(texts: Iterable[str]) -> dict[str, str]:
    """Each is KEY=VALUE. Raises ValueError with the cause and the fix."""
    pairs = []
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals:
            raise ValueError(f"{quoted(text)} has no value; write KEY=VALUE, as in task=17")
        pairs.append((key.strip(), value.strip()))
    return checked_labels(pairs)


def checked_labels(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for key, value in pairs:
        if not (isinstance(key, str) and isinstance(value, str)):
            raise TypeError("a label's key and value must be strings; use str()")
        check_key(key)
        if len(value) > MAX_VALUE_LENGTH or not value.isprintable():
            raise ValueError(
                f"the label {key} must be one plain line of up to {MAX_VALUE_LENGTH} characters"
            )
        if labels.setdefault(key, value) != value:
            raise ValueError(f"the label {key} is given two values; keep one")
    if len(labels) > MAX_LABELS:
        raise ValueError(f"there are more than {MAX_LABELS} labels; give fewer")
    return labels


def check_key(key: str) -> str:
    if not _KEY.fullmatch(key):
        raise ValueError(
            f"{quoted(key)} cannot be a label's key; start with a letter or a digit, "
            "and use up to 63 of those and of . _ / -"
        )
    return key
