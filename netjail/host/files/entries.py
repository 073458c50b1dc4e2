"""From a path as a policy spells it to the file that it stands for."""

import os
from collections.abc import Iterator, Mapping
from string import Template
from typing import NamedTuple

from netjail.errors import PolicyError
from netjail.jail.messages import Access
from netjail.linux.lookup import way_to
from netjail.linux.mounts import is_within
from netjail.policy.plan import FileRules
from netjail.text import printable, quoted


class Entry(NamedTuple):
    access: Access
    path: str  # absolute, with its links still in it
    label: str  # for messages
    is_folder: bool = False  # it ends in a slash, so it is made if it is missing
    holds_secret: bool = False  # it is hidden behind a copy with placeholders
    text: str = ""  # of that copy

    def find(self) -> str | None:
        """The real path to mount on, or None while there is nothing."""
        try:
            os.stat(self.path)
        except FileNotFoundError:
            real = os.path.realpath(self.path)  # which takes `missing/../a` for `a`
            return real if os.path.exists(real) else None
        except NotADirectoryError:
            if os.path.exists(real := os.path.realpath(self.path)):  # as in `file/../a`
                return real
            # In a git worktree `.git` is a file. While it stays one, nothing can be made under it.
            files = filter(os.path.isfile, way_to(self.path))
            found = next(map(os.path.realpath, files), None)
            return found if self.access == Access.READ_ONLY else None
        except OSError as error:
            raise self.mistake(
                f"cannot look at {printable(self.path)} ({error.strerror}); "
                "put that right, or remove the entry"
            ) from None
        return os.path.realpath(self.path)

    def place(self) -> str:
        """The real path at which it lies, or would lie."""
        return self.find() or os.path.realpath(self.path)

    def make_folder(self, uid: int, gid: int) -> None:
        try:
            for stop in way_to(self.path):
                if not os.path.lexists(stop):
                    os.mkdir(stop)
                    if uid != os.geteuid():
                        os.chown(stop, uid, gid, follow_symlinks=False)
        except FileExistsError:  # another jail is starting too
            self.make_folder(uid, gid)
        except OSError as error:
            raise self.mistake(
                f"cannot make the folder ({error.strerror}); make it, or remove the entry"
            ) from None

    def mistake(self, problem: str) -> PolicyError:
        return PolicyError(f"{self.label}: {problem}")


def listed_entries(rules: FileRules, environment: Mapping[str, str]) -> Iterator[Entry]:
    for access, spelling in spelt_entries(rules):
        yield entry_for(access, access.name.lower(), spelling, environment)


def spelt_entries(rules: FileRules) -> Iterator[tuple[Access, str]]:
    for access, spellings in (
        (Access.WRITE, rules.write or ()),
        (Access.READ_ONLY, rules.read_only),
        (Access.HIDE, rules.hide),
    ):
        yield from ((access, spelling) for spelling in dict.fromkeys(spellings))


def entry_for(access: Access, key: str, spelling: str, environment: Mapping[str, str]) -> Entry:
    label = f"{key} {quoted(spelling)}"
    try:
        path = os.path.join(working_folder(), _expanded(spelling, environment))
    except KeyError as error:
        problem = f"the variable {error.args[0]} is unset or empty; set it, or remove the entry"
    except ValueError:
        problem = "a $ must start a variable's name; write $$ for the sign itself"
    else:
        if problem := _problem_with(path, access, spelling):
            raise PolicyError(f"{label}: {problem}")
        return Entry(access, path.rstrip("/") or "/", label, is_folder=spelling.endswith("/"))
    raise PolicyError(f"{label}: {problem}")


def working_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise PolicyError("the working folder is gone; start netjail in one that exists") from None


def _expanded(spelling: str, environment: Mapping[str, str]) -> str:
    if spelling == "~" or spelling.startswith("~/"):
        spelling = "$HOME" + spelling[1:]  # with --user, it is not netjail's own
    # An empty variable would turn $CACHE/ into the whole machine.
    variables = {name: value for name, value in environment.items() if value}
    return os.path.expanduser(Template(spelling).substitute(variables))


def _problem_with(path: str, access: Access, spelling: str) -> str:
    if spelling.startswith("~") and os.path.expanduser(spelling) == spelling:
        return "there is no such user; start a path in your own home folder with ~/"
    if any(is_within(stop, "/proc") for stop in way_to(path)):
        return "the jail has a /proc of its own, and this leads there; name a file elsewhere"
    if access == Access.HIDE and os.path.realpath(path) == "/":
        return "no program could run; hide the folders that matter"
    return ""
