"""Finding programs that the unprivileged user can run."""

import os
import shutil
import sys
from pathlib import Path

BIN = Path(sys.executable).parent
PATH = f"{BIN}:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
PYTHON = sys.executable
NETJAIL = str(BIN / "netjail")


def find(program: str) -> str:
    path = shutil.which(program, path=PATH)
    if path is None:
        raise FileNotFoundError(f"{program} is not installed")
    return path


def require(program: str) -> str:
    """Return the program's path. Without it, skip the test; in CI, where skips hide, fail it."""
    import pytest  # the demo and the benchmark use the lab without it

    try:
        return find(program)
    except FileNotFoundError as error:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(str(error))
