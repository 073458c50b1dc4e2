"""The policies that come with netjail. Each file's first line says what it is for.

A *preset* lists the hosts of a well-known service. A *built-in policy* is a whole one.
"""

import os
import re
from pathlib import Path

from netjail.config.choice import BUILTIN
from netjail.config.files import read_policy_file
from netjail.errors import PolicyError
from netjail.text import did_you_mean, quoted

_FOLDER = os.path.dirname(__file__)
_REGISTRIES = ("npm", "pip")
_MIN_AGE = "min_age=[1-9][0-9]{0,5}[smhdw]"
_PACKAGE = Path(__file__).resolve().parents[2]
# A wheel has them in the package, and a clone beside it.
_POLICIES = next((x for x in [_PACKAGE / "policies"] if x.exists()), _PACKAGE.parent / "policies")
_BUILTINS = {
    f"{BUILTIN}{name}": str(_POLICIES / f"{file}.yaml")
    for name, file in (
        ("claude", "claude-code"),
        ("codex", "codex"),
        ("gemini", "gemini-cli"),
        ("workspace", "workspace"),
    )
}


def preset_names() -> list[str]:
    return sorted(name[:-5] for name in os.listdir(_FOLDER) if name.endswith(".yaml"))


def check_preset(text: str) -> str:
    name, has_option, option = text.partition(":")
    if name not in preset_names():
        raise ValueError(f"there is no such preset; {did_you_mean(name, preset_names())}")
    if has_option and not (name in _REGISTRIES and re.fullmatch(_MIN_AGE, option)):
        raise ValueError("only pip and npm take an option; write it as in pip:min_age=3d")
    return text


def preset_summary(name: str) -> str:
    return _written(name).splitlines()[0].removeprefix("# ")


def preset_text(text: str) -> str:
    name, _, min_age = text.partition(":min_age=")
    if name not in _REGISTRIES:
        return _written(name)
    from netjail.config.presets.registries import rules_text  # no other policy pays for the import

    return _written(name) + rules_text(name, min_age)


def _written(name: str) -> str:
    return read_policy_file(os.path.join(_FOLDER, f"{name}.yaml"))


def builtin_file(text: str) -> str | None:
    """None if the text is an ordinary path."""
    name = "".join(text.split()).lower()
    if name.startswith(BUILTIN) and name not in _BUILTINS:
        raise PolicyError(f"{quoted(text)} is no built-in policy; {did_you_mean(name, _BUILTINS)}")
    return _BUILTINS.get(name)


def builtin_name(path: str) -> str | None:
    return next((name for name, file in _BUILTINS.items() if file == path), None)
