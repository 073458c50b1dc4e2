"""The policies that come with netjail. Each file's first line says what it is for.

A *preset* lists the hosts of a well-known service. A *built-in policy* is a whole one.
"""

import os
import re
from pathlib import Path
from typing import NamedTuple

from netjail.config.choice import BUILTIN
from netjail.config.files import read_policy_file
from netjail.errors import PolicyError
from netjail.text import did_you_mean, quoted

_FOLDER = os.path.dirname(__file__)
_REGISTRIES = ("npm", "pip")
_OPTION = r"min_age=[1-9][0-9]{0,5}[smhdw]|files=[a-z0-9.-]+(?::[0-9]{1,5})?(?:/[a-z0-9._~-]+)*/?"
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


class Preset(NamedTuple):
    text: str  # a policy, as YAML
    # The user's own settings as variables, for a jail that would not get them.
    # Each with its value, and whether it is only for a jail with its own home.
    variables: tuple[tuple[str, str, bool], ...] = ()


def preset_names() -> list[str]:
    return sorted(name[:-5] for name in os.listdir(_FOLDER) if name.endswith(".yaml"))


def check_preset(text: str) -> str:
    name, options = _parts(text)
    if name not in preset_names():
        raise ValueError(f"there is no such preset; {did_you_mean(name, preset_names())}")
    if not all(name in _REGISTRIES and re.fullmatch(_OPTION, x) for x in options):
        raise ValueError(
            "only pip and npm take options; write them as in pip:min_age=3d, "
            "or pip:min_age=3d:files=files.example.com"
        )
    if text.count("min_age=") > 1:
        raise ValueError("it has min_age twice; keep one")
    return text


def _parts(text: str) -> tuple[str, list[str]]:
    name, has_options, options = text.partition(":")
    return name, re.split(":(?![0-9])", options) if has_options else []  # not at a port


def preset_summary(name: str) -> str:
    return _written(name).splitlines()[0].removeprefix("# ")


def preset_text(text: str) -> str:
    return preset(text).text


def preset(text: str) -> Preset:
    name, options = _parts(text)
    if name not in _REGISTRIES:
        return Preset(_written(name))
    from netjail.config.presets.registries import worked_out  # no other policy pays for the import

    pairs = [each.split("=") for each in options]
    stores = [value for key, value in pairs if key == "files"]
    rules, variables, hiding = worked_out(name, dict(pairs).get("min_age"), stores)
    return Preset(_written(name) + rules, tuple((k, v, k in hiding) for k, v in variables.items()))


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
