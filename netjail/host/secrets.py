"""Reads the policy's secrets, and makes what the jail sees of the files that hold them."""

import os
import stat
from collections.abc import Iterator, Mapping, Sequence

from netjail.host.files.entries import COPY, Entry, entry_for
from netjail.jail.messages import Access
from netjail.linux.paths import Resolver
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
    def __init__(
        self, uses: Mapping[str, SecretUse], environment: Mapping[str, str], resolver: Resolver
    ) -> None:
        files = list(secret_files(uses, environment, resolver))
        # Each is read once, so that its copy hides the very value that is sent.
        sources = {
            name: next(x for n, x in files if n == name) for name in uses if uses[name].from_file
        }
        sources = {n: x for n, x in sources.items() if x.found.mode or not uses[n].is_optional}
        to_read = [*sources.values(), *(entry for _, entry in files if entry.found.mode)]
        contents = {x.found.path: _read(x, resolver) for x in reversed(to_read)}
        values = {name: _value_in(contents[x.found.path], x) for name, x in sources.items()}
        self.vault = open_vault(uses, {**environment, **values})
        self.unset = {name for name, each in self.vault.items() if not each.is_set}
        self.warnings: list[str] = []
        for name, entry in files:
            if entry.found.mode and self.vault[name].value not in contents[entry.found.path]:
                contents[entry.found.path] = b""
                self.warnings.append(
                    f"{entry.label}: the value is not in the file as it stands, and may be there "
                    "in another form, so the jail sees it as empty; if not, take it out of also_in"
                )
        texts = {path: data.decode(errors="surrogateescape") for path, data in contents.items()}
        self.files = [
            entry._replace(
                text=with_placeholders(self.vault.items(), texts.get(entry.found.path, ""))
            )
            for _, entry in files
        ]

    def kept_out_of(
        self, environment: dict[str, str], arguments: Sequence[str], callers: Mapping[str, str]
    ) -> dict[str, str]:
        """Raises SetupError if an argument holds one. `callers` is from before `env` applied."""
        if not self.vault:
            return environment
        secrets = [*self.vault.items(), *other_values(self.vault, callers)]
        check_arguments(secrets, arguments)
        return jail_environment(secrets, environment)


def secret_files(
    uses: Mapping[str, SecretUse], environment: Mapping[str, str], resolver: Resolver
) -> Iterator[tuple[str, Entry]]:
    """Each with the name of its secret, whose `from_file` comes first."""
    for name, use in uses.items():
        sources = [("from_file", use.from_file)] if use.from_file else []
        for key, spelling in *sources, *(("also_in", each) for each in use.also_in):
            entry = entry_for(
                Access.HIDE, f"the secret {name}: {key}", spelling, environment, resolver
            )
            resolver.refuse_planted_link(entry.found, entry.label)
            yield name, entry._replace(is_folder=False, note=COPY, holds_a_secret=True)


def _value_in(content: bytes, entry: Entry) -> str:
    value = content.decode("utf-8-sig", "replace").strip()
    if not value or "\n" in value:
        raise entry.mistake(
            "the file must hold the value alone, on one line; "
            "list a file that holds more under also_in"
        )
    return value


def _read(entry: Entry, resolver: Resolver) -> bytes:
    if entry.found.mode and not stat.S_ISREG(entry.found.mode):
        raise entry.mistake("it is not a regular file; name one, or list this under hide")
    try:
        with open(resolver.open(entry.path, os.O_NONBLOCK, entry.label), "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1) or b""
    except OSError as error:
        problem = f"cannot read {printable(entry.path)} ({error.strerror}); check the path"
        raise entry.mistake(problem) from None
    if len(content) > MAX_FILE_BYTES:
        raise entry.mistake("the file is larger than the limit of 1 MiB; list it under hide")
    return content
