"""Loads the ruleset through the official nftables bindings, which come from the distribution."""

import glob
import os
import re
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from typing import Any

from netjail.jail.keeper import sockets
from netjail.linux import calls
from netjail.linux.steps import Step, StepFailed, step

# They are pure Python over libnftables, so any Python can use the system's copy. A package of the
# same name in a virtual environment is not the official one, and is never used.
_SYSTEM_FOLDERS = ("/usr/lib/python3/dist-packages", "/usr/lib*/python3*/site-packages")


class Firewall:
    def __init__(self) -> None:
        with step(Step.RULESET):  # where this fails, libnftables would end the whole process
            sockets.open_netfilter().close()
        with step(Step.BINDINGS):
            self._nft = _bindings().Nftables()

    def load(self, ruleset: str) -> None:
        """Replace the ruleset in one transaction."""
        self._run(ruleset)
        with step(Step.SETTINGS):  # the setting exists only once conntrack is loaded
            calls.write_setting("/proc/sys/net/netfilter/nf_conntrack_tcp_timeout_time_wait", "1")

    def count(self, counter: str) -> int:
        listing = self._run(f"list counter inet netjail {counter}")
        return int(re.findall(r"packets (\d+)", listing)[0])

    def _run(self, commands: str) -> str:
        status, output, errors = self._nft.cmd(commands)
        if status:
            raise StepFailed(Step.RULESET, errors.strip().partition("\n")[0])
        return str(output)


def _bindings() -> Any:
    folders = [folder for pattern in _SYSTEM_FOLDERS for folder in sorted(glob.glob(pattern))]
    spec = PathFinder.find_spec("nftables", folders)
    if spec is None or spec.loader is None or not os.path.isfile(spec.origin or ""):
        raise StepFailed(Step.BINDINGS, "they are not installed")
    module = sys.modules["nftables"] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
