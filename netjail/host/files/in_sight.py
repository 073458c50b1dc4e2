"""The folders that a jail's variables name, and that it must therefore still see."""

import os
from collections.abc import Mapping

# The last is where systemd puts a unit's own credentials.
_VARIABLES = ("PATH", "HOME", "TMPDIR", "CREDENTIALS_DIRECTORY")


def folders_in_use(environment: Mapping[str, str]) -> list[str]:
    return [environment.get("HOME", "/"), environment.get("TMPDIR", "/")]


def named_folders(environment: Mapping[str, str]) -> list[tuple[str, str]]:
    """Each variable with a folder that it keeps in sight. A relative path keeps none."""
    named = []
    for variable in _VARIABLES:
        value = environment.get(variable, "")
        folders = value.split(":") if variable == "PATH" else [value]
        named += [(variable, os.path.normpath(path)) for path in folders if os.path.isabs(path)]
    return named
