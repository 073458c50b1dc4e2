"""Adds what `learn` found to a policy file, which stays loadable whatever the amount."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count
from typing import TextIO

from netjail.config.editing import with_entries
from netjail.config.files import MAX_POLICY_CHARACTERS, overwrite
from netjail.errors import PolicyError
from netjail.linux.paths import Resolver
from netjail.policy.spelling import as_yaml
from netjail.text import printable

_HEADING = "# Written by netjail learn. Review each rule: it allows whatever the command reached.\n"
_MAX_WITH_CRLF = 2 * MAX_POLICY_CHARACTERS + 1


class LearntFile:
    def __init__(self, path: str, resolver: Resolver, spare_files: int) -> None:
        """`spare_files` is how many more files the policy may extend."""
        self._path = path
        self._spare_files = spare_files
        found = resolver.find(path)
        folder, self._name = os.path.split(found.path)
        # `extends` starts from the folder of a symbolic link, not from that of its target.
        self._prefix = folder if os.path.islink(path) else ""
        # Held from now on, so that the command cannot lead us to write anywhere else.
        self._folder = resolver.open_place(folder)

    def save(self, entries: Mapping[str, str], notes: list[str]) -> list[str]:
        """Returns the files beside it that took the rules, if it had no room for them.

        Raises PolicyError if it cannot be changed. The rules are then in files beside it too.
        """
        with suppress(PolicyError):
            self._add("allow", entries, notes)
            return []
        try:
            names = [self._write_beside(part, notes) for part in _in_parts(entries)]
        except OSError as error:
            message = f"cannot save what was learnt: {error.strerror}; make room, and learn again"
            raise PolicyError(message) from None
        try:
            if len(names) > self._spare_files:
                raise PolicyError(f"{printable(self._path)} extends too many files; merge some")
            self._add("extends", dict.fromkeys(map(as_yaml, names), ""), [])
        except PolicyError as error:
            raise PolicyError(f"{error}\nwhat was learnt is in {', '.join(names)}") from None
        return names

    def _add(self, key: str, entries: Mapping[str, str], notes: list[str]) -> None:
        name = printable(self._path)
        try:
            with self._open(self._name, os.O_NOFOLLOW | os.O_NONBLOCK) as file:
                # Read only now: --save or the user may have added to it, or saved it anew.
                text = file.read(_MAX_WITH_CRLF) or _HEADING
                if file.read(1):
                    raise PolicyError(f"{name} is larger than the limit of 2 MiB; shorten it")
                new_notes = [
                    note for note in notes if note.partition("#")[0].strip() + " " not in text
                ]
                overwrite(file, with_entries(text, self._path, key, entries, new_notes))
        except OSError as error:
            raise PolicyError(f"cannot write {name}: {error.strerror}; check the path") from None
        except UnicodeDecodeError:
            raise PolicyError(f"{name} is no longer UTF-8; save it as UTF-8") from None

    def _write_beside(self, entries: Mapping[str, str], notes: list[str]) -> str:
        stem, suffix = os.path.splitext(self._name)
        numbers = count(1)
        while True:
            name = f"{stem}.learnt-{next(numbers)}{suffix}"
            with suppress(FileExistsError), self._open(name, os.O_CREAT | os.O_EXCL) as file:
                file.write(with_entries(_HEADING, name, "allow", entries, notes))
                return os.path.join(self._prefix, name)

    def _open(self, name: str, flags: int) -> TextIO:
        descriptor = os.open(name, os.O_RDWR | flags, 0o666, dir_fd=self._folder)
        return open(descriptor, "r+", encoding="utf-8", newline="")


def _in_parts(entries: Mapping[str, str]) -> Iterator[dict[str, str]]:
    part: dict[str, str] = {}
    size = 0
    for entry, comment in sorted(entries.items()):
        part[entry] = comment
        size += len(entry) + len(comment)
        if size > MAX_POLICY_CHARACTERS // 2:
            yield part
            part, size = {}, 0
    if part or not entries:
        yield part
