"""The folders that a jail's variables name, and that it must therefore still see."""

from collections.abc import Mapping


def folders_in_use(environment: Mapping[str, str]) -> list[str]:
    return [environment.get("HOME", "/"), environment.get("TMPDIR", "/")]


def searched_folders(environment: Mapping[str, str]) -> list[str]:
    credentials = environment.get("CREDENTIALS_DIRECTORY", "")  # where systemd puts a unit's own
    return [*environment.get("PATH", "").split(":"), credentials]
