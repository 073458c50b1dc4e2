"""Reads the policy's secrets, and makes what the jail sees of the files that hold them."""

import os
from collections.abc import Iterator, Mapping, Sequence

from netjail.host.files.entries import Entry, entry_for
from netjail.jail.messages import Access
from netjail.policy.plan import SecretUse
from netjail.relay.vault import (
    check_arguments,
    jail_environment,
    open_vault,
    other_values,
    with_placeholders,
)
from netjail.text import printable

MAX_FILE_BYTES = 1024 * 1024


class Secrets:
    def __init__(self, uses: Mapping[str, SecretUse], environment: Mapping[str, str]) -> None:
        values = dict(environment)
        for name, use in uses.items():
            if use.from_file:
                values[name] = _value_in(_entry(name, "from_file", use.from_file, environment))
        self.vault = open_vault(uses, values)
        self.files: list[Entry] = []
        self.warnings: list[str] = []
        for name, entry in secret_files(uses, environment):
            self.files.append(self._with_placeholders(name, entry) if entry.find() else entry)

    def kept_out_of(self, environment: dict[str, str], arguments: Sequence[str]) -> dict[str, str]:
        """Raises SetupError if an argument holds one."""
        if not self.vault:
            return environment
        secrets = [*self.vault.items(), *other_values(self.vault, environment)]
        check_arguments(secrets, arguments)
        return jail_environment(secrets, environment)

    def _with_placeholders(self, name: str, entry: Entry) -> Entry:
        content = _read(entry)
        if self.vault[name].value not in content:
            self.warnings.append(
                f"{entry.label}: the value is not in the file as it stands, so the command can "
                "read all of it; if it is there in another form, add the file to hide"
            )
        text = content.decode(errors="surrogateescape")
        return entry._replace(text=with_placeholders(self.vault.items(), text))


def secret_files(
    uses: Mapping[str, SecretUse], environment: Mapping[str, str]
) -> Iterator[tuple[str, Entry]]:
    """Each with the name of its secret."""
    for name, use in uses.items():
        if use.from_file:
            yield name, _entry(name, "from_file", use.from_file, environment)
        for spelling in use.also_in:
            yield name, _entry(name, "also_in", spelling, environment)


def _entry(name: str, key: str, spelling: str, environment: Mapping[str, str]) -> Entry:
    entry = entry_for(Access.HIDE, f"the secret {name}: {key}", spelling, environment)
    return entry._replace(is_folder=False, holds_secret=True)


def _value_in(entry: Entry) -> str:
    value = _read(entry).decode("utf-8-sig", "replace").strip()
    if not value or "\n" in value:
        raise entry.mistake(
            "the file must hold the value alone, on one line; "
            "list a file that holds more under also_in"
        )
    return value


def _read(entry: Entry) -> bytes:
    if os.path.exists(entry.path) and not os.path.isfile(entry.path):
        raise entry.mistake("it is not a regular file; name one, or list this under hide")
    try:
        with open(entry.path, "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        problem = f"cannot read {printable(entry.path)} ({error.strerror}); check the path"
        raise entry.mistake(problem) from None
    if len(content) > MAX_FILE_BYTES:
        raise entry.mistake("the file is larger than the limit of 1 MiB; list it under hide")
    return content
