"""A transparent egress firewall for one Linux process tree.

The names in `__all__` are the whole public API. Each is imported on first use, because the
command line comes through here too and must start fast.
"""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from netjail.api import CompletedProcess, run, run_async
    from netjail.audit.events import Event
    from netjail.errors import NetjailError, PolicyError, SetupError
    from netjail.policy.model import Policy
    from netjail.process import Popen

__version__ = "0.1.0"
__all__ = [
    "CompletedProcess",
    "Event",
    "NetjailError",
    "Policy",
    "PolicyError",
    "Popen",
    "SetupError",
    "run",
    "run_async",
]


_HOMES = {"Event": "audit.events", "Policy": "policy.model", "Popen": "process"}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'netjail' has no attribute {name!r}")
    home = _HOMES.get(name, "errors" if name.endswith("Error") else "api")
    return getattr(import_module(f"netjail.{home}"), name)
