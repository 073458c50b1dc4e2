"""Which of its caller's variables a command gets."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

ALWAYS_KEPT = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "PWD", "TMPDIR"),
    *("TERM", "TERMINFO", "TERMINFO_DIRS", "TERM_PROGRAM", "TERM_PROGRAM_VERSION"),
    *("COLORTERM", "NO_COLOR", "COLUMNS", "LINES"),
    *("LANG", "LANGUAGE", "LC_*", "LOCALE_ARCHIVE", "TZ"),
)


class EnvironmentRules(NamedTuple):
    keep: tuple[str, ...] | None = None  # None: all
    drop: tuple[str, ...] = ()
    set: tuple[tuple[str, str], ...] = ()
    defaults: tuple[tuple[str, str], ...] = ()  # from presets; all else outranks them

    def applied(self, given: Mapping[str, str], needed: Iterable[str]) -> dict[str, str]:
        """`needed` names those that other parts of the policy rely on."""
        kept = ("*",) if self.keep is None else (*ALWAYS_KEPT, *needed, *self.keep)
        passed = (x for x in given if _matches(x, kept) and not _matches(x, self.drop))
        defaults = {name: x for name, x in self.defaults if not _matches(name, self.drop)}
        return defaults | {name: given[name] for name in passed} | dict(self.set)


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
