"""Ready-made policies for well-known services. Each file's first line says what it is for."""

import os

from netjail.config.files import read_policy_file
from netjail.text import did_you_mean

_FOLDER = os.path.dirname(__file__)


def preset_names() -> list[str]:
    return sorted(name[:-5] for name in os.listdir(_FOLDER) if name.endswith(".yaml"))


def check_preset(name: str) -> str:
    if name not in preset_names():
        raise ValueError(f"there is no such preset; {did_you_mean(name, preset_names())}")
    return name


def preset_text(name: str) -> str:
    return read_policy_file(os.path.join(_FOLDER, f"{name}.yaml"))
