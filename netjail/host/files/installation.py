"""Where netjail's own code lies. What the jail wrote there would run unconfined next time."""

import os
import sys
from pathlib import Path

import uvloop

from netjail.host.files.entries import Entry
from netjail.jail.messages import Access
from netjail.text import printable

_PACKAGE = str(Path(__file__).parents[2])


def installation_entries() -> list[Entry]:
    paths = [
        sys.prefix,
        sys.base_prefix,
        os.path.join(sys.prefix, "pyvenv.cfg"),
        sys.executable,
        sys.argv[0],
        _PACKAGE,
        *sys.path,
    ]
    found = dict.fromkeys(os.path.abspath(path) for path in paths if os.path.exists(path or "."))
    return [Entry(Access.READ_ONLY, path, f"netjail's own {printable(path)}") for path in found]


def hard_linked_code() -> list[str]:
    """The folders of packages, if an installer such as uv has linked them in from its cache."""
    packages = (Path(_PACKAGE), Path(uvloop.__file__).parent)
    linked = (each for each in packages if (each / "__init__.py").stat().st_nlink > 1)
    return sorted({str(package.resolve().parent) for package in linked})
